"""What an audio encoder provides, and the rules about time that all of them share."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.audio import Samples
from simtl.audio.clips import clip_digests, read_clip
from simtl.audio.mel import SpecAugment
from simtl.clip import Clip, as_clip
from simtl.encoders.frames import (
    Frames,
    Window,
    augment_each,
    cut_windows,
    in_batches,
    join_frames,
    resample_steps,
)
from simtl.errors import SimtlError, attempt
from simtl.fast import accelerate
from simtl.fast.convolutions import prepare_convolutions
from simtl.hardware import Hardware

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
    batchable = False  # whether each row of `forward`'s output depends on that row alone
    packable = False  # whether its nn.Linear layers may be swapped for faster ones

    window_seconds = 30.0  # longer clips are cut into windows
    spare_seconds = 0.2  # a remainder this short joins the last window
    shortest_seconds = 0.1  # shorter windows are padded

    # These are set by `ready_encoder`.
    name: str
    hardware: Hardware
    accelerated = False
    batch_samples = 0  # windows are gathered into batches of about this many samples

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        """(batch, samples) -> (batch, frames, width), spread evenly over the samples."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        """Frozen even inside a model that trains: dropout and batch norm would change features."""
        return super().train(False)

    def prepare(self) -> None:
        """Swap in faster layers, once the weights are on `hardware`'s device."""
        if self.packable:
            accelerate(self, self.hardware.int8)
            prepare_convolutions(self, self.hardware.dtype)

    def pad(self, wave: Tensor) -> Tensor:
        missing = round(self.shortest_seconds * self.sample_rate) - len(wave)
        return F.pad(wave, (0, max(0, missing)))

    def source(self, clip: Clip | Path) -> Path:
        """The file that a clip's features come from, which need not be its audio."""
        return as_clip(clip).path

    def digests(self, clips: Sequence[Clip | Path]) -> list[str | SimtlError]:
        """A hex digest of all that decides each clip's features, or what is wrong with the clip."""
        return clip_digests([as_clip(clip) for clip in clips])

    def missing(self, clips: Sequence[Clip]) -> list[Clip]:
        """The clips for which this encoder has nothing to read."""
        sources = (attempt(self.source, clip) for clip in clips)
        # Unlike Path.is_file, isfile also answers for a name that is too long for the file system.
        return [
            clip
            for clip, source in zip(clips, sources, strict=True)
            if isinstance(source, SimtlError) or not os.path.isfile(source)  # noqa: PTH113
        ]

    def read(self, clip: Clip | Path) -> Samples:
        return read_clip(as_clip(clip), self.sample_rate)

    def encode(self, samples: Samples, seed: int | None = None) -> Frames:
        """A whole clip's frames, with SpecAugment if there is a seed. Safe in any thread."""
        return join_frames(list(self._encode_windows(self._windows([samples], seed))))

    def encode_batch(self, clips: Sequence[Samples], seeds: Sequence[int | None]) -> list[Frames]:
        """`encode` for each clip. On a GPU, windows of several clips share a batch."""
        pairs = zip(clips, seeds, strict=True)
        if not self.batch_samples:
            return [self.encode(samples, seed) for samples, seed in pairs]
        windows = [list(self._windows([samples], seed)) for samples, seed in pairs]
        frames = self._encode_windows(chain.from_iterable(windows))
        return [join_frames(islice(frames, len(own))) for own in windows]

    def encode_stream(self, chunks: Iterable[Samples]) -> Iterator[Frames]:
        """A recording of any length, a window at a time. Joined, the frames are `encode`'s."""
        return self._encode_windows(self._windows(chunks, None))

    def _windows(self, chunks: Iterable[Samples], seed: int | None) -> Iterator[Window]:
        size, spare = (
            round(s * self.sample_rate) for s in (self.window_seconds, self.spare_seconds)
        )
        for start, samples in cut_windows(chunks, size, spare):
            wave = self.pad(torch.tensor(samples))
            augment = SpecAugment(
                None if seed is None else f"{seed} {start}", len(samples) / len(wave)
            )
            yield Window(wave, start, len(samples), augment)

    def _encode_windows(self, windows: Iterable[Window]) -> Iterator[Frames]:
        """Only windows of one length share a batch: more padding would change their frames."""
        for group in in_batches(windows, lambda window: len(window.wave), self.batch_samples):
            frames: dict[Window, Frames] = {}
            for length in {len(window.wave) for window in group}:
                batch = [window for window in group if len(window.wave) == length]
                frames |= zip(batch, self._run(batch), strict=True)
            yield from (frames[window] for window in group)

    @torch.no_grad()
    def _run(self, batch: Sequence[Window]) -> list[Frames]:
        waves = torch.stack([window.wave for window in batch]).to(self.hardware.device)
        try:
            with self.hardware.autocast():
                outputs: Tensor = self(waves, augment_each(batch))
        except torch.OutOfMemoryError as error:
            raise SimtlError(
                f"the GPU's memory is too small for the encoder '{self.name}': "
                "stop other programs on it, or choose the precision bf16 or the device cpu"
            ) from error
        kept = []
        for values, window in zip(outputs, batch, strict=True):
            count = math.ceil(len(values) * window.length / len(window.wave))  # the rest is padding
            most = math.ceil(window.length * FRAMES_A_SECOND / self.sample_rate)
            kept.append(resample_steps(values[:count], min(count, most)))
        joined = torch.cat(kept).to(self.hardware.dtype).cpu().float()  # rounded as in the cache
        if not joined.isfinite().all():
            raise SimtlError(f"the encoder '{self.name}' gives NaN features: check its weights")
        return [
            Frames(values, window.middles(len(values)) / self.sample_rate)
            for values, window in zip(joined.split([len(k) for k in kept]), batch, strict=True)
        ]
