"""The caption loss and the contrastive loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def caption_loss(words: Tensor, table: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Label-smoothed cross-entropy of the logits `words @ table.T`, summed over tokens.

    The shapes are (tokens, width), (vocabulary, width) and (tokens,). Products use `words`' type.
    """
    loss: Tensor = _SmoothedCrossEntropy.apply(words, table, targets, smoothing)
    return loss


def contrastive_loss(audio: Tensor, text: Tensor, related: Tensor, temperature: float) -> Tensor:
    """Symmetric InfoNCE. `related` (rows, rows) marks pairs that are not each other's negatives."""
    pairs = torch.arange(len(audio), device=audio.device)
    scores = F.normalize(audio) @ F.normalize(text).T / temperature
    scores = scores.masked_fill(related & (pairs[:, None] != pairs), -torch.inf)
    return (F.cross_entropy(scores, pairs) + F.cross_entropy(scores.T, pairs)) / 2


class _SmoothedCrossEntropy(torch.autograd.Function):
    """Works in one (tokens, vocabulary) buffer, where `F.cross_entropy` fills five."""

    @staticmethod
    def forward(
        ctx: Any, words: Tensor, table: Tensor, targets: Tensor, smoothing: float
    ) -> Tensor:
        table = table.to(words.dtype)
        logits = (words @ table.T).float()
        log_p = torch.log_softmax(logits, 1, out=logits)
        ctx.save_for_backward(words, table, log_p, targets)
        ctx.smoothing = smoothing
        right = log_p.gather(1, targets[:, None]).sum()
        return -(1 - smoothing) * right - smoothing * log_p.mean(1).sum()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None, None]:
        words, table, log_p, targets = ctx.saved_tensors
        excess = log_p.exp_().sub_(ctx.smoothing / log_p.shape[1])
        excess[torch.arange(len(targets), device=targets.device), targets] -= 1 - ctx.smoothing
        excess = excess.to(words.dtype)
        return excess @ table * grads[0], excess.T @ (words * grads[0]), None, None
