"""Which moments of a recording hold sound: the foreground, a faint background, or none."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from statistics import median
from typing import NamedTuple

import numpy as np

from simtl.audio import Samples

TICKS_A_SECOND = 20  # levels are measured, and cuts made, this often
LOUD_DB = -45.0  # of full scale: anything above it is in the foreground
SILENT_DB = -90.0  # digital silence and 16-bit dither
FLOOR_DB = -75.0  # a level below it says nothing about the background
STANDS_OUT_DB = 12.0  # how far a faint sound must rise above the background
NEIGHBOURS = 10 * TICKS_A_SECOND  # to either side, whose median level is the background's
SPECTRUM_TICKS = 2 * TICKS_A_SECOND  # faint ticks are told from hiss this many at a time
ALIKE_DB = 5.0  # ticks of steady noise stay this close to their median
ECHO_TICKS = 3 * TICKS_A_SECOND  # beside a loud sound, a shorter background gets no window
LULL_DB = 8.0  # but it joins that sound if it is this close to loud
BAND_HERTZ = np.geomspace(100, 6124, 15)
TELEPHONE_BANDS = 12  # up to 3.4 kHz, which every sample rate and codec keeps


class Activity(Enum):
    NONE, BACKGROUND, FOREGROUND = range(3)


class Tick(NamedTuple):
    first: int  # its first sample's place in the recording
    samples: Samples
    level: float  # dB of full scale


Labelled = Iterator[tuple[Tick, Activity]]


def detect_activity(
    chunks: Iterable[Samples], rate: int, pause: float, quiet_db: float | None
) -> Labelled:
    """Each tick's activity. Given a `quiet_db`, what stays steadily below it has none."""
    labelled = _foreground(_ticks(chunks, rate), LOUD_DB if quiet_db is None else quiet_db)
    if quiet_db is None:
        labelled = _merge_short_background(_background(labelled, rate))
    return _fill_gaps(labelled, round(pause * TICKS_A_SECOND))


def decibels(power: float) -> float:
    return 10 * math.log10(power + 1e-20)


