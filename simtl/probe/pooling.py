"""From a clip's frames to one vector, and a linear classifier on that."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.encoders import resample_steps
from simtl.probe.fitting import Labels, Weights
from simtl.probe.linear import fit_classifier, linear_logits, loss_of, standardiser
from simtl.probe.settings import ProbeSettings

MOST_FRAMES = 128  # attention averages a longer clip down, which bounds the memory
BATCH, EPOCHS, FEWEST_STEPS, LEARNING_RATE = 64, 6, 100, 0.05


def pad_frames(clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """(clips, frames, width), and (clips, frames), which is false over the padding."""
    values = torch.nn.utils.rnn.pad_sequence(list(clips), batch_first=True)
    lengths = torch.tensor([len(clip) for clip in clips])
    return values, torch.arange(values.shape[1]) < lengths[:, None]


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """(..., frames, width) and (..., frames) -> (..., width). A mask may also hold weights."""
    return (mask[..., None, :].to(values) @ values)[..., 0, :] / mask.sum(-1, keepdim=True)


def masked_mean_std(values: Tensor, mask: Tensor) -> Tensor:
    mean = masked_mean(values, mask)
    return torch.cat([mean, masked_mean((values - mean[..., None, :]).square(), mask).sqrt()], -1)


def masked_deltas(values: Tensor, mask: Tensor) -> Tensor:
    """The mean; then the deltas' mean, which tells order, and their deviation, which tells pace."""
    if values.shape[-2] == 1:
        return F.pad(values[..., 0, :], (0, 2 * values.shape[-1]))
    changes = masked_mean_std(values.diff(dim=-2), mask[..., 1:]).nan_to_num()
    return torch.cat([masked_mean(values, mask), changes], -1)


POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": masked_mean,
    "mean-std": masked_mean_std,
    "deltas": masked_deltas,
}


@dataclass
class PooledHead:
    pooling: str
    settings: ProbeSettings

    def example(self, frames: Tensor) -> Tensor:
        # In double precision the order of the frames leaves no trace for a classifier to find.
        return POOLINGS[self.pooling](frames.double(), torch.ones(len(frames))).float()

    def fit(self, examples: list[Tensor], labels: Labels) -> Weights:
        return fit_classifier(torch.stack(examples), labels, self.settings)

    def logits(self, weights: Weights, examples: list[Tensor]) -> Tensor:
        return linear_logits(weights, torch.stack(examples))


def attend(values: Tensor, mask: Tensor, scorer: Tensor) -> Tensor:
    """(clips, frames): weights that add up to 1, and are 0 over the padding."""
    return (values @ scorer).masked_fill(~mask, -math.inf).softmax(-1)


@dataclass
class AttentionHead:
    """A learned score weighs each frame in the clip's mean and deviation."""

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
        optimiser = torch.optim.Adam([scorer, weight, bias], LEARNING_RATE)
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
