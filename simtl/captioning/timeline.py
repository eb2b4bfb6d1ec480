"""Cutting a stream of samples into the moments that are worth a caption, and joining their cues."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from simtl.audio import Samples
from simtl.captioning.activity import (
    LOUD_DB,
    TICKS_A_SECOND,
    Activity,
    Tick,
    decibels,
    detect_activity,
)
from simtl.captioning.results import Cue
from simtl.errors import SimtlError
from simtl.settings import Checked, setting

FAINTEST_DB = -40.0  # of full scale
FILL_DB, FILL_BELOW_DB = -60.0, 20.0  # the noise around a short sound: at most, and under it
SPARE_SECONDS = 0.2  # a ten-second clip with a codec's padding is still one window


@dataclass
class Windowing(Checked):
    window: float = setting(10.0, "Seconds that one caption describes, at most.", 2, 60)
    pause: float = setting(1.0, "Seconds of quiet that end a sound.", 0.1, 60)
    quiet_db: float | None = setting(None, "If set, a steady level below it is silence.", -120, 0)


class Moment(NamedTuple):
    start: float
    end: float
    samples: Samples


def find_moments(
    chunks: Iterable[Samples], rate: int, windowing: Windowing, start: float = 0
) -> Iterator[Moment]:
    """Each sound between pauses, a long one in parts. Holds some 30 s of audio at a time."""
    labelled = detect_activity(chunks, rate, windowing.pause, windowing.quiet_db)
    for activity, run in groupby(labelled, itemgetter(1)):
        if activity is not Activity.NONE:
            yield from _split((tick for tick, _ in run), rate, windowing.window, start)


def is_silent(chunks: Iterable[Samples], rate: int) -> bool:
    """Whether a timeline would be empty. It reads no further than the first sound."""
    first = next(chunks := iter(chunks))
    if len(first) and decibels(float(first.var())) > LOUD_DB:
        return False
    labelled = detect_activity(chain([first], chunks), rate, Windowing().pause, None)
    return all(activity is Activity.NONE for _, activity in labelled)


def _split(ticks: Iterable[Tick], rate: int, window: float, start: float) -> Iterator[Moment]:
    most, spare = round(window * TICKS_A_SECOND), round(SPARE_SECONDS * TICKS_A_SECOND)
    sound: list[Tick] = []

    def cut(earliest: int, latest: int) -> Moment:
        """The front of the sound, up to its softest place between two lengths."""
        length = min(range(latest, earliest - 1, -1), key=lambda at: sound[at - 1].level)
        front, sound[:] = sound[:length], sound[length:]
        samples = np.concatenate([tick.samples for tick in front])
        first, last = front[0].first, front[0].first + len(samples)
        return Moment(round(start + first / rate, 3), round(start + last / rate, 3), samples)

    for tick in ticks:
        sound.append(tick)
        if len(sound) > most * 3 // 2:
            yield cut(most * 9 // 10, most)
    if len(sound) > most + spare:  # two halves, rather than a window and a scrap
        yield cut(len(sound) * 9 // 20, len(sound) * 11 // 20)
    yield cut(len(sound), len(sound))


def amplify(samples: Samples) -> Samples:
    """A faint moment at a level that encoders know: they take it for silence otherwise."""
    power, peak = float(samples.var()), float(np.abs(samples).max())
    gain = min(10 ** ((FAINTEST_DB - decibels(power)) / 20), 1 / (peak or 1))
    return samples * np.float32(gain) if gain > 1 else samples


def pad_with_noise(samples: Samples, length: int) -> Samples:
    """A short sound in the middle of faint noise, so that it is not stretched to a clip's length.

    A model that learned from ten-second clips takes a stretched sound for two in a row.
    """
    if len(samples) >= length:
        return samples
    level = min(FILL_DB, decibels(float(samples.var())) - FILL_BELOW_DB)
    filled = np.random.default_rng(0).standard_normal(length, np.float32) * 10 ** (level / 20)
    filled[(length - len(samples)) // 2 :][: len(samples)] = samples
    return filled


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
