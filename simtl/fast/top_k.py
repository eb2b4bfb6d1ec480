"""The best few of a vocabulary's scores, without sorting through all of them."""

import torch
from torch import Tensor

BLOCK = 128


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)` for long rows: the k best lie in the k blocks with the highest peaks."""
    rows, length = scores.shape
    if not scores.is_cpu or length < 4 * k * BLOCK:
        return scores.topk(k)
    blocks = scores.unfold(1, BLOCK, BLOCK).amax(2).topk(k).indices
    inside = (blocks[..., None] * BLOCK + torch.arange(BLOCK)).flatten(1)
    left_over = torch.arange(length - length % BLOCK, length).expand(rows, -1)
    places = torch.cat([inside, left_over], 1)
    best, picks = scores.gather(1, places).topk(k)
    return best, places.gather(1, picks)
