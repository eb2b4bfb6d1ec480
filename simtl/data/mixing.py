"""One scene: sounds placed in time, and a caption that is true of them."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from simtl.audio import Samples
from simtl.data.sounds import FRAMES_PER_SECOND, Sound, SoundSource, audible, power

SECONDS = 10
FRAMES = SECONDS * FRAMES_PER_SECOND
SHORTEST_GAP = 15  # frames between a sound and the one that follows it: 0.3 s
LEVELS_DB = (-26, -20)  # of a sound's audible frames
NOISE_FLOOR_DB = -60
FADE = 64  # samples, so that a cut does not click


class Event(NamedTuple):
    sound: Sound
    start: int  # in frames

    @property
    def seconds(self) -> tuple[float, float]:
        end = self.start + len(self.sound.frames)
        return self.start / FRAMES_PER_SECOND, end / FRAMES_PER_SECOND


class Scene(NamedTuple):
    caption: str
    events: list[Event]  # in the caption's order


def draw_scene(source: SoundSource, rng: Generator) -> Scene:
    """One in five holds a single sound; the rest are sequences and overlaps in equal parts."""
    choice = rng.random()
    if choice < 0.2:
        sound = source.draw(7, rng)
        return Scene(sound.clause, [Event(sound, _anywhere(len(sound.frames), rng))])
    return (_overlap(source, rng) if choice < 0.6 else None) or _sequence(source, rng)


def _anywhere(length: int, rng: Generator) -> int:
    return int(rng.integers(FRAMES - length + 1))


def _sequence(source: SoundSource, rng: Generator) -> Scene:
    first = source.draw(4.5, rng)
    second = source.draw(4.5, rng, unlike=first.label)
    taken = len(first.frames) + SHORTEST_GAP + len(second.frames)
    start, later = sorted(_anywhere(taken, rng) for _ in range(2))
    events = [Event(first, start), Event(second, later + len(first.frames) + SHORTEST_GAP)]
    return Scene(f"{first.noun}, followed by {second.noun}", events)


def _overlap(source: SoundSource, rng: Generator) -> Scene | None:
    """X while Y: X lies within Y, and Y is audible for at least half of the time that X is."""
    for _ in range(5):  # two sparse sounds may not meet wherever they are put
        one = source.draw(4, rng)
        other = source.draw(9.5, rng, unlike=one.label)
        inner, outer = sorted((one, other), key=lambda sound: len(sound.frames))
        active = audible(inner.frames)
        together = np.correlate(audible(outer.frames).astype(int), active.astype(int))
        offsets = np.flatnonzero(together >= max(active.sum() / 2, 0.9 * together.max()))
        if len(offsets):
            start = _anywhere(len(outer.frames), rng)
            events = [Event(inner, start + int(rng.choice(offsets))), Event(outer, start)]
            return Scene(f"{inner.clause} while {outer.clause}", events)
    return None


def render(scene: Scene, rate: int, rng: Generator) -> Samples:
    mix = rng.standard_normal(SECONDS * rate, np.float32) * 10 ** (NOISE_FLOOR_DB / 20)
    for sound, start in scene.events:
        loudness = float(power(sound.frames)[audible(sound.frames)].mean()) ** 0.5
        samples = sound.frames.ravel() - sound.frames.mean()
        samples *= 10 ** (rng.uniform(*LEVELS_DB) / 20) / loudness
        samples[:FADE] *= np.linspace(0, 1, FADE)
        samples[-FADE:] *= np.linspace(1, 0, FADE)
        mix[start * rate // FRAMES_PER_SECOND :][: len(samples)] += samples
    mix /= max(1.0, float(np.abs(mix).max()) / 0.99)
    return mix
