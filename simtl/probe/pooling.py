"""From a clip's frames to one vector, and a linear classifier on that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.probe.labels import Labels
from simtl.probe.linear import Weights, fit_classifier, linear_logits
from simtl.probe.settings import ProbeSettings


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
