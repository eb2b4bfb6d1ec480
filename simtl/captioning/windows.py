"""Cutting a stream of samples into the stretches that are worth a caption."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from statistics import median
from typing import NamedTuple

import numpy as np

from simtl.audio import Samples
from simtl.settings import Checked, setting

TICKS_A_SECOND = 20  # levels are measured, and cuts made, this often
DEAD_DB = -75.0  # digital silence and dither, which say nothing about the background
STANDS_OUT_DB = 12.0  # how far a faint sound must rise above its background
BACKGROUND_SECONDS = 10  # to either side
FILL_DB, FILL_BELOW_DB = -60.0, 20.0  # the noise around a short sound: at most, and under it
SPARE_SECONDS = 0.2  # a ten-second clip with a codec's padding is still one window


@dataclass
class Windowing(Checked):
    window: float = setting(10.0, "Seconds that one caption describes, at most.", 2, 60)
    pause: float = setting(1.0, "Seconds of quiet that end a sound.", 0.1, 60)
    quiet_db: float = setting(-45.0, "A steady level below this is silence.", -120, 0)


class Window(NamedTuple):
    start: float
    end: float
    samples: Samples


class Tick(NamedTuple):
    first: int  # its first sample's place in the recording
    samples: Samples
    level: float  # dB of full scale


def find_windows(chunks: Iterable[Samples], rate: int, windowing: Windowing) -> Iterator[Window]:
    """Each sound between pauses, a long one in parts. Holds some 25 s of audio at a time."""
    most, pause, spare = (
        round(seconds * TICKS_A_SECOND)
        for seconds in (windowing.window, windowing.pause, SPARE_SECONDS)
    )
    sound: list[Tick] = []
    quiet: list[Tick] = []  # since the sound was last heard

    def cut(earliest: int, latest: int) -> Window:
        """The front of the sound, up to its softest place between two lengths."""
        length = min(range(latest, earliest - 1, -1), key=lambda at: sound[at - 1].level)
        ticks, sound[:] = sound[:length], sound[length:]
        samples = np.concatenate([tick.samples for tick in ticks])
        first, last = ticks[0].first, ticks[0].first + len(samples)
        return Window(round(first / rate, 3), round(last / rate, 3), samples)

    def finish() -> Iterator[Window]:
        if len(sound) > most + spare:  # two halves, rather than a window and a scrap
            yield cut(len(sound) * 9 // 20, len(sound) * 11 // 20)
        if sound:
            yield cut(len(sound), len(sound))

    for tick, audible in _judge(_ticks(chunks, rate), windowing.quiet_db):
        if audible:
            sound += [*quiet, tick]
            quiet.clear()
            while len(sound) > most * 3 // 2:
                yield cut(most * 9 // 10, most)
        elif sound:
            quiet.append(tick)
            if len(quiet) >= pause:
                yield from finish()
                quiet.clear()
    yield from finish()


def fill_out(samples: Samples, length: int) -> Samples:
    """A short sound in the middle of faint noise, so that it is not stretched to a clip's length.

    A model that learned from ten-second clips takes a stretched sound for two in a row.
    """
    if len(samples) >= length:
        return samples
    level = min(FILL_DB, _decibels(float(samples.var())) - FILL_BELOW_DB)
    filled = np.random.default_rng(0).standard_normal(length, np.float32) * 10 ** (level / 20)
    filled[(length - len(samples)) // 2 :][: len(samples)] = samples
    return filled


def _ticks(chunks: Iterable[Samples], rate: int) -> Iterator[Tick]:
    size, first, rest = rate // TICKS_A_SECOND, 0, np.empty(0, np.float32)
    for chunk in chunks:
        rest = np.concatenate([rest, chunk])
        count = max(0, len(rest) // size - 1)  # one is kept back, to take in the last few samples
        rows, rest = rest[: count * size].reshape(count, size), rest[count * size :]
        # The variance, as a constant offset is not sound.
        for samples, power in zip(rows, rows.var(1).tolist(), strict=True):
            yield Tick(first, samples, _decibels(power))
            first += size
    if len(rest):
        yield Tick(first, rest, _decibels(float(rest.var())))


def _decibels(power: float) -> float:
    return 10 * math.log10(power + 1e-20)


def _judge(ticks: Iterable[Tick], quiet_db: float) -> Iterator[tuple[Tick, bool]]:
    """A tick is audible if it is loud, or if it stands out, as sounds in a faint recording do."""
    reach = BACKGROUND_SECONDS * TICKS_A_SECOND
    around: deque[Tick | None] = deque(repeat(None, 2 * reach), 2 * reach + 1)
    for latest in chain(ticks, repeat(None, reach)):
        around.append(latest)
        if (tick := around[reach]) is None:
            continue
        audible = tick.level > quiet_db
        if not audible and tick.level > DEAD_DB + STANDS_OUT_DB:
            background = median(near.level for near in around if near and near.level > DEAD_DB)
            audible = tick.level > background + STANDS_OUT_DB
        yield tick, audible
