"""Random training windows, from clips that are read once and then kept on disk."""

from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from simtl.audio import Samples
from simtl.audio.mel import SpecAugment
from simtl.probe.nets.front_ends import FrontEnd
from simtl.probe.nets.net import fill_with_silence

STEPS_AT_ONCE = 1024  # of a long clip, through the mel bank


class StoredClip(NamedTuple):
    offset: int  # bytes into the file
    rows: int  # samples, or steps of log-mel
    audio_share: float  # the share of a window that is not filling


class TrainingWindows:
    """Where neither learning nor noise can change a clip's log-mel, that is what is kept."""

    def __init__(
        self, waves: Iterable[Samples], front_end: FrontEnd, device: torch.device, file: IO[bytes]
    ) -> None:
        self.front_end, self.device, self.file = front_end, device, file
        self.settings = settings = front_end.settings
        self.random = np.random.default_rng(settings.seed)
        self.fixed = settings.front_end == "mel" and not settings.noise
        self.shape = (settings.steps, settings.filters) if self.fixed else (settings.samples, 1)
        self.clips = [self._keep(np.asarray(wave, np.float32)) for wave in waves]
        self.batches_an_epoch = max(1, len(self.clips) // settings.batch_size)

    def epoch(self) -> list[NDArray[np.int64]]:
        """Batches of clip numbers. They share the remainder, as a batch of one has no norm."""
        return np.array_split(self.random.permutation(len(self.clips)), self.batches_an_epoch)

    def energies(self, batch: NDArray[np.int64]) -> Tensor:
        """(batch, steps, filters): the front end's output for a new window of each clip."""
        rows, columns = self.shape
        windows = np.empty((len(batch), rows, columns), np.float32)
        for window, number in zip(windows, batch, strict=True):
            clip = self.clips[number]
            start = int(self.random.integers(clip.rows - rows + 1))
            self.file.seek(clip.offset + start * window.strides[0])
            window.ravel()[:] = np.frombuffer(self.file.read(window.nbytes), np.float32)
        drawn = torch.from_numpy(windows).to(self.device)
        return drawn if self.fixed else self.front_end(self._noisy(drawn[:, :, 0]))

    def stripes(self, batch: NDArray[np.int64]) -> Tensor | None:
        """(batch, steps, filters): 0 where SpecAugment hides the input, and 1 elsewhere."""
        settings = self.settings
        if not settings.spec_augment:
            return None
        whole = torch.ones(1, settings.steps, settings.filters)
        rate = round(settings.steps / settings.window)
        augments = (
            SpecAugment(str(self.random.random()), self.clips[at].audio_share) for at in batch
        )
        return torch.cat([augment(whole, frame_rate=rate) for augment in augments]).to(self.device)

    def _noisy(self, waves: Tensor) -> Tensor:
        if not self.settings.noise:
            return waves
        level = waves.square().mean(1, keepdim=True).sqrt() * self.settings.noise
        return waves + level * torch.rand_like(level) * torch.randn_like(waves)

    def _keep(self, wave: Samples) -> StoredClip:
        offset, rows = self.file.tell(), 0
        filled = fill_with_silence(wave, self.settings.samples)
        for part in self._log_mel(filled) if self.fixed else [filled]:
            self.file.write(part.tobytes())
            rows += len(part)
        return StoredClip(offset, rows, len(wave) / len(filled))

    def _log_mel(self, wave: Samples) -> Iterator[Samples]:
        stride = self.settings.hop * self.settings.pool
        overhang, block = self.settings.kernel - self.settings.hop, STEPS_AT_ONCE * stride
        for start in range(0, len(wave) - overhang - stride + 1, block):
            part = torch.tensor(wave[None, start : start + block + overhang], device=self.device)
            yield self.front_end(part)[0].cpu().numpy()
