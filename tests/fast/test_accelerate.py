import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from simtl.fast import accelerate, products
from simtl.fast.graphs import Compiled
from simtl.fast.leaves import dropout
from simtl.hardware import choose_hardware
from tests import tiny
from tests.model.reference import relative_error


def wide(int8=False):
    """Large enough to be packed."""
    torch.manual_seed(0)
    return accelerate(nn.Linear(512, 300), int8).eval()


def test_names_and_parameters_stay_the_same():
    net = tiny.model()
    before = dict(net.named_parameters())
    assert all(before.pop(name) is p for name, p in accelerate(net).named_parameters())
    assert not before


def test_wrapped_and_replaced_modules_are_left_alone():
    class Wrapper(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

    class Mine(nn.Linear):
        pass

    net = tiny.model()
    block = net.translator.layers[0].context
    block.value, block.out = Wrapper(block.value), Mine(24, 24)
    accelerate(net)
    assert [type(m) for m in (block.value.inner, block.out)] == [nn.Linear, Mine]
    assert type(net.audio_projection.linear) is not nn.Linear


@pytest.mark.parametrize("capability", ["AVX512", "AVX2"])
@pytest.mark.parametrize("shape", [(), (1,), (2, 16), (100,), (3, 100)])
def test_packed_products_are_those_of_linear(shape, capability, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    layer, x = wide(), torch.randn(*shape, 512)
    truth = F.linear(x, layer.weight, layer.bias)
    with torch.no_grad():
        assert relative_error(layer(x), truth) < 1e-5
        with torch.autocast("cpu"):
            assert layer(x).dtype == torch.bfloat16
            assert relative_error(layer(x), truth) < 1e-2


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(40,), (3, 50)])
def test_gradients_of_large_products_are_those_of_linear(shape, bias, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    layer, x = nn.Linear(512, 300, bias), torch.randn(*shape, 512, requires_grad=True)
    inputs, results = [x, *layer.parameters()], []
    for product in (products.linear, F.linear):
        y = product(*inputs)
        first = torch.autograd.grad(y.square().sum(), inputs, create_graph=True)
        results.append([y, *first, *torch.autograd.grad(first[0].square().sum(), inputs)])
    assert type(results[0][0].grad_fn) is not type(results[1][0].grad_fn)
    assert max(map(relative_error, *results)) < 1e-5


@pytest.mark.parametrize(("rows", "width", "kernel"), [(256, 768, 45), (3, 70, 8), (1, 5, 45)])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_the_band_product_is_the_convolution(rows, width, kernel):
    plain, x = nn.Conv1d(1, 1, kernel, padding="same"), torch.randn(rows, 1, width)
    results = []
    for conv in (plain, accelerate(copy.deepcopy(plain))):
        y = conv(x.requires_grad_())
        results.append([y, *torch.autograd.grad(y.square().sum(), [x, *conv.parameters()])])
    assert max(map(relative_error, *results)) < 1e-4


def test_packed_weights_follow_the_parameters(device):
    layer, x = wide().to(device), torch.randn(4, 512, device=device)
    optimiser = torch.optim.AdamW(layer.parameters(), 0.1, fused=True)

    def check(module):
        with torch.no_grad():
            assert relative_error(module(x), F.linear(x, module.weight, module.bias)) < 1e-5

    check(layer)
    layer(x).sum().backward()
    optimiser.step()
    check(layer)
    layer.load_state_dict(nn.Linear(512, 300).state_dict())
    check(layer)
    layer.weight.data *= 2
    check(layer.eval())
    check(copy.deepcopy(layer))
    check(pickle.loads(pickle.dumps(layer)))


def test_int8_is_close_and_no_row_depends_on_its_batch():
    layer, x = wide(int8=True), torch.randn(9, 512) * torch.logspace(-2, 2, 9)[:, None]
    x[4] = 0
    with torch.no_grad():
        ours, truth = layer(x), F.linear(x, layer.weight, layer.bias)
        assert 1e-4 < max(map(relative_error, ours, truth)) < 0.02
        torch.testing.assert_close(layer(x[2:3]), ours[2:3])


def test_deferred_gradients_are_right_on_packed_weights(monkeypatch):
    monkeypatch.setattr(products, "SMALL_WEIGHT", 0)
    nets = tiny.model(steps=40), accelerate(tiny.model(steps=40))  # more than share one product
    for net in nets:
        tiny.objective(net)(tiny.batch(steps=40))["loss"].backward()
    tiny.assert_close(tiny.gradients(nets[1]), tiny.gradients(nets[0]))


def test_a_gradient_of_a_gradient_is_refused_rather_than_wrong():
    net, batch = accelerate(tiny.model()), tiny.batch()
    audio = batch.audio.requires_grad_()
    [first] = torch.autograd.grad(
        net.encode_audio(audio)[1].square().sum(), audio, create_graph=True
    )
    with pytest.raises(RuntimeError, match="differentiate twice"):
        first.square().sum().backward()


def test_an_edited_recurrence_gets_the_plain_gradients(monkeypatch):
    """It calls a layer more often and in other shapes, drops a result, and masks its attention."""

    def forward(layer, x, h, whole, encoded):
        keys = layer.whole.key(whole)[:, None]
        mask = torch.arange(whole.shape[1])[None] > 1
        for t in range(x.shape[1]):
            layer.context.key(h)
            h = layer.context.key(h + x[:, t]).tanh() + layer.context.key(x[:, : t + 1]).mean(1)
            h = layer.whole.attention.product(h[:, None, None], keys, keys, mask)[:, 0, 0]
            h = h + layer.whole.attention(h[:, None, None], keys, keys)[:, 0, 0]
        return x + h[:, None], x * h[:, None]

    monkeypatch.setattr("simtl.model.translator.Layer.forward", forward)
    nets = tiny.model(), accelerate(tiny.model())
    for net in nets:
        tiny.objective(net)(tiny.batch())["loss"].backward()
    tiny.assert_close(tiny.gradients(nets[1]), tiny.gradients(nets[0]))


def test_threads_can_share_a_model_for_inference():
    net, audio = accelerate(tiny.model(steps=32)).eval(), torch.randn(24, 2, 32, 10)
    encode = torch.inference_mode()(lambda clips: net.encode_audio(clips)[1])
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(encode, audio))
    torch.testing.assert_close(together, list(map(encode, audio)))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(301, 333), 0.1)
    assert float((dropped == 0).float().mean()) == pytest.approx(0.1, abs=0.003)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.004)


def test_a_compiled_model_gives_eager_gradients_on_batches_of_any_smaller_shape(device):
    shape = {"steps": 2, "encoder_layers": 1, "decoder_layers": 1}
    nets = [tiny.model(device, **shape) for _ in range(2)]
    batches = [tiny.batch(device, n, sizes, 2) for n, sizes in enumerate([(5, 2, 7, 3), (2, 1, 3)])]
    for net in nets:
        net.add_twin()
    sample = batches[1].audio, batches[1].tokens, batches[1].text
    with torch.compiler.set_stance(force_backend="aot_eager"):  # Inductor takes a minute on a CPU
        compiled = Compiled(accelerate(nets[1]), choose_hardware(device, "fp32"), sample, 4, 12)
        for net in (nets[0], compiled):
            for batch in batches:  # their gradients add up
                tiny.objective(net, device, compile=True)(batch)["loss"].backward()
    tiny.assert_close(tiny.gradients(nets[1]), tiny.gradients(nets[0]))
