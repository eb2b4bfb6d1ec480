import copy
import math

import pytest
import torch

from simtl.model import BartConfig, ModelConfig, SimTLNet, Training
from simtl.training.batches import PADDING, Batch
from simtl.training.learner import Learner
from simtl.training.schedule import rate_factor
from simtl.training.settings import TrainSettings


def make(dtype=torch.float32, **settings):
    torch.manual_seed(0)
    config = ModelConfig(6, encoder_layers=2, dropout=0, bart=BartConfig(24, 4, 1, 1, 32))
    model = SimTLNet(config, 10, 12, 20)
    model.bart.start_from_scratch()
    return Learner(model, [2, 0], TrainSettings(lr=1e-2, **settings), dtype)


def batch(seed=0, longest=5):
    torch.manual_seed(seed)
    tokens = torch.full((4, longest), PADDING)
    tokens[:, :5] = torch.randint(4, 20, (4, 5))
    audio, text = torch.randn(4, 6, 10), torch.randn(4, 6, 12)
    return Batch(audio, text, tokens, torch.arange(4), torch.eye(4).bool(), 20)


def test_every_weight_matrix_gets_a_gradient():
    learner = make()
    learner(batch())["loss"].backward()
    matrices = {name: p for name, p in learner.named_parameters() if p.ndim > 1}
    assert [name for name, p in matrices.items() if p.grad.abs().max() < 1e-9] == []
    assert all(parameter.grad is not None for parameter in learner.parameters())


@pytest.mark.parametrize("alpha", [0.95, 0.5])
def test_steps_are_two_adamw_steps_followed_by_the_momentum_merge(alpha):
    learner = make(alpha=alpha, clip=0.5)
    optimiser, names = learner.optimiser(), dict(learner.named_parameters())
    # The literal algorithm, on separate tensors, fed the same gradients.
    literal = {name: p.detach().clone().requires_grad_() for name, p in names.items()}
    plain = torch.optim.AdamW(literal.values(), lr=1e-2, weight_decay=0.01)
    name_of = {p: name for name, p in names.items()}
    twins = {name_of[audio]: name_of[text] for audio, text in learner.twin.pairs().items()}
    for seed in range(3):
        optimiser.zero_grad()
        learner(batch(seed))["loss"].backward()
        before = {name: p.detach().clone() for name, p in literal.items()}
        for name, parameter in names.items():
            literal[name].grad = parameter.grad.clone()
        assert torch.nn.utils.clip_grad_norm_(literal.values(), 0.5) > 0.5
        plain.step()
        for name in (name for name in names if ".translator." in name):
            text = literal[twins[name]].data if name in twins else before[name]  # the frozen FFN
            text.copy_(literal[name].data.lerp_(text, 1 - alpha))
        learner.clip(optimiser)
        optimiser.step()
    for name, parameter in names.items():
        torch.testing.assert_close(parameter, literal[name], rtol=1e-5, atol=2e-6, msg=name)


def test_shared_weights_get_the_sum_of_both_branches_gradients():
    twinned, shared = make(), make(momentum=False)
    for learner in (twinned, shared):
        learner(batch())["loss"].backward()
    assert shared.twin is None
    summed = shared.model.translator.text_parameters()
    for total, (audio, text) in zip(summed, twinned.twin.pairs().items(), strict=True):
        torch.testing.assert_close(total.grad, audio.grad + text.grad)


def test_twins_that_were_parted_by_a_move_share_their_memory_again():
    learner = copy.deepcopy(make())
    assert all(a.data_ptr() == t.data_ptr() for a, t in learner.twin.pairs().items())


def test_each_part_steps_at_its_own_rate():
    learner = make(projection_lr=0.5, translator_lr=0.1, alpha=0.75)
    rates = {p: group["lr"] for group in learner.optimiser().param_groups for p in group["params"]}
    parts = (
        learner.model.bart,
        learner.model.text_projection,
        learner.model.translator,
        learner.twin,
    )
    found = [rate for part in parts for rate in {rates[p] for p in part.parameters()}]
    assert found == pytest.approx([1e-2, 0.5, 0.075, 0.025])


def test_padding_does_not_change_the_loss():
    torch.testing.assert_close(make()(batch(longest=9)), make()(batch()))


def test_bf16_follows_fp32():
    full, half = make(), make(torch.bfloat16)
    losses = [learner(batch())["loss"] for learner in (full, half)]
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.01)
    torch.autograd.backward(losses)
    grads = [torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (full, half)]
    assert torch.cosine_similarity(*grads, 0) > 0.99


@pytest.mark.parametrize("epoch", [0, 1, 2, 3.999, 4, 6, 9.5, 19.9])
def test_the_schedule_is_the_papers(epoch):
    paper = 0.5 ** (epoch // 4) * (0.1 + 0.9 * (1 + math.cos(2 * math.pi * epoch / 4)) / 2)
    assert rate_factor(epoch, 4) == pytest.approx(paper)
    assert rate_factor(epoch, 4, warmup_epochs=2) == pytest.approx(paper * min(1, epoch / 2))


def test_skipping_padding_changes_no_gradient(monkeypatch):
    ragged, skipping, padded = batch(), make(), make()
    ragged.tokens[0, 2:] = ragged.tokens[2, 1:] = PADDING
    skipping(ragged)["loss"].backward()
    monkeypatch.setattr("simtl.training.learner.SkippingPadding", lambda dtype, _: Training(dtype))
    padded(ragged)["loss"].backward()
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (skipping, padded)))
