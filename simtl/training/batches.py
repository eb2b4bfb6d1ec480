"""Training batches. What each holds follows from the seed and its number, so a run can resume."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from simtl.encoders import FeatureCache, Frames, NotCached, TextCache, resample_steps
from simtl.errors import SimtlError
from simtl.manifest import Clip
from simtl.model import IGNORE, Vocabulary
from simtl.training.settings import Settings

CALIBRATION_ROWS = 256
IN_MEMORY_BYTES = 2 << 30  # resampled features up to this size are read from the disk only once
GPU_WORKERS = 4


class Batch(NamedTuple):
    """One process's part of a batch."""

    audio: Tensor  # (rows, steps, audio width)
    text: Tensor | None  # (rows, steps, text width)
    tokens: Tensor  # (rows, length): the prompt, the caption, then padding
    targets: Tensor  # (rows, length): the token that should follow each, or IGNORE
    places: Tensor  # (rows,): where these rows lie in the whole batch
    related: Tensor  # (all rows, all rows): the same clip or the same caption
    token_weight: float  # of a token in the mean over an optimiser step
    weight: float = 1.0  # of this batch in that step
    clips: tuple[int, ...] = ()  # each row's place in `Batches.clips`

    def to(self, device: torch.device | str) -> "Batch":
        moved = (v.to(device, non_blocking=True) if isinstance(v, Tensor) else v for v in self)
        return Batch._make(moved)


def teacher_forcing(captions: Sequence[list[int]], prompt: list[int]) -> tuple[Tensor, Tensor]:
    """A batch's `tokens` and `targets`, from captions' tokens that include the end mark."""
    longest, before = max(map(len, captions)), [IGNORE] * (len(prompt) - 1)
    tokens = [prompt + ids[:-1] + prompt[:1] * (longest - len(ids)) for ids in captions]
    targets = [before + ids + [IGNORE] * (longest - len(ids)) for ids in captions]
    return torch.from_numpy(np.array(tokens)), torch.from_numpy(np.array(targets))


