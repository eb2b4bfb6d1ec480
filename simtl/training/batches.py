"""Training batches. What each holds follows from the seed and its number, so a run can resume."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from simtl.audio import Samples
from simtl.audio.clips import read_clip
from simtl.encoders import AudioEncoder, FeatureCache, Frames, NotCached, TextCache, resample_steps
from simtl.errors import SimtlError
from simtl.manifest import Clip
from simtl.model import IGNORE, Vocabulary
from simtl.training.settings import Settings

CALIBRATION_ROWS = 256
IN_MEMORY_BYTES = 2 << 30  # resampled features up to this size are read from the disk only once
GPU_WORKERS = 4
Visits = Sequence[tuple[int, int]]  # a row, and how often it has been visited before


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
    waves: Sequence[Tensor] = ()  # where `audio` is yet to be encoded: each row's samples,
    seeds: Sequence[int | None] = ()  # and the seed of its SpecAugment

    def to(self, device: torch.device | str) -> "Batch":
        moved = (v.to(device, non_blocking=True) if isinstance(v, Tensor) else v for v in self)
        return Batch._make(moved)


def teacher_forcing(
    captions: Sequence[list[int]], prompt: list[int] | list[list[int]]
) -> tuple[Tensor, Tensor]:
    """A batch's `tokens` and `targets`, from captions' tokens that include the end mark.

    `prompt` is for all of them, or there is one for each.
    """
    prompts = np.broadcast_to(prompt, (len(captions), np.shape(prompt)[-1])).tolist()
    longest, before = max(map(len, captions)), [IGNORE] * (len(prompts[0]) - 1)
    tokens = [
        start + ids[:-1] + start[:1] * (longest - len(ids))
        for start, ids in zip(prompts, captions, strict=True)
    ]
    targets = [before + ids + [IGNORE] * (longest - len(ids)) for ids in captions]
    return torch.from_numpy(np.array(tokens)), torch.from_numpy(np.array(targets))


class Batches(Dataset[Batch | None]):
    """An epoch visits every caption once, in batches of nearly equal size.

    With `data.weights`, it goes so far round each set, from where the last epoch stopped.
    `set_sizes` are the sets' numbers of captions.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        audio: FeatureCache,
        text: TextCache | None,
        vocabulary: Vocabulary,
        settings: Settings,
        rank: int = 0,
        set_sizes: Sequence[int] = (),
    ) -> None:
        self.clips, self.vocabulary, self.settings, self.rank = clips, vocabulary, settings, rank
        self.caches: tuple[FeatureCache, TextCache | None] | None = audio, text
        self.read_audio: Callable[[Clip, int], Frames] = audio.get
        self.read_text: Callable[[str], Tensor] | None = text.get if text else None
        self.rows = [(i, caption) for i, clip in enumerate(clips) for caption in clip.captions]
        self.sets = [(len(self.rows), len(self.rows))]  # each one's rows, and visits in an epoch
        if weights := settings.data.weights:
            pairs = zip(set_sizes, weights, strict=True)
            self.sets = [(size, max(1, round(size * weight))) for size, weight in pairs if size]
        visits = sum(count for _, count in self.sets)
        self.per_epoch = math.ceil(visits / settings.train.batch_size)
        firsts: dict[object, int] = {}  # a clip in two styles is one sound
        self.sounds = [firsts.setdefault(c.key if c.style else i, i) for i, c in enumerate(clips)]
        self.prompts = {s: vocabulary.in_style(s).prompt for s in {clip.style for clip in clips}}
        if visits // self.per_epoch < settings.train.processes:
            raise SimtlError(
                "a batch has fewer rows than there are devices: raise train.batch_size"
            )
        self.views = settings.data.views if audio.encoder.augments else 0
        self.fresh_views = settings.data.fresh_views and audio.encoder.augments
        self.read_samples: Callable[[Clip], Samples] | None = None  # where no cache can serve
        if self.fresh_views or settings.encoder_learns:
            self.read_samples = audio.encoder.read
        numbers = len(clips) * max(1, self.views) * audio.encoder.width
        numbers += len(self.rows) * text.encoder.width if text else 0
        self.fit_in_memory = 4 * numbers * settings.model.steps <= IN_MEMORY_BYTES
        self._features: dict[object, Tensor] = {}
        self._tokens: dict[str, list[int]] = {}
        self._order: tuple[int, list[Visits]] = -1, []

    def load(self, first: int, end: int, device: torch.device) -> Iterator[Batch]:
        """Batches `first` to `end`, on `device`. A CPU's cores are busy with the model, so by
        default only a GPU has workers."""
        on_gpu, workers = device.type == "cuda", self.settings.train.workers
        if workers is None:
            workers = GPU_WORKERS if on_gpu and (self.read_samples or not self.fit_in_memory) else 0
        assert self.caches
        encoder, steps = self.caches[0].encoder, self.settings.model.steps
        if self.read_samples and type(encoder).read is not AudioEncoder.read:
            workers = 0  # they hold no encoder, so they could not read as it does
        numbers = range(first, end)
        source = self._for_workers() if workers else self
        loader = DataLoader(source, None, sampler=numbers, num_workers=workers, pin_memory=on_gpu)
        for number, loaded in zip(numbers, loader, strict=True):
            batch = loaded or self.batch(number)
            if batch.waves and not self.settings.encoder_learns:
                frames = encoder.encode_batch([wave.numpy() for wave in batch.waves], batch.seeds)
                audio = torch.stack([resample_steps(each.values, steps) for each in frames])
                batch = batch._replace(audio=audio, waves=(), seeds=())
            yield batch.to(device)

    def __getitem__(self, number: int) -> Batch | None:
        try:
            return self.batch(number)
        except (NotCached, SimtlError):  # the main process will encode it again, or say why not
            return None

    def batch(self, number: int) -> Batch:
        (epoch, index), plan = divmod(number, self.per_epoch), self.settings.train
        order, first = self._shuffled(epoch), index - index % plan.accumulate
        rows, step = [row for row, _ in order[index]], order[first : first + plan.accumulate]
        visits = order[index][self.rank :: plan.processes]
        share = [row for row, _ in visits]
        clips = np.array([self.sounds[self.rows[row][0]] for row in rows])
        captions = np.unique([self.rows[row][1] for row in rows], return_inverse=True)[1]
        prompts = [self.prompts[self.clips[self.rows[row][0]].style] for row in share]
        return Batch(
            torch.empty(0) if self.read_samples else self._audio(visits),
            self._text(share),
            *teacher_forcing([self.tokens(row) for row in share], prompts),
            torch.arange(self.rank, len(rows), plan.processes),
            torch.from_numpy((clips[:, None] == clips) | (captions[:, None] == captions)),
            plan.processes / sum(len(self.tokens(row)) for each in step for row, _ in each),
            1 / len(step),
            tuple(self.rows[row][0] for row in share),
            *self._waves(visits),
        )

    def ends_a_step(self, done: int) -> bool:
        """Whether the optimiser steps after `done` batches."""
        return done % self.per_epoch % self.settings.train.accumulate == 0

    def tokens(self, row: int) -> list[int]:
        caption = self.rows[row][1]
        if caption not in self._tokens:
            self._tokens[caption] = self.vocabulary.encode(caption)
        return self._tokens[caption]

    def sample(self) -> tuple[Tensor, Tensor | None]:
        """Features from all over the training set."""
        rows = range(0, len(self.rows), -(-len(self.rows) // CALIBRATION_ROWS))
        return self._audio([(row, 0) for row in rows]), self._text(rows)

    def _audio(self, visits: Visits) -> Tensor:
        count = 0 if self.read_samples else self.views  # then only the clean view is cached
        views = (1 + (row + lap) % count if count else 0 for row, lap in visits)
        keys = zip((self.clips[self.rows[row][0]] for row, _ in visits), views, strict=True)
        return torch.stack([self._resampled(self.read_audio, *key) for key in keys])

    def _text(self, rows: Sequence[int]) -> Tensor | None:
        if (read := self.read_text) is None:
            return None
        return torch.stack([self._resampled(read, self.rows[row][1]) for row in rows])

    def _waves(self, visits: Visits) -> tuple[list[Tensor], list[int | None]]:
        if (read := self.read_samples) is None:
            return [], []
        waves = [torch.tensor(read(self.clips[self.rows[row][0]])) for row, _ in visits]
        seeds = ((self.settings.seed << 64) + lap * len(self.rows) + row for row, lap in visits)
        return waves, [seed if self.views or self.fresh_views else None for seed in seeds]

    def _resampled(self, read: Callable[..., Frames | Tensor], *key: object) -> Tensor:
        if (steps := self._features.get(key)) is None:
            cached = read(*key)
            values = cached.values if isinstance(cached, Frames) else cached
            steps = resample_steps(values, self.settings.model.steps)
            if self.fit_in_memory:
                self._features[key] = steps
        return steps

    def _shuffled(self, epoch: int) -> list[Visits]:
        if self._order[0] != epoch:
            seed, first, parts = self.settings.seed, 0, []
            for size, count in self.sets:
                laps, places = np.divmod(np.arange(epoch * count, (epoch + 1) * count), size)
                rows = first + np.random.default_rng([seed, first, size]).permutation(size)[places]
                parts.append(np.stack([rows, laps], 1)[rows.argsort(kind="stable")])
                first += size
            visits = np.concatenate(parts)
            order = visits[np.random.default_rng([seed, epoch]).permutation(len(visits))]
            self._order = epoch, [part.tolist() for part in np.array_split(order, self.per_epoch)]
        return self._order[1]

    def _for_workers(self) -> Self:
        """A copy that holds no network, and only reads the caches."""
        assert self.caches
        light, (audio, text) = copy.copy(self), self.caches
        light.read_audio, light.read_text = audio.reader(), text.reader() if text else None
        if self.read_samples:
            light.read_samples = partial(read_clip, rate=audio.encoder.sample_rate)
        light.caches, light.fit_in_memory, light._features = None, False, {}
        return light
