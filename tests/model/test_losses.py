import math

import pytest
import torch

from simtl.model.losses import IGNORE, caption_loss, contrastive_loss


def test_the_caption_loss_sums_over_the_tokens_that_count():
    targets = torch.tensor([[IGNORE, 3, 4], [IGNORE, 1, IGNORE]])
    assert caption_loss(torch.zeros(2, 3, 50), targets, 0.1) == pytest.approx(3 * math.log(50))


def test_the_contrastive_loss_of_orthogonal_pairs_has_its_closed_form():
    states = torch.eye(4)
    loss = contrastive_loss(3 * states, states, states.bool(), temperature=0.5)
    assert loss == pytest.approx(math.log(1 + 3 * math.exp(-2)))


def test_two_captions_of_one_clip_are_not_each_others_negatives():
    states = torch.eye(3)[[0, 0, 1]]
    assert contrastive_loss(states, states, (states @ states.T).bool(), 0.07) < 1e-5
    assert contrastive_loss(states, states, torch.eye(3).bool(), 0.07) > 0.4