class Batches(Dataset[Batch | None]):
    """An epoch visits every caption once, in batches of nearly equal size."""

    def __init__(
        self,
        clips: Sequence[Clip],
        audio: FeatureCache,
        text: TextCache | None,
        vocabulary: Vocabulary,
        settings: Settings,
        rank: int = 0,
    ) -> None:
        self.clips, self.vocabulary, self.settings, self.rank = clips, vocabulary, settings, rank
        self.caches: tuple[FeatureCache, TextCache | None] | None = audio, text
        self.read_audio: Callable[[Clip, int], Frames] = audio.get
        self.read_text: Callable[[str], Tensor] | None = text.get if text else None
        self.rows = [(i, caption) for i, clip in enumerate(clips) for caption in clip.captions]
        self.per_epoch = math.ceil(len(self.rows) / settings.train.batch_size)
        if len(self.rows) // self.per_epoch < settings.train.processes:
            raise SimtlError(
                "a batch has fewer rows than there are devices: raise train.batch_size"
            )
        self.views = settings.data.views if audio.encoder.augments else 0
        numbers = len(clips) * max(1, self.views) * audio.encoder.width
        numbers += len(self.rows) * text.encoder.width if text else 0
        self.fit_in_memory = 4 * numbers * settings.model.steps <= IN_MEMORY_BYTES
        self._features: dict[object, Tensor] = {}
        self._tokens: dict[str, list[int]] = {}
        self._order: tuple[int, list[list[int]]] = -1, []

    def load(self, first: int, end: int, device: torch.device) -> Iterator[Batch]:
        """Batches `first` to `end`, on `device`. A CPU's cores are busy with the model, so by
        default only a GPU has workers."""
        on_gpu, workers = device.type == "cuda", self.settings.train.workers
        if workers is None:
            workers = GPU_WORKERS if on_gpu and not self.fit_in_memory else 0
        if self.settings.data.fresh_views:  # the encoder stays in this process
            workers = 0
        numbers = range(first, end)
        source = self._for_workers() if workers else self
        loader = DataLoader(source, None, sampler=numbers, num_workers=workers, pin_memory=on_gpu)
        for number, batch in zip(numbers, loader, strict=True):
            yield (batch or self.batch(number)).to(device)

    def __getitem__(self, number: int) -> Batch | None:
        try:
            return self.batch(number)
        except NotCached:  # a worker cannot encode it again, so the main process will
            return None

    def batch(self, number: int) -> Batch:
        (epoch, index), plan = divmod(number, self.per_epoch), self.settings.train
        order, first = self._shuffled(epoch), index - index % plan.accumulate
        rows, step = order[index], order[first : first + plan.accumulate]
        own = rows[self.rank :: plan.processes]
        clips, captions = (np.array([self.rows[row][i] for row in rows]) for i in (0, 1))
        captions = np.unique(captions, return_inverse=True)[1]
        return Batch(
            *self.features(own, epoch),
            *teacher_forcing([self.tokens(row) for row in own], self.vocabulary.prompt),
            torch.arange(self.rank, len(rows), plan.processes),
            torch.from_numpy((clips[:, None] == clips) | (captions[:, None] == captions)),
            plan.processes / sum(len(self.tokens(row)) for rows in step for row in rows),
            1 / len(step),
            tuple(self.rows[row][0] for row in own),
        )

    def ends_a_step(self, done: int) -> bool:
        """Whether the optimiser steps after `done` batches."""
        return done % self.per_epoch % self.settings.train.accumulate == 0

    def tokens(self, row: int) -> list[int]:
        caption = self.rows[row][1]
        if caption not in self._tokens:
            self._tokens[caption] = self.vocabulary.encode(caption)
        return self._tokens[caption]

    def features(self, rows: Sequence[int], epoch: int) -> tuple[Tensor, Tensor | None]:
        audio, read_text = torch.stack(self._audio(rows, epoch)), self.read_text
        if read_text is None:
            return audio, None
        captions = (self.rows[row][1] for row in rows)
        return audio, torch.stack([self._resampled(read_text, caption) for caption in captions])

    def sample(self) -> tuple[Tensor, Tensor | None]:
        """Features from all over the training set."""
        return self.features(range(0, len(self.rows), -(-len(self.rows) // CALIBRATION_ROWS)), 0)

    def _audio(self, rows: Sequence[int], epoch: int) -> list[Tensor]:
        clips = [self.clips[self.rows[row][0]] for row in rows]
        if self.settings.data.fresh_views and self.caches:
            encoder = self.caches[0].encoder
            seeds = [(self.settings.seed << 64) + epoch * len(self.rows) + row for row in rows]
            encoded = encoder.encode_batch([encoder.read(clip) for clip in clips], seeds)
            return [resample_steps(frames.values, self.settings.model.steps) for frames in encoded]
        views = (1 + (row + epoch) % self.views if self.views else 0 for row in rows)
        return [self._resampled(self.read_audio, *key) for key in zip(clips, views, strict=True)]

    def _resampled(self, read: Callable[..., Frames | Tensor], *key: object) -> Tensor:
        if (steps := self._features.get(key)) is None:
            found = read(*key)
            values = found.values if isinstance(found, Frames) else found
            steps = resample_steps(values, self.settings.model.steps)
            if self.fit_in_memory:
                self._features[key] = steps
        return steps

    def _shuffled(self, epoch: int) -> list[list[int]]:
        if self._order[0] != epoch:
            order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(self.rows))
            self._order = epoch, [part.tolist() for part in np.array_split(order, self.per_epoch)]
        return self._order[1]

    def _for_workers(self) -> Self:
        """A copy that holds no network, and only reads the caches."""
        assert self.caches
        light, (audio, text) = copy.copy(self), self.caches
        light.read_audio, light.read_text = audio.reader(), text.reader() if text else None
        light.caches, light.fit_in_memory, light._features = None, False, {}
        return light
