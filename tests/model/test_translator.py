import copy
import runpy

import pytest
import torch

from simtl.model import Inference, Training, Twin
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
            assert (mine.grad - true.grad).norm() < 1e-6 * scale, name
        else:
            assert relative_error(mine.grad, true.grad) < 1e-5, name


@pytest.mark.parametrize(("width", "heads", "kernel"), [(192, 12, 45), (48, 4, 8), (80, 2, 1)])
def test_outputs_and_gradients_are_those_of_the_step_by_step_equations(width, heads, kernel):
    fast = randomised(width, heads, kernel)
    slow = copy.deepcopy(fast)
    x, y = (t.requires_grad_() for t in torch.randn(1, 3, 32, width).repeat(2, 1, 1, 1).unbind())
    ours, truth, probe = fast(x, 3, Training()), translate(slow, y), torch.randn(3, 32, width)
    for outputs, final in (ours, truth):
        ((outputs * probe).sum() + (final * probe[:, 0]).sum()).backward()
    with torch.inference_mode():
        packed = fast(x, 3, Inference())
    for result in (ours, packed):
        assert max(map(relative_error, result, truth)) < 1e-5
    assert relative_error(x.grad, y.grad) < 1e-5
    names = [name for name, _ in fast.named_parameters()]
    assert_same_gradients(list(fast.parameters()), list(slow.parameters()), names)


def test_twins_in_one_pass_get_the_gradients_of_two_separate_modules():
    fast = randomised(48, 4, 45)
    audio_branch, text_branch, twin = copy.deepcopy(fast), copy.deepcopy(fast), Twin(fast, 0.95)
    audio, text, probe = torch.randn(3, 4, 8, 48)
    outputs, finals = fast(torch.cat([audio, text]), 4, Training(twins=twin.pairs()))
    ((outputs * probe).sum() + (finals[:4] * finals[4:]).sum()).backward()
    (outputs, heard), (_, read) = translate(audio_branch, audio), translate(text_branch, text)
    ((outputs * probe).sum() + (heard * read).sum()).backward()

    names = [name for name, _ in fast.named_parameters()]
    assert_same_gradients(list(fast.parameters()), list(audio_branch.parameters()), names)
    learning = {n: p for n, p in text_branch.named_parameters() if p.grad is not None}
    assert_same_gradients(list(twin.copies), list(learning.values()), list(learning))


def test_it_starts_as_nearly_an_identity():
    torch.manual_seed(0)
    x = torch.randn(2, 32, 192)
    with torch.inference_mode():
        outputs, _ = Translator(192, 12, 45, 3, 2)(x, 2, Inference())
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
        assert max(map(relative_error, ours(x, 2, Inference()), plain(x))) < 1e-5