def _ticks(chunks: Iterable[Samples], rate: int) -> Iterator[Tick]:
    size, first, rest = rate // TICKS_A_SECOND, 0, np.empty(0, np.float32)
    for chunk in chunks:
        rest = np.concatenate([rest, chunk])
        count = max(0, len(rest) // size - 1)  # one is kept back, to take in the last few samples
        rows, rest = rest[: count * size].reshape(count, size), rest[count * size :]
        # The variance, as a constant offset is not sound.
        for samples, power in zip(rows, rows.var(1).tolist(), strict=True):
            yield Tick(first, samples, decibels(power))
            first += size
    if len(rest):
        yield Tick(first, rest, decibels(float(rest.var())))


def _foreground(ticks: Iterable[Tick], loud_db: float) -> Labelled:
    """What is loud, or stands out as sounds in a faint recording do."""
    around: deque[Tick | None] = deque(repeat(None, 2 * NEIGHBOURS), 2 * NEIGHBOURS + 1)
    background, measured = 0.0, -math.inf
    for number, latest in enumerate(chain(ticks, repeat(None, NEIGHBOURS))):
        around.append(latest)
        if (tick := around[NEIGHBOURS]) is None:
            continue
        loud = tick.level > loud_db
        if not loud and tick.level > FLOOR_DB + STANDS_OUT_DB:
            if number - measured >= TICKS_A_SECOND:
                # The louder side's, so that a background which steps up does not stand out.
                sides = islice(around, NEIGHBOURS + 1), islice(around, NEIGHBOURS, None)
                background, measured = max(map(_median_level, sides)), number
            loud = tick.level > background + STANDS_OUT_DB
        yield tick, Activity.FOREGROUND if loud else Activity.NONE


def _median_level(ticks: Iterable[Tick | None]) -> float:
    return median(tick.level for tick in ticks if tick and tick.level > FLOOR_DB)


def _background(labelled: Labelled, rate: int) -> Labelled:
    """Between the foreground's sounds, whatever is more than hiss, however faint."""

    def is_faint(pair: tuple[Tick, Activity]) -> bool:
        return pair[1] is Activity.NONE and pair[0].level > SILENT_DB

    hiss = math.inf  # the level of the latest
    for faint, run in groupby(labelled, is_faint):
        if not faint:
            yield from run
            continue
        while ticks := [tick for tick, _ in islice(run, SPECTRUM_TICKS)]:
            levels = [tick.level for tick in ticks]
            if _is_hiss(_typical(ticks), rate):
                hiss = median(levels) if len(ticks) >= TICKS_A_SECOND else hiss
                yield from zip(ticks, repeat(Activity.NONE))
                continue
            rises = max(levels) > hiss + STANDS_OUT_DB  # then the level shows where it starts
            for tick in ticks:
                only_hiss = rises and abs(tick.level - hiss) < ALIKE_DB / 2
                yield tick, Activity.NONE if only_hiss else Activity.BACKGROUND


def _typical(ticks: list[Tick]) -> list[Samples]:
    """Those near the median level, if most are: hiss beside a sound is still hiss."""
    level = median(tick.level for tick in ticks)
    alike = [tick for tick in ticks if abs(tick.level - level) < ALIKE_DB]
    return [tick.samples for tick in (alike if 2 * len(alike) > len(ticks) else ticks)]


def _is_hiss(rows: list[Samples], rate: int) -> bool:
    """Steady noise whose spectrum is a straight line, as white, pink and brown noise are.

    Water, wind, rain and engines bend that line or flutter, at any level.
    """
    size = rate // TICKS_A_SECOND
    waves = np.stack([np.resize(row, size) if len(row) != size else row for row in rows])
    power = np.abs(np.fft.rfft((waves - waves.mean(1, keepdims=True)) * np.hanning(size))) ** 2
    edges = np.round(BAND_HERTZ[rate / 2 > BAND_HERTZ] / TICKS_A_SECOND).astype(int)
    bins = np.diff(edges)
    levels = 10 * np.log10(np.add.reduceat(power[:, : edges[-1]], edges[:-1], 1) / bins + 1e-20)
    spectrum, bands, low = np.median(levels, 0), np.arange(len(bins)), slice(TELEPHONE_BANDS)
    off_line = spectrum - np.polyval(np.polyfit(bands[low], spectrum[low], 1), bands)
    # From tick to tick, a band of Gaussian noise moves by 6.8 dB over the root of its bins.
    moves = np.minimum(np.abs(np.diff(levels, axis=0)) * np.sqrt(bins) / 6.8, 4)[:, low]
    flutter = moves.mean() - 1 if len(moves) else 0
    chance = len(rows) ** -0.5  # both limits are some five deviations above what noise gives
    straight = off_line[low].std() < 6.5 * chance and off_line.max() < 30 * chance
    return bool(straight and flutter < 1.3 * chance)


def _merge_short_background(labelled: Labelled) -> Labelled:
    """A short background beside a loud sound is a lull in it if it is nearly loud, or an echo."""
    for activity, run, before, after in _runs(labelled, ECHO_TICKS):
        if activity is Activity.BACKGROUND and Activity.FOREGROUND in (before, after):
            run = list(run)
            lull = median(tick.level for tick in run) > LOUD_DB - LULL_DB
            activity = Activity.FOREGROUND if lull else Activity.NONE
        yield from zip(run, repeat(activity))


def _fill_gaps(labelled: Labelled, pause: int) -> Labelled:
    """A gap shorter than `pause` ticks belongs to the sound around it."""
    for activity, run, before, after in _runs(labelled, pause):
        inside = activity is Activity.NONE and before is after
        yield from zip(run, repeat(before if inside and before else activity))


def _runs(
    labelled: Labelled, short: int
) -> Iterator[tuple[Activity, Iterable[Tick], Activity | None, Activity | None]]:
    """Runs of one activity. One of fewer than `short` ticks also has its neighbours' activities."""
    held, before = None, None
    for activity, run in groupby(labelled, itemgetter(1)):
        if held:
            yield *held, activity
        ticks = (tick for tick, _ in run)
        head = list(islice(ticks, short))
        held = (activity, head, before) if len(head) < short else None
        if not held:
            yield activity, chain(head, ticks), None, None
        before = activity
    if held:
        yield *held, None
