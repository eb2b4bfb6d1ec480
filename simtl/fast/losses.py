"""The caption loss in two (tokens, vocabulary) buffers, where `F.cross_entropy` fills six."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def caption_loss(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """As the model's own, for logits (tokens, vocabulary) with no target to ignore."""
    loss: Tensor = _SmoothedCrossEntropy.apply(logits, targets[:, None], smoothing)
    return loss


class _SmoothedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        log_p = logits.to(torch.float32, copy=True)
        torch.log_softmax(log_p, 1, out=log_p)
        loss = -(1 - smoothing) * log_p.gather(1, targets).sum() - smoothing * log_p.mean(1).sum()
        gradient = log_p.exp_().sub_(smoothing / log_p.shape[1])
        gradient.scatter_add_(1, targets, gradient.new_full(targets.shape, smoothing - 1))
        ctx.save_for_backward(gradient.to(logits.dtype))
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * grad, None, None
