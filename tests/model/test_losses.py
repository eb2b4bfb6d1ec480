import math

import pytest
import torch
import torch.nn.functional as F

from simtl.model.losses import caption_loss, contrastive_loss


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_caption_loss_is_torchs_smoothed_cross_entropy(smoothing):
    torch.manual_seed(0)
    inputs = words, table = [torch.randn(rows, 4, requires_grad=True) for rows in (9, 50)]
    targets = torch.randint(50, (9,))
    ours = caption_loss(words, table, targets, smoothing) / 9
    truth = F.cross_entropy(words @ table.T, targets, label_smoothing=smoothing)
    torch.testing.assert_close(ours, truth)
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs) for loss in (ours, truth)))


def test_the_contrastive_loss_of_orthogonal_pairs_has_its_closed_form():
    states = torch.eye(4)
    loss = contrastive_loss(3 * states, states, states.bool(), temperature=0.5)
    assert loss == pytest.approx(math.log(1 + 3 * math.exp(-2)))


def test_two_captions_of_one_clip_are_not_each_others_negatives():
    states = torch.eye(3)[[0, 0, 1]]
    assert contrastive_loss(states, states, (states @ states.T).bool(), 0.07) < 1e-5
    assert contrastive_loss(states, states, torch.eye(3).bool(), 0.07) > 0.4
