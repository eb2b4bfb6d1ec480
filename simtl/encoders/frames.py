"""An encoder's windows of samples, and the frames that come of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.audio import Samples
from simtl.audio.mel import SpecAugment
from simtl.hardware import AveragePool

Item = TypeVar("Item")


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
        image = AveragePool((1, steps))(image)
    else:
        image = F.interpolate(image, (1, steps), mode="bilinear")
    return image[0, :, 0].T


@dataclass(frozen=True, eq=False)
class Window:
    wave: Tensor  # (samples,), padded
    start: int  # in samples, from the start of the clip
    length: int  # in samples, without the padding
    augment: SpecAugment

    def middles(self, frames: int) -> Tensor:
        """Where so many evenly spread frames lie in the clip, in samples."""
        return self.start + self.length / frames * (torch.arange(frames) + 0.5)


def cut_windows(chunks: Iterable[Samples], size: int, spare: int) -> Iterator[tuple[int, Samples]]:
    """Each window's start and samples. A remainder of up to `spare` joins the last window."""
    held: list[Samples] = []
    start = end = 0
    for chunk in chunks:
        held.append(chunk)
        end += len(chunk)
        while end - start > size + spare:
            samples = held[0] if len(held) == 1 else np.concatenate(held)
            yield start, samples[:size]
            held, start = [samples[size:]], start + size
    if end:
        yield start, np.concatenate(held)


def in_batches(
    items: Iterable[Item], size: Callable[[Item], int], limit: int
) -> Iterator[list[Item]]:
    """Runs of items, each ending once their sizes add up to `limit`."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size(item)
        if total >= limit:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def augment_each(batch: Sequence[Window]) -> SpecAugment:
    """One SpecAugment for a batch, which gives each row its own window's stripes."""
    rows = tuple(window.augment for window in batch)
    alike = len(rows) == 1 or all(row.seed is None for row in rows)
    return rows[0] if alike else _ByRow(rows=rows)


@dataclass(frozen=True)
class _ByRow(SpecAugment):
    rows: tuple[SpecAugment, ...] = ()

    def __call__(self, mel: Tensor, fill: float | Tensor = 0.0, frame_rate: int = 100) -> Tensor:
        pairs = zip(self.rows, mel.split(1), strict=True)
        return torch.cat([augment(row, fill, frame_rate) for augment, row in pairs])
