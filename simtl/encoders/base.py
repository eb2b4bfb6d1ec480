"""What an audio encoder provides, and the rules about time that all of them share."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from simtl.errors import SimtlError, attempt, some_of
from simtl.fast import accelerate
from simtl.fast.convolutions import prepare_convolutions
from simtl.hardware import Hardware

EXTRA_CAPTION_DATA, HEARD_AUDIOCAPS = "extra caption data", "heard AudioCaps"
FRAMES_A_SECOND = 10  # denser frames are averaged down to this
Seed = int | str | None  # of SpecAugment
Run = Callable[[Sequence[Window]], list[Frames]]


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
    unfrozen: tuple[str, ...] = ()  # the parameters that its class left learnable
    batch_samples = 0  # windows are gathered into batches of about this many samples

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        """(batch, samples) -> (batch, frames, width), spread evenly over the samples."""
        raise NotImplementedError

    @property
    def parts(self) -> "list[AudioEncoder]":
        """The encoders whose frames lie side by side in this one's."""
        return [self]

    @property
    def layer_widths(self) -> tuple[int, ...]:
        """Of the layers that lie side by side in a frame."""
        return (self.width,)

    @property
    def learns(self) -> bool:
        return any(True for _ in self.parameters())

    @property
    def lora_targets(self) -> list[str]:
        """The full names of its linear layers, and of the convolutions that mix channels."""
        return [
            name
            for name, layer in self.named_modules()
            if isinstance(layer, nn.Linear)
            or (type(layer) is nn.Conv2d and layer.in_channels > layer.groups)
            if isinstance(layer.weight, nn.Parameter)
        ]

    def check_frozen(self) -> None:
        """For training on top of it: a parameter that was meant to learn would stay as it is."""
        for part in self.parts:
            if part.unfrozen:
                raise SimtlError(
                    f"the encoder '{part.name}' is frozen, so {some_of(part.unfrozen, 2)} would "
                    "never learn: set train.encoder_lr, or call requires_grad_(False) in its class"
                )

    def train(self, mode: bool = True) -> Self:
        """Always as in inference, even while it learns: no dropout, and fixed batch statistics."""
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
        return self._join([samples], [seed], self._run_frozen, self.batch_samples)[0]

    def encode_batch(self, clips: Sequence[Samples], seeds: Sequence[int | None]) -> list[Frames]:
        """`encode` for each clip. On a GPU, windows of several clips share a batch."""
        if not self.batch_samples:
            return [self.encode(samples, seed) for samples, seed in zip(clips, seeds, strict=True)]
        return self._join(clips, seeds, self._run_frozen, self.batch_samples)

    def encode_stream(self, chunks: Iterable[Samples]) -> Iterator[Frames]:
        """A recording of any length, a window at a time. Joined, the frames are `encode`'s."""
        return self._in_order(self._windows(chunks, None), self._run_frozen, self.batch_samples)

    def learn(self, clips: Sequence[Samples], seeds: Sequence[int | None]) -> list[Tensor]:
        """`encode_batch`'s values, each (frames, width), but on the device and with gradients."""
        if not self.learns:
            raise SimtlError(f"the encoder '{self.name}' has no weights to learn: choose another")
        if self.accelerated:
            raise SimtlError(f"'{self.name}' is frozen for speed: load it with accelerate=False")
        return [frames.values for frames in self.forward_clips(clips, seeds)]

    def forward_clips(self, clips: Sequence[Samples], seeds: Sequence[Seed]) -> list[Frames]:
        """Values stay on the device, and on any device all windows of one length are one batch."""
        return self._join(clips, seeds, self._run, sys.maxsize if self.batchable else 0)

    def forward_windows(self, batch: Sequence[Window]) -> Iterable[Tensor]:
        waves = torch.stack([window.wave for window in batch]).to(self.hardware.device)
        with self.hardware.autocast():
            outputs: Tensor = self(waves, augment_each(batch))
        return outputs.unbind()

    def _join(
        self, clips: Sequence[Samples], seeds: Sequence[Seed], run: Run, limit: int
    ) -> list[Frames]:
        pairs = zip(clips, seeds, strict=True)
        by_clip = [list(self._windows([samples], seed)) for samples, seed in pairs]
        frames = self._in_order(chain.from_iterable(by_clip), run, limit)
        return [join_frames(islice(frames, len(windows))) for windows in by_clip]

    def _windows(self, chunks: Iterable[Samples], seed: Seed) -> Iterator[Window]:
        size, spare = (
            round(s * self.sample_rate) for s in (self.window_seconds, self.spare_seconds)
        )
        for start, samples in cut_windows(chunks, size, spare):
            wave = self.pad(torch.tensor(samples))
            augment = SpecAugment(
                None if seed is None else f"{seed} {start}", len(samples) / len(wave)
            )
            yield Window(wave, start, len(samples), augment)

    @staticmethod
    def _in_order(windows: Iterable[Window], run: Run, limit: int) -> Iterator[Frames]:
        """Only windows of one length share a batch: more padding would change their frames."""
        for group in in_batches(windows, lambda window: len(window.wave), limit):
            frames: dict[Window, Frames] = {}
            for length in {len(window.wave) for window in group}:
                batch = [window for window in group if len(window.wave) == length]
                frames |= zip(batch, run(batch), strict=True)
            yield from (frames[window] for window in group)

    def _run(self, batch: Sequence[Window]) -> list[Frames]:
        frames = []
        for values, window in zip(self.forward_windows(batch), batch, strict=True):
            count = math.ceil(len(values) * window.length / len(window.wave))  # the rest is padding
            most = math.ceil(window.length * FRAMES_A_SECOND / self.sample_rate)
            kept = resample_steps(values[:count], min(count, most))
            rounded = kept.to(self.hardware.dtype).float()  # as in the cache
            frames.append(Frames(rounded, window.middles(len(kept)) / self.sample_rate))
        return frames

    @torch.no_grad()
    def _run_frozen(self, batch: Sequence[Window]) -> list[Frames]:
        try:
            frames = self._run(batch)
        except torch.OutOfMemoryError as error:
            raise SimtlError(
                f"the GPU's memory is too small for the encoder '{self.name}': "
                "stop other programs on it, or choose the precision bf16 or the device cpu"
            ) from error
        joined = torch.cat([each.values for each in frames]).cpu()  # one wait for the GPU
        if not joined.isfinite().all():
            raise SimtlError(f"the encoder '{self.name}' gives NaN features: check its weights")
        pieces = joined.split([len(each.times) for each in frames])
        return [Frames(values, each.times) for values, each in zip(pieces, frames, strict=True)]
