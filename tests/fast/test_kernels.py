import pytest
import torch
import torch.nn.functional as F

from simtl.fast import kernels


@pytest.mark.parametrize("packed", [False, torch.backends.mkldnn.is_available()])
@pytest.mark.parametrize("rows", [(1,), (3, 4), (25, 4), (50, 7)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_every_route_of_a_packed_layer_is_a_linear_layer(monkeypatch, packed, rows, has_bias):
    monkeypatch.setattr(kernels, "_packing_pays", lambda dtype: packed)
    torch.manual_seed(0)
    weight, bias = (torch.randn(333, 448) / 20)[:, :400], torch.randn(333) if has_bias else None
    x = torch.randn(*rows, 2, 400).select(-2, 1)  # neither is contiguous
    y = kernels.PackedLinear(weight, bias, torch.float32)(x)
    torch.testing.assert_close(y, F.linear(x, weight, bias))
    assert y.is_contiguous()


@pytest.mark.parametrize("length", [9, 4096, 50_265])
def test_the_best_tokens_are_found_wherever_they_lie(length):
    torch.manual_seed(0)
    scores = torch.randn(4, length)
    scores[1, -3:] += 9  # after the last whole block
    scores[2, :8] += 9  # all in one block
    scores[3, 5:] = -torch.inf  # fewer than are asked for
    best, places = kernels.top_k(scores, 8)
    assert torch.equal(best, scores.topk(8).values)
    assert torch.equal(best, scores.gather(1, places))
    assert all(len(set(row)) == 8 for row in places.tolist())


def test_dropout_drops_its_share_everywhere_and_keeps_the_mean():
    torch.manual_seed(0)
    kept = kernels.dropout(torch.ones(100_001, 4), 0.1)
    assert (kept == 0).float().mean(0).tolist() == pytest.approx([0.1] * 4, abs=0.004)
    assert kept.mean() == pytest.approx(1, abs=0.002)
