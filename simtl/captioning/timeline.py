"""Recordings of any length through a model, window by window."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

from simtl.captioning.pipeline import Input, Source, process, read_chunks
from simtl.captioning.results import Cue
from simtl.captioning.windows import Window, Windowing, amplify, find_windows, pad_with_noise
from simtl.captioning.workers import Workers
from simtl.encoders import AudioEncoder, Frames
from simtl.errors import SimtlError

Result = TypeVar("Result")
Timed = tuple[float, float, Result]
# A recording's number, with a window, with what is wrong, or with None for its end.
Event = tuple[int, Window | SimtlError | None]
Tag = tuple[int, tuple[float, float] | SimtlError | None]


def process_windows(
    encoder: AudioEncoder,
    workers: Workers,
    sources: Iterable[Source],
    windowing: Windowing,
    compute: Callable[[Sequence[Frames]], Iterable[Result]],
    batch_size: int,
    shortest: float = 0,
) -> Iterator[Iterator[Timed[Result]]]:
    """For each recording, `compute` of each window. Batches run across recordings.

    Windows under `shortest` seconds are filled out.
    A bad recording raises from its own iterator, so the next ones are unharmed.
    """
    rate = encoder.sample_rate
    length = round(min(shortest, windowing.window) * rate)
    if not encoder.reads_audio:
        raise SimtlError("this model reads precomputed features, not sound: caption whole clips")

    def events() -> Iterator[Event]:
        for number, source in enumerate(sources):
            try:
                for window in find_windows(read_chunks(source, rate, timed=True), rate, windowing):
                    yield number, window
                yield number, None  # so that a silent recording has its turn too
            except SimtlError as error:
                yield number, SimtlError(str(error))  # a traceback would keep samples alive

    def read(event: Event) -> tuple[Tag, Input]:
        number, window = event
        if not isinstance(window, Window):
            return (number, window), None
        return (number, (window.start, window.end)), pad_with_noise(amplify(window.samples), length)

    def unpack(own: Iterable[tuple[Tag, Result | None]]) -> Iterator[Timed[Result]]:
        for (_, span), result in own:
            if isinstance(span, SimtlError):
                raise span
            if span is None or result is None:
                return  # without waiting for the next batch
            yield *span, result

    results = process(encoder, workers, events(), read, compute, batch_size)
    for _, own in groupby(results, lambda pair: pair[0][0]):
        yield unpack(own)


def merge(cues: Iterable[Cue]) -> Iterator[Cue]:
    """Join cues that touch and say the same. The surest of them gives the score."""
    held = None
    try:
        for cue in cues:
            if held and held.end == cue.start and held.text == cue.text:
                surest = max(held.caption, cue.caption, key=lambda caption: caption.score)
                held = Cue(held.start, cue.end, surest)
                continue
            if held:
                yield held
            held = cue
    except SimtlError:
        yield from [held] if held else []  # what came before the damage still stands
        raise
    if held:
        yield held
