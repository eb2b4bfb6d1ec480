"""A tiny SimTLNet and batches for it, made of random numbers."""

import torch

from simtl.hardware import choose_hardware
from simtl.model import Bart, BartConfig, ModelConfig, SimTLNet, Vocabulary
from simtl.training.batches import Batch, teacher_forcing
from simtl.training.objective import Objective
from simtl.training.settings import TrainSettings

WORDS = Vocabulary.of_words(["a dog cat barks meows and then rain falls loudly softly twice"])


def model(device="cpu", dropout=0.0, width=24, steps=6, **config):
    torch.manual_seed(0)
    shape = BartConfig(width, 4, 1, 2, 32)
    config = ModelConfig(steps, kernel=5, bart=shape, **{"encoder_layers": 2} | config)
    bart = Bart(shape, WORDS.size, dropout)
    bart.start_from_scratch()
    net = SimTLNet(config, 10, 12, bart)
    for name, parameter in net.named_parameters():  # small starting weights would hide a fault
        if "norm" in name or name.startswith("decoder."):
            parameter.data += 0.2 * torch.randn_like(parameter)
    return net.to(device)


def batch(device="cpu", seed=0, lengths=(5, 2, 7, 3), steps=6):
    torch.manual_seed(seed)
    captions = [[*torch.randint(4, WORDS.size, (n,)).tolist(), WORDS.end] for n in lengths]
    rows = len(lengths)
    features = torch.randn(rows, steps, 10), torch.randn(rows, steps, 12)
    tokens = teacher_forcing(captions, WORDS.prompt)
    places, related = torch.arange(rows), torch.eye(rows).bool()
    return Batch(*features, *tokens, places, related, 1 / sum(map(len, captions))).to(device)


def objective(net, device="cpu", precision="fp32", **settings):
    return Objective(net, TrainSettings(**settings), choose_hardware(device, precision))


def gradients(net):
    return {name: p.grad for name, p in net.named_parameters() if p.grad is not None}


def assert_close(ours, truth, tolerance=1e-5):
    """Relative to the largest of them, as some gradients are sums that cancel."""
    assert ours.keys() == truth.keys()
    scale = max(float(tensor.abs().max()) for tensor in truth.values())
    torch.testing.assert_close(ours, truth, rtol=100 * tolerance, atol=tolerance * scale)


class Waits(torch.overrides.TorchFunctionMode):
    """Counts the calls at which a host would have to wait for a GPU."""

    NAMES = frozenset(
        [
            "item",
            "tolist",
            "numpy",
            "cpu",
            "nonzero",
            "unique",
            "masked_select",
            "__bool__",
            "__float__",
            "__int__",
            "__index__",
        ]
    )
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        indexes = func.__name__ in ("__getitem__", "__setitem__")
        index = (args[1] if isinstance(args[1], tuple) else args[1:2]) if indexes else ()
        masks = any(isinstance(i, list) or getattr(i, "dtype", None) == torch.bool for i in index)
        self.count += func.__name__ in self.NAMES or masks
        return func(*args, **kwargs or {})
