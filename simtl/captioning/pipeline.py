"""Clips or windows through the encoder and then the model, with both stages running at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from simtl.audio import Samples, stream_audio
from simtl.audio.channels import BLOCK
from simtl.captioning.workers import Workers
from simtl.encoders import AudioEncoder, Frames
from simtl.encoders.windows import in_batches
from simtl.errors import SimtlError

Item = TypeVar("Item")
Tag = TypeVar("Tag")
Result = TypeVar("Result")
Source = Path | Samples | SimtlError  # samples are mono, at the encoder's rate
Input = Samples | Frames | None  # None where there is nothing to compute
FIRST_BATCH = 32


def process(
    encoder: AudioEncoder,
    workers: Workers,
    items: Iterable[Item],
    read: Callable[[Item], tuple[Tag, Input]],
    compute: Callable[[Sequence[Frames]], Iterable[Result]],
    batch_size: int,
) -> Iterator[tuple[Tag, Result | None]]:
    """Each item's tag and result, in order. Batches do not depend on the number of cores."""

    def encode(item: Item) -> tuple[Tag, Input]:
        tag, audio = read(item)
        if isinstance(audio, np.ndarray) and not encoder.batch_samples:
            return tag, encoder.encode(audio)
        return tag, audio

    def encoded() -> Iterator[tuple[Tag, Frames | None]]:
        """A GPU's workers only decode, and it encodes their clips together."""
        for batch in in_batches(workers.map(encode, items), _size, encoder.batch_samples):
            clips = [audio for _, audio in batch if isinstance(audio, np.ndarray)]
            frames = iter(encoder.encode_batch(clips, [None] * len(clips)))
            for tag, audio in batch:
                yield tag, next(frames) if isinstance(audio, np.ndarray) else audio

    def finish(batch: list[tuple[Tag, Frames | None]]) -> list[tuple[Tag, Result | None]]:
        results = iter(compute([frames for _, frames in batch if frames is not None]))
        return [(tag, None if frames is None else next(results)) for tag, frames in batch]

    batches = _batches(encoded(), batch_size)
    if encoder.hardware.device.type == "cpu":
        finished = workers.map(finish, batches, fewest=workers.count + 1)
    else:
        finished = map(finish, batches)
    for batch in finished:
        yield from batch


def _batches(
    items: Iterator[tuple[Tag, Frames | None]], largest: int
) -> Iterator[list[tuple[Tag, Frames | None]]]:
    """Small at first, and for long recordings, so that a job stopped early has results to keep."""
    batch, size, done = [], 0, 0
    for tag, frames in items:
        batch.append((tag, frames))
        size += 1 + (int(frames.times[-1]) // 60 if frames else 0)  # a minute counts as a clip
        if size >= min(largest, max(FIRST_BATCH, done // 3)):
            yield batch
            batch, size, done = [], 0, done + size
    if batch:
        yield batch


def read_chunks(source: Source, rate: int, timed: bool = False) -> Iterator[Samples]:
    if isinstance(source, SimtlError):
        raise source
    if isinstance(source, Path):
        return stream_audio(source, rate, timed=timed)
    return (source[start : start + BLOCK] for start in range(0, len(source), BLOCK))


def _size(pair: tuple[object, Input]) -> int:
    return len(pair[1]) if isinstance(pair[1], np.ndarray) else 1
