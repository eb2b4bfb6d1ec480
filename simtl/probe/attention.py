"""Attention pooling: a learned score weighs each frame in the clip's mean and deviation."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from simtl.encoders import resample_steps
from simtl.probe.labels import Labels
from simtl.probe.linear import Weights, fit_classifier, linear_logits, loss_of, standardiser
from simtl.probe.pooling import masked_mean, masked_mean_std, pad_frames
from simtl.probe.settings import ProbeSettings

MOST_FRAMES = 128  # a longer clip is averaged down, which bounds the memory
BATCH, EPOCHS, FEWEST_STEPS, RATE = 64, 6, 100, 0.05


def attend(values: Tensor, mask: Tensor, scorer: Tensor) -> Tensor:
    """(clips, frames): weights that add up to 1, and are 0 over the padding."""
    return (values @ scorer).masked_fill(~mask, -math.inf).softmax(-1)


@dataclass
class AttentionHead:
    settings: ProbeSettings

    def example(self, frames: Tensor) -> Tensor:
        return resample_steps(frames, min(len(frames), MOST_FRAMES))

    def fit(self, examples: list[Tensor], labels: Labels) -> Weights:
        scorer = self._learn_scorer(examples, labels)
        linear = fit_classifier(self.vectors(scorer, examples), labels, self.settings)
        return linear | {"scorer": scorer}

    def logits(self, weights: Weights, examples: list[Tensor]) -> Tensor:
        return linear_logits(weights, self.vectors(weights["scorer"], examples))

    def vectors(self, scorer: Tensor, examples: list[Tensor]) -> Tensor:
        batches = (pad_frames(examples[at : at + BATCH]) for at in range(0, len(examples), BATCH))
        return torch.cat([masked_mean_std(v, attend(v, mask, scorer)) for v, mask in batches])

    @torch.enable_grad()
    def _learn_scorer(self, examples: list[Tensor], labels: Labels) -> Tensor:
        """From plain mean pooling, beside a classifier that is then discarded."""
        mean, deviation = standardiser(torch.stack([frames.mean(0) for frames in examples]))
        width, classes = len(mean), labels.targets.shape[1]
        scale = 1 / (deviation * math.sqrt(width))  # one rate then suits any width
        gentle = scale / 4  # the scorer moves more slowly than the classifier that guides it
        scorer, weight, bias = (
            torch.zeros(shape, requires_grad=True) for shape in (width, (width, classes), classes)
        )
        optimiser = torch.optim.Adam([scorer, weight, bias], RATE)
        loss = loss_of(labels, self.settings.class_weights)
        random = torch.Generator().manual_seed(self.settings.seed)
        for _ in range(max(EPOCHS, FEWEST_STEPS // math.ceil(len(examples) / BATCH))):
            for rows in torch.randperm(len(examples), generator=random).split(BATCH):
                values, mask = pad_frames([examples[row] for row in rows.tolist()])
                pooled = masked_mean(values, attend(values, mask, scorer * gentle))
                optimiser.zero_grad()
                loss((pooled - mean) * scale @ weight + bias, rows).backward()
                optimiser.step()
        return (scorer * gentle).detach()
