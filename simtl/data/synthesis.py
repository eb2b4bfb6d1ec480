"""Ten kinds of synthetic sound. Each call draws its own pitch and pace."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

RATE = 16_000
Wave = NDArray[np.floating]


class Kind(NamedTuple):
    noun: str
    verb: str
    make: Callable[[Wave, Generator], Wave]  # from each sample's time in seconds


def _sine(cycles: Wave) -> Wave:
    # Single precision is several times faster, and exact enough once whole cycles are dropped.
    phase: Wave = (cycles - np.floor(cycles)) * (2 * np.pi)
    return np.sin(phase, dtype=np.float32)


def _cycles(hertz: Wave) -> Wave:
    return np.cumsum(hertz, dtype=np.float64) / RATE


def _since_beat(time: Wave, period: float) -> Wave:
    return np.asarray(time - period * np.floor(time / period))  # much faster than %


def _decay(age: Wave, seconds: float) -> Wave:
    exponent: Wave = np.maximum(age / -seconds, -30)  # denormal numbers are slow
    return np.exp(exponent.astype(np.float32))


def _noise(length: int, centre: float, octaves: float, rng: Generator) -> Wave:
    """A band of noise. Two seconds are made, which an inverse FFT lets loop with no seam."""
    hertz = np.fft.rfftfreq(1 << 15, 1 / RATE).astype(np.float32) + 1
    band = np.exp(-np.minimum((np.log2(hertz / centre) / octaves) ** 2, 30))
    spectrum = band * rng.standard_normal(2 * len(band), "f").view(np.complex64)
    return np.resize(np.fft.irfft(spectrum), length)


def _wander(time: Wave, seconds: float, rng: Generator) -> Wave:
    """A new value from -1 to 1 every `seconds`. Without it, two draws could be near copies."""
    knots = np.arange(0, time[-1] + 2 * seconds, seconds)
    return np.interp(time, knots, rng.uniform(-1, 1, len(knots)))


def _bell(time: Wave, rng: Generator) -> Wave:
    pitch, age = rng.uniform(450, 750), _since_beat(time, rng.uniform(0.9, 1.3))
    partials = [_sine(pitch * ratio * age) / ratio**0.5 for ratio in (1, 2.0, 2.76, 5.4)]
    return reduce(add, partials) * _decay(age, 0.4)


def _siren(time: Wave, rng: Generator) -> Wave:
    sweep = _sine(rng.uniform(0.6, 1.2) * time) + 0.4 * _wander(time, 0.06, rng)
    cycles = _cycles(rng.uniform(800, 1100) * (1 + 0.3 * sweep))
    return _sine(cycles) + 0.3 * _sine(2 * cycles)


def _alarm(time: Wave, rng: Generator) -> Wave:
    gate = np.clip(8 * _sine(rng.uniform(2.5, 4) * time), 0, 1)
    return _sine(rng.uniform(1900, 2500) * time) * gate


def _bird(time: Wave, rng: Generator) -> Wave:
    age, length = _since_beat(time, rng.uniform(0.16, 0.26)), rng.uniform(0.07, 0.1)
    hertz = rng.uniform(3200, 4000) + 2200 * np.minimum(age / length, 1)
    return _sine(_cycles(hertz)) * _sine(np.minimum(age / length, 1) / 2)


def _drum(time: Wave, rng: Generator) -> Wave:
    age = _since_beat(time, rng.uniform(0.35, 0.55))
    skin = _sine(rng.uniform(90, 140) * age + 4 * (1 - _decay(age, 0.03))) * _decay(age, 0.09)
    return skin + 0.3 * rng.standard_normal(len(time), "f") * _decay(age, 0.01)


def _clock(time: Wave, rng: Generator) -> Wave:
    age = _since_beat(time, rng.uniform(0.22, 0.34))
    return _noise(len(time), rng.uniform(2000, 3200), 1, rng) * _decay(age, 0.008)


def _engine(time: Wave, rng: Generator) -> Wave:
    firing = _decay(_since_beat(time, 1 / rng.uniform(22, 38)), 0.012)
    return _noise(len(time), rng.uniform(130, 200), 1.1, rng) * firing


def _steam(time: Wave, rng: Generator) -> Wave:
    return _noise(len(time), rng.uniform(5500, 7000), 0.45, rng)


def _wind(time: Wave, rng: Generator) -> Wave:
    gusts = 1 + 0.5 * _sine(rng.uniform(0.3, 0.7) * time)
    return _noise(len(time), rng.uniform(500, 800), 0.7, rng) * gusts


def _fly(time: Wave, rng: Generator) -> Wave:
    cycles = _cycles(rng.uniform(190, 260) * (1 + 0.03 * _wander(time, 0.5, rng)))
    partials = (_sine(n * cycles) / n * (1 + 0.7 * _wander(time, 0.05, rng)) for n in range(1, 9))
    return reduce(add, partials)


KINDS = {
    "alarm": Kind("an alarm", "beeps", _alarm),
    "bell": Kind("a bell", "rings", _bell),
    "bird": Kind("a bird", "chirps", _bird),
    "clock": Kind("a clock", "ticks", _clock),
    "drum": Kind("a drum", "beats", _drum),
    "engine": Kind("an engine", "rumbles", _engine),
    "fly": Kind("a fly", "buzzes", _fly),
    "siren": Kind("a siren", "wails", _siren),
    "steam": Kind("steam", "hisses", _steam),
    "wind": Kind("wind", "blows", _wind),
}


def synthesise(label: str, seconds: float, rng: Generator) -> Wave:
    return KINDS[label].make(np.arange(round(seconds * RATE)) / RATE, rng)
