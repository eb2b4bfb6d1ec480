"""Whole recordings of any length through a model, one result each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from simtl.audio import Samples
from simtl.captioning.pipeline import Input, Source, process, read_chunks
from simtl.captioning.windows import is_silent
from simtl.captioning.workers import Workers
from simtl.encoders import AudioEncoder, Frames
from simtl.encoders.frames import join_frames
from simtl.encoders.windows import cut_windows
from simtl.errors import SimtlError

Result = TypeVar("Result")
STREAMED_FROM_SECONDS = 60
MOST_FRAMES = 4096  # beyond these, neighbours are averaged as they come


def process_clips(
    encoder: AudioEncoder,
    sources: Iterable[Source],
    compute: Callable[[Sequence[Frames]], Iterable[Result]],
    batch_size: int,
    silence: Result | None = None,
) -> Iterator[Result | SimtlError]:
    """Each clip's result, or what is wrong with it. A silent clip gets `silence`, if given."""
    workers = Workers()

    def read(source: Source) -> tuple[SimtlError | None, Input]:
        try:
            return None, _read(encoder, source, workers, skip_silence=silence is not None)
        except SimtlError as error:
            return SimtlError(str(error)), None  # a traceback would keep samples alive

    for error, result in process(encoder, workers, sources, read, compute, batch_size):
        outcome = error or (silence if result is None else result)
        assert outcome is not None
        yield outcome


def _read(encoder: AudioEncoder, source: Source, workers: Workers, skip_silence: bool) -> Input:
    """A short clip's samples, or a long one's frames."""
    if isinstance(source, Path) and not encoder.reads_audio:
        return encoder.read(source)
    rate, held, length = encoder.sample_rate, [], 0
    for chunk in (chunks := workers.until_stopped(read_chunks(source, rate))):
        held.append(chunk)
        if (length := length + len(chunk)) > STREAMED_FROM_SECONDS * rate:
            break
    else:
        samples = np.concatenate(held)
        return None if skip_silence and is_silent([samples], rate) else samples
    if skip_silence and is_silent(workers.until_stopped(read_chunks(source, rate)), rate):
        return None
    return pool_frames(_encode_windows(encoder, chain(held, chunks)))


def _encode_windows(encoder: AudioEncoder, chunks: Iterable[Samples]) -> Iterator[Frames]:
    """`encode_stream`, but a recording that has several cores gives each a window."""
    if encoder.batch_samples:
        return encoder.encode_stream(chunks)
    rate = encoder.sample_rate

    def encode(window: tuple[int, Samples]) -> Frames:
        frames = encoder.encode(window[1])
        return Frames(frames.values, frames.times + window[0] / rate)

    size, spare = round(encoder.window_seconds * rate), round(encoder.spare_seconds * rate)
    return Workers().map(encode, cut_windows(chunks, size, spare))


def pool_frames(windows: Iterator[Frames]) -> Frames:
    """The windows joined, as at most `MOST_FRAMES` means of equally many frames."""
    held, count = [], 0
    for frames in windows:
        held.append(frames)
        if (count := count + len(frames.times)) > MOST_FRAMES:
            break
    else:
        return join_frames(held)
    # Columns: the features, the time, and the number of frames.
    sums, stride, seen = torch.zeros(MOST_FRAMES, held[0].values.shape[1] + 2), 1, 0
    for frames in chain(held, windows):
        times, end = frames.times[:, None], seen + len(frames.times)
        while end > stride * MOST_FRAMES:
            pairs, stride = sums[::2] + sums[1::2], 2 * stride
            sums.zero_()[: len(pairs)] = pairs
        rows = torch.cat([frames.values, times, torch.ones_like(times)], 1)
        sums.index_add_(0, torch.arange(seen, end) // stride, rows)
        seen = end
    sums = sums[sums[:, -1] > 0]
    means = sums / sums[:, -1:]
    return Frames(means[:, :-2], means[:, -2])
