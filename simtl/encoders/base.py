"""What an audio encoder provides, and the rules about time that all of them share."""

import math
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.audio import Samples, read_audio
from simtl.audio.mel import SpecAugment
from simtl.encoders.frames import Frames, resample_steps
from simtl.encoders.packing import pack
from simtl.errors import SimtlError, attempt
from simtl.files.digests import file_digests
from simtl.hardware import Hardware
from simtl.manifest import Clip

EXTRA_CAPTION_DATA, HEARD_AUDIOCAPS = "extra caption data", "heard AudioCaps"
FRAMES_A_SECOND = 10  # denser frames are averaged down to this


class AudioEncoder(nn.Module):
    """A subclass sets the first three attributes and implements `forward`."""

    sample_rate: int
    width: int
    fingerprint: str  # of the weights and settings; stored in checkpoints, so it must never drift
    caveats: frozenset[str] = frozenset()
    augments = True  # whether `forward` applies SpecAugment
    reads_audio = True  # False where features are looked up, and the audio need not exist
    cached = True  # False where computing features costs less than reading them back
    packable = False  # whether its nn.Linear layers may be swapped for faster ones

    window_seconds = 30.0  # longer clips are cut into windows
    spare_seconds = 0.2  # a remainder this short joins the last window
    shortest_seconds = 0.1  # shorter windows are padded

    name: str  # these two are set by `load_audio_encoder`
    hardware: Hardware

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        """(batch, samples) -> (batch, frames, width), spread evenly over the samples."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        """Frozen even inside a model that trains: dropout and batch norm would change features."""
        return super().train(False)

    def prepare(self) -> None:
        """Suit the weights to `hardware`, once they are on its device."""
        if self.packable:
            pack(self, self.hardware)

    def pad(self, wave: Tensor) -> Tensor:
        missing = round(self.shortest_seconds * self.sample_rate) - len(wave)
        return F.pad(wave, (0, max(0, missing)))

    def source(self, path: Path) -> Path:
        """The file that a clip's features come from, which need not be its audio."""
        return path

    def digests(self, paths: Sequence[Path]) -> list[str | SimtlError]:
        """A hex digest of all that decides each clip's features, or what is wrong with the clip."""
        sources = [attempt(self.source, path) for path in paths]
        digests = iter(file_digests([source for source in sources if isinstance(source, Path)]))
        return [next(digests) if isinstance(source, Path) else source for source in sources]

    def missing(self, clips: Sequence[Clip]) -> list[Clip]:
        """The clips for which this encoder has nothing to read."""
        sources = (attempt(self.source, clip.path) for clip in clips)
        # Unlike Path.is_file, isfile also answers for a name that is too long for the file system.
        return [
            clip
            for clip, source in zip(clips, sources, strict=True)
            if isinstance(source, SimtlError) or not os.path.isfile(source)  # noqa: PTH113
        ]

    def read(self, path: Path) -> Samples:
        return read_audio(path, self.sample_rate)

    def hear(self, samples: Samples, seed: int | None = None) -> Frames:
        """A whole clip's frames, with SpecAugment if there is a seed.

        Windows go through the network one by one. Rounding depends on the size of a batch, and
        a clip's features must not.
        """
        window = round(self.window_seconds * self.sample_rate)
        spare = round(self.spare_seconds * self.sample_rate)
        cuts = [0, *range(window, len(samples) - spare, window), len(samples)]
        values, times = [], []
        for start, end in pairwise(cuts):
            part = self._hear_window(
                torch.tensor(samples[start:end]), None if seed is None else f"{seed} {start}"
            )
            step = (end - start) / len(part)
            values.append(part)
            times.append((start + step * (torch.arange(len(part)) + 0.5)) / self.sample_rate)
        frames = Frames(torch.cat(values), torch.cat(times))
        if not frames.values.isfinite().all():
            raise SimtlError(f"the encoder '{self.name}' gives NaN features: check its weights")
        return frames

    @torch.no_grad()
    def _hear_window(self, wave: Tensor, seed: str | None) -> Tensor:
        padded = self.pad(wave.to(self.hardware.device))
        augment = SpecAugment(seed, heard=len(wave) / len(padded))
        with self.hardware.autocast():
            values: Tensor = self(padded[None], augment)[0]
        values = values[: math.ceil(len(values) * len(wave) / len(padded))]  # the rest is padding
        most = math.ceil(len(wave) * FRAMES_A_SECOND / self.sample_rate)
        values = resample_steps(values, min(len(values), most))
        return values.to(self.hardware.dtype).float().cpu()  # rounded as the cache stores them
