"""A clip's features in time order, and changing their number."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Frames:
    values: Tensor  # (frames, width), float32, on the CPU
    times: Tensor  # (frames,): the middle of each, in seconds


def join_frames(parts: Iterable[Frames]) -> Frames:
    values, times = zip(*((part.values, part.times) for part in parts), strict=True)
    return Frames(torch.cat(values), torch.cat(times))


def resample_steps(values: Tensor, steps: int) -> Tensor:
    """(frames, width) -> float32 (steps, width): shrunk by averaging, stretched linearly."""
    frames, width = values.shape
    if frames == steps:
        return values.float()
    # Seen as a one-row image with its channels last, both kernels vectorise along the width.
    image = values.float().contiguous().view(1, 1, frames, width).permute(0, 3, 1, 2)
    if frames > steps:
        image = F.adaptive_avg_pool2d(image, (1, steps))
    else:
        image = F.interpolate(image, (1, steps), mode="bilinear")
    return image[0, :, 0].T
