import copy
import runpy

import pytest
import torch

from simtl.fast import accelerate
from simtl.model.translator import Translator
from tests.model.reference import relative_error, translate

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def randomised(width, heads, kernel, encoders=3, decoders=2):
    """Small starting gains would hide a fault inside a block."""
    torch.manual_seed(0)
    translator = Translator(width, heads, kernel, encoders, decoders)
    for name, parameter in translator.named_parameters():
        if "norm" in name:
            parameter.data += 0.5 * torch.randn_like(parameter)
    return translator


def assert_same_gradients(ours, truth, names):
    scale = max(p.grad.norm() for p in truth)
    for name, mine, true in zip(names, ours, truth, strict=True):
        if name.endswith(("whole.key.bias", "conv.bias")):  # sums that cancel, wholly or nearly
            assert (mine.grad.cpu() - true.grad).norm() < 1e-6 * scale, name
        else:
            assert relative_error(mine.grad.cpu(), true.grad) < 1e-5, name


@pytest.mark.parametrize("prepare", [lambda net: net, accelerate], ids=["plain", "accelerated"])
@pytest.mark.parametrize(("width", "heads", "kernel"), [(192, 12, 45), (48, 4, 8), (80, 2, 1)])
def test_outputs_and_gradients_are_those_of_the_step_by_step_equations(
    width, heads, kernel, prepare, device
):
    slow = randomised(width, heads, kernel).eval()
    fast = prepare(copy.deepcopy(slow).to(device))
    x, probe = torch.randn(2, 3, 8, width)
    x, y = x.to(device, copy=True).requires_grad_(), x.requires_grad_()
    with torch.backends.cudnn.flags(allow_tf32=False):
        outputs, states = fast(x)
        ours, truth = (outputs.cpu(), states[:, -1].cpu()), translate(slow, y)
        for outputs, final in (ours, truth):
            ((outputs * probe).sum() + (final * probe[:, 0]).sum()).backward()
        with torch.inference_mode():
            assert relative_error(fast(x)[0].cpu(), truth[0]) < 1e-5
    assert max(map(relative_error, ours, truth)) < 1e-5
    assert relative_error(x.grad.cpu(), y.grad) < 1e-5
    names = [name for name, _ in fast.named_parameters()]
    assert_same_gradients(list(fast.parameters()), list(slow.parameters()), names)


def test_it_starts_as_nearly_an_identity():
    torch.manual_seed(0)
    x = torch.randn(2, 32, 192)
    with torch.inference_mode():
        outputs, _ = Translator(192, 12, 45, 3, 2)(x)
    assert torch.cosine_similarity(outputs, x, -1).min() > 0.9


def test_it_is_the_plain_implementation_with_the_same_weights(shared):
    plain = runpy.run_path(str(shared / "baseline" / "plain.py"))["Translator"](48, 4, 45)
    ours = randomised(48, 4, 45)
    for mine, theirs in zip(ours.layers, [*plain.encoder, *plain.decoder], strict=True):
        theirs.cab_conv, theirs.gab_conv = mine.context.query.conv, mine.whole.query.conv
        theirs.cab_norm, theirs.gab_norm = mine.context.norm, mine.whole.norm
        theirs.ffn[0], theirs.ffn[1], theirs.ffn[3] = mine.ffn_norm, mine.ffn_in, mine.ffn_out
        slots = [(theirs.cab, mine.context, mine.context.query.linear)]
        if mine.cross:
            slots.append((theirs.cross, mine.cross, mine.cross.query))
            theirs.cross_norm = mine.cross.norm
        for slot, block, query in slots:
            slot.q, slot.k, slot.v, slot.out = query, block.key, block.value, block.out
        parts = mine.whole.query.linear, mine.whole.key, mine.whole.value
        theirs.gab.in_proj_weight.data = torch.cat([part.weight for part in parts])
        theirs.gab.in_proj_bias.data = torch.cat([part.bias for part in parts])
        theirs.gab.out_proj = mine.whole.out
    x = torch.randn(2, 32, 48)
    with torch.no_grad():
        outputs, states = ours(x)
        assert max(map(relative_error, (outputs, states[:, -1]), plain(x))) < 1e-5
