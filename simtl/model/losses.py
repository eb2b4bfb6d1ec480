"""The caption loss and the contrastive loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

IGNORE = -100  # a target that is padding or part of the prompt


def caption_loss(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Label-smoothed cross-entropy, summed so that parts of a batch add up to the whole."""
    logits, targets = logits.flatten(0, -2).float(), targets.flatten()
    return F.cross_entropy(
        logits, targets, ignore_index=IGNORE, reduction="sum", label_smoothing=smoothing
    )


def contrastive_loss(audio: Tensor, text: Tensor, related: Tensor, temperature: float) -> Tensor:
    """Symmetric InfoNCE. `related` (rows, rows) marks pairs that are not each other's negatives."""
    pairs = torch.arange(len(audio), device=audio.device)
    logits = F.normalize(audio) @ F.normalize(text).T / temperature
    logits = logits.masked_fill(related & (pairs[:, None] != pairs), -torch.inf)
    return (F.cross_entropy(logits, pairs) + F.cross_entropy(logits.T, pairs)) / 2
