"""Clips through the encoder and then the model, whole or moment by moment, both stages at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import TypeVar

import numpy as np
import torch

from simtl.audio import Samples
from simtl.audio.clips import stream_clip
from simtl.captioning.results import Noted, tell
from simtl.captioning.timeline import (
    Moment,
    Windowing,
    amplify,
    find_moments,
    is_silent,
    pad_with_noise,
)
from simtl.clip import Clip
from simtl.encoders import AudioEncoder, Frames
from simtl.encoders.frames import cut_windows, join_frames
from simtl.encoders.pipeline import Encoded, Workers, encode_each
from simtl.errors import SimtlError

Item = TypeVar("Item")
Tag = TypeVar("Tag")
Result = TypeVar("Result")
Compute = Callable[[Sequence[Frames]], Iterable[Result]]
Timed = tuple[float, float, Result]
Span = tuple[float, float]
FIRST_BATCH = 32
STREAMED_FROM_SECONDS = 60
MOST_FRAMES = 4096  # beyond these, neighbours are averaged as they come


@dataclass(eq=False)
class Reading:
    """A clip on its way, and what its decoder has had to leave out."""

    clip: Clip
    notes: list[str] = field(default_factory=list)


Event = tuple[Reading, Moment | SimtlError | None]  # None is the clip's end


def infer(
    encoder: AudioEncoder,
    workers: Workers,
    items: Iterable[Item],
    read: Callable[[Item], Samples | Frames | None],
    compute: Compute[Result],
    batch_size: int,
    tag: Callable[[Item], Tag],
) -> Iterator[tuple[Tag, Result | SimtlError | None]]:
    """The whole path: each item is read, encoded, and put through the model in a batch.

    Results come in order, each with its item's `tag`, and are None where `read` gave nothing.
    """

    def finish(batch: list[tuple[Tag, Encoded]]) -> list[tuple[Tag, Result | SimtlError | None]]:
        results = iter(compute([each[0] for _, each in batch if isinstance(each, list) and each]))
        return [
            (its_tag, each if isinstance(each, SimtlError) else next(results) if each else None)
            for its_tag, each in batch
        ]

    encoded = encode_each(encoder, items, read, workers=workers)
    batches = _batches(encoded, tag, batch_size)
    if encoder.hardware.device.type == "cpu":
        return chain.from_iterable(workers.map(finish, batches, fewest=workers.count + 1))
    return chain.from_iterable(map(finish, batches))


def infer_clips(
    encoder: AudioEncoder,
    clips: Iterable[Clip],
    compute: Compute[Result],
    batch_size: int,
    silence: Result | None = None,
) -> Iterator[tuple[Result | SimtlError, list[str]]]:
    """Each clip's result or error, with its notes. A silent clip gets `silence`, if given."""
    workers, rate, skip_silence = Workers(), encoder.sample_rate, silence is not None

    def read(reading: Reading) -> Samples | Frames | None:
        """A short clip's samples, or a long one's frames."""
        clip, notes = reading.clip, reading.notes
        if not encoder.reads_audio and clip.held is None:
            return encoder.read(clip)
        head, length = [], 0
        for chunk in (chunks := workers.until_stopped(stream_clip(clip, rate, notes=notes))):
            head.append(chunk)
            if (length := length + len(chunk)) > STREAMED_FROM_SECONDS * rate:
                break
        else:
            samples = np.concatenate(head)
            return None if skip_silence and is_silent([samples], rate) else samples
        again = stream_clip(clip, rate, notes=(all_notes := list[str]()))
        if skip_silence and is_silent(workers.until_stopped(again), rate):
            notes[:] = all_notes
            return None
        return pool_frames(_encode_windows(encoder, chain(head, chunks)))

    readings = map(Reading, clips)
    for reading, result in infer(
        encoder, workers, readings, read, compute, batch_size, lambda r: r
    ):
        outcome = silence if result is None else result
        assert outcome is not None
        tell(reading.clip, reading.notes)
        yield outcome, reading.notes


def infer_moments(
    encoder: AudioEncoder,
    workers: Workers,
    clips: Iterable[Clip],
    windowing: Windowing,
    compute: Compute[Result],
    batch_size: int,
    shortest: float = 0,
) -> Iterator[Noted[Timed[Result]]]:
    """For each clip, `compute` of each moment, on its file's clock. Batches run across clips.

    Moments under `shortest` seconds are filled out.
    A bad clip raises from its own iterator, so the next ones are unharmed.
    """
    rate = encoder.sample_rate
    length = round(min(shortest, windowing.window) * rate)
    if not encoder.reads_audio:
        raise SimtlError("this model reads precomputed features, not sound: caption whole clips")

    def events() -> Iterator[Event]:
        for reading in map(Reading, clips):
            try:
                chunks = stream_clip(reading.clip, rate, timed=True, notes=reading.notes)
                for moment in find_moments(chunks, rate, windowing, reading.clip.start):
                    yield reading, moment
                yield reading, None  # so that a silent clip has its turn too
            except SimtlError as error:
                yield reading, SimtlError(str(error))  # a traceback would keep samples alive

    def read(event: Event) -> Samples | None:
        if isinstance(moment := event[1], SimtlError):
            raise moment
        return None if moment is None else pad_with_noise(amplify(moment.samples), length)

    def tag(event: Event) -> tuple[Reading, Span]:
        return event[0], event[1][:2] if isinstance(event[1], Moment) else (0, 0)

    results = infer(encoder, workers, events(), read, compute, batch_size, tag)
    for reading, moments in groupby(results, lambda pair: pair[0][0]):
        spans = ((span, result) for (_, span), result in moments)
        yield Noted(_timed(reading, spans), reading.notes)


def _timed(
    reading: Reading, moments: Iterable[tuple[Span, Result | SimtlError | None]]
) -> Iterator[Timed[Result]]:
    for span, result in moments:
        if isinstance(result, SimtlError):
            raise result
        if result is None:
            tell(reading.clip, reading.notes)
            return  # without waiting for the next batch
        yield *span, result


def _batches(
    encoded: Iterable[tuple[Item, Encoded]], tag: Callable[[Item], Tag], largest: int
) -> Iterator[list[tuple[Tag, Encoded]]]:
    """Small at first, and for long recordings, so that a job stopped early has results to keep.

    They do not depend on the number of cores.
    """
    batch, size, done = [], 0, 0
    for item, each in encoded:
        batch.append((tag(item), each))  # an item may hold samples
        seconds = each[0].times[-1] if isinstance(each, list) and each else 0
        size += 1 + int(seconds) // 60  # a minute counts as a clip
        if size >= min(largest, max(FIRST_BATCH, done // 3)):
            yield batch
            batch, size, done = [], 0, done + size
    if batch:
        yield batch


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
