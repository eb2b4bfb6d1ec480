"""Training batches. What each holds follows from the seed and its number, so a run can resume."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from simtl.checkpoint import Vocabulary
from simtl.encoders import FeatureCache, TextCache, resample_steps
from simtl.encoders.extraction import read_ahead
from simtl.errors import SimtlError
from simtl.manifest import Clip
from simtl.training.settings import Settings

PADDING = -1
CALIBRATION_ROWS = 256


class Batch(NamedTuple):
    """One process's part of a batch."""

    audio: Tensor  # (rows, steps, audio width)
    text: Tensor | None  # (rows, steps, text width)
    tokens: Tensor  # (rows, longest): each caption and its end mark, then PADDING
    places: Tensor  # (rows,): where these rows lie in the whole batch
    related: Tensor  # (all rows, all rows): the same clip or the same caption
    all_tokens: int


class Batches:
    """An epoch visits every caption once, in batches of nearly equal size."""

    def __init__(
        self,
        clips: Sequence[Clip],
        audio: FeatureCache,
        text: TextCache | None,
        vocabulary: Vocabulary,
        settings: Settings,
    ) -> None:
        self.audio, self.text, self.settings = audio, text, settings
        self.rows = [(clip.path, caption) for clip in clips for caption in clip.captions]
        self.tokens = lru_cache(None)(vocabulary.encode)
        self.per_epoch = math.ceil(len(self.rows) / settings.train.batch_size)
        if len(self.rows) // self.per_epoch < settings.train.processes:
            raise SimtlError(
                "a batch has fewer rows than there are devices: raise train.batch_size"
            )
        self._order = lru_cache(2)(self._shuffle)

    def _shuffle(self, epoch: int) -> list[list[int]]:
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(self.rows))
        return [part.tolist() for part in np.array_split(order, self.per_epoch)]

    def batch(self, number: int, rank: int = 0) -> Batch:
        epoch, index = divmod(number, self.per_epoch)
        rows, processes = self._order(epoch)[index], self.settings.train.processes
        own = rows[rank::processes]
        tokens = {row: self.tokens(self.rows[row][1]) for row in rows}
        paths, captions = (np.array([str(self.rows[r][i]) for r in rows]) for i in (0, 1))
        return Batch(
            *self.features(own, epoch),
            pad_sequence([torch.tensor(tokens[row]) for row in own], True, PADDING),
            torch.arange(rank, len(rows), processes),
            torch.from_numpy((paths[:, None] == paths) | (captions[:, None] == captions)),
            sum(map(len, tokens.values())),
        )

    def features(self, rows: Sequence[int], epoch: int) -> tuple[Tensor, Tensor | None]:
        steps = self.settings.model.steps
        audio = torch.stack([resample_steps(self._heard(row, epoch), steps) for row in rows])
        if self.text is None:
            return audio, None
        read = [self.text.get(self.rows[row][1]) for row in rows]
        return audio, torch.stack([resample_steps(states, steps) for states in read])

    def sample(self) -> tuple[Tensor, Tensor | None]:
        """Features from all over the training set."""
        return self.features(range(0, len(self.rows), -(-len(self.rows) // CALIBRATION_ROWS)), 0)

    def _heard(self, row: int, epoch: int) -> Tensor:
        data, path, encoder = self.settings.data, self.rows[row][0], self.audio.encoder
        if data.fresh_views:
            seed = (self.settings.seed << 64) + epoch * len(self.rows) + row
            return encoder.hear(encoder.read(path), seed).values
        return self.audio.get(path, 1 + (row + epoch) % data.views if data.views else 0).values


@dataclass(frozen=True)
class Stretch:
    """The batches from one validation to the next. To Lightning, this is an epoch."""

    batches: Batches
    numbers: range
    rank: int

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Batch]:
        encoder = self.batches.audio.encoder
        if encoder.hardware.device.type == "cpu":  # its cores are busy with the model
            yield from (self.batches.batch(number, self.rank) for number in self.numbers)
            return
        for batch in read_ahead(encoder, lambda n: self.batches.batch(n, self.rank), self.numbers):
            if isinstance(batch, SimtlError):
                raise batch
            yield batch
