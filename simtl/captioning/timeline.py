"""Recordings of any length through a model, window by window."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar

from simtl.audio import Samples, stream_audio
from simtl.captioning.results import Cue
from simtl.captioning.windows import Windowing, amplify, fill_out, find_windows
from simtl.encoders import AudioEncoder, Frames
from simtl.errors import SimtlError

Result = TypeVar("Result")
Source = Path | Samples | SimtlError  # samples are mono, at the encoder's rate
Timed = tuple[float, float, Result]
CHUNK = 1 << 16  # samples


def analyse(
    encoder: AudioEncoder,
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

    def heard() -> Iterator[tuple[int, Timed[Frames] | SimtlError | None]]:
        for number, source in enumerate(sources):
            try:
                for start, end, samples in find_windows(_chunks(source, rate), rate, windowing):
                    yield number, (start, end, encoder.hear(fill_out(amplify(samples), length)))
                yield number, None  # the end, so that a silent recording has its turn too
            except SimtlError as error:
                yield number, SimtlError(str(error))  # a traceback would keep samples alive

    def computed() -> Iterator[tuple[int, Timed[Result] | SimtlError | None]]:
        waiting = heard()
        while batch := list(islice(waiting, batch_size)):
            results = iter(compute([item[2] for _, item in batch if isinstance(item, tuple)]))
            for number, item in batch:
                yield number, (*item[:2], next(results)) if isinstance(item, tuple) else item

    def unpack(items: Iterable[Timed[Result] | SimtlError | None]) -> Iterator[Timed[Result]]:
        for item in items:
            if isinstance(item, SimtlError):
                raise item
            if item is None:
                return  # without waiting for the next batch
            yield item

    for _, own in groupby(computed(), lambda pair: pair[0]):
        yield unpack(item for _, item in own)


def _chunks(source: Source, rate: int) -> Iterable[Samples]:
    if isinstance(source, SimtlError):
        raise source
    if isinstance(source, Path):
        return stream_audio(source, rate, timed=True)
    return (source[start : start + CHUNK] for start in range(0, len(source), CHUNK))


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
