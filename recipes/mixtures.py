"""New recordings from old: changed in speed, tone and room, then overlaid or put in a row."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr
import torch

from recipes.sounds import MUSIC, RATE, SPEECH, Sound, waves
from simtl.audio import Samples

STEP = 7680  # samples from one frame of scores to the next
FRAMES = 16


class Mixture(NamedTuple):
    wave: Samples
    sounds: list[Sound]
    shares: np.ndarray  # (sounds, frames): each one's part of the power


def activity(wave: Samples) -> np.ndarray:
    """(frames,): the power of each."""
    parts = np.array_split(wave, max(1, round(len(wave) / STEP)))
    return np.array([np.square(part).mean() for part in parts])


def varied(wave: Samples, rng: np.random.Generator, octaves: float) -> Samples:
    """Up to `octaves` faster or slower, through another microphone, and often in a room."""
    wave = soxr.resample(wave, RATE, RATE * 2 ** rng.uniform(-octaves, octaves), "LQ")
    size = 1 << (len(wave) + RATE // 2).bit_length()
    response = np.interp(_octaves(size), np.linspace(0, 7, 8), 10 ** (rng.normal(0, 4, 8) / 20))
    spectrum = torch.fft.rfft(torch.tensor(wave), size) * torch.tensor(response).float()
    if rng.random() < 0.35:
        decay = np.exp(-7 * np.arange(RATE // 2) / RATE / rng.uniform(0.15, 0.8))
        echoes = rng.normal(size=len(decay)) * decay
        echoes *= rng.uniform(0.2, 1.2) / np.linalg.norm(echoes)
        echoes[0] = 1
        spectrum *= torch.fft.rfft(torch.tensor(echoes).float(), size)
    return torch.fft.irfft(spectrum)[: len(wave)].numpy()


@cache
def _octaves(size: int) -> np.ndarray:
    return np.log2(np.fft.rfftfreq(size, 1 / RATE).clip(62.5) / 62.5)


class Mixer:
    def __init__(self, data: Path, sounds: Sequence[Sound]) -> None:
        self.waves = waves(data)
        self.sounds = [sound for sound in sounds if np.abs(self.waves[sound.path]).max() > 1e-3]
        # Rare classes, long clips and AudioSet's own are drawn more often.
        counts = np.bincount([label for sound in self.sounds for label in sound.labels])
        odds = [
            (20 + min((counts[label] for label in sound.labels), default=50)) ** -0.5
            * len(self.waves[sound.path]) ** 0.5
            * (2 if sound.from_audioset else 1)
            for sound in self.sounds
        ]
        self.odds = np.array(odds) / sum(odds)
        self.speech = [s for s in self.sounds if SPEECH in s.labels and not s.from_audioset]
        self.music = [sound for sound in self.sounds if MUSIC in sound.labels]

    def draw(self, rng: np.random.Generator) -> Sound:
        return self.sounds[rng.choice(len(self.sounds), p=self.odds)]

    def mixture(self, rng: np.random.Generator, first: Sound | None = None) -> Mixture:
        """One to three sounds, of which one is often a voice."""
        sounds = [first or self.draw(rng)]
        if rng.random() < 0.45:
            others = self.music if MUSIC in sounds[0].labels else self.sounds
            sounds.append(self.draw(rng) if rng.random() < 0.5 else others[rng.choice(len(others))])
        if first is None and rng.random() < 0.4:
            sounds.append(self.speech[rng.choice(len(self.speech))])
        tracks = np.stack([self._track(s, rng, whole=s is sounds[0]) for s in sounds])
        noise = _noise(tracks.shape[1], rng)
        powers = np.stack([activity(track) for track in tracks])
        shares = powers / (powers.sum(0) + noise.var() + 0.01)
        return Mixture(_at_some_level(tracks.sum(0) + noise, rng), sounds, shares)

    def _track(self, sound: Sound, rng: np.random.Generator, whole: bool) -> Samples:
        """Repeated to fill a span of the mixture, with its loudest frame at a power near 1."""
        wave = np.trim_zeros(self.waves[sound.path])
        wave = varied(wave, rng, 0.08 if SPEECH in sound.labels else 0.35)
        wave = np.pad(wave, (0, int(rng.uniform(0, 0.5) * RATE * (len(wave) < 3 * RATE))))
        length = FRAMES * STEP
        span = (
            length if rng.random() < (0.75 if whole else 0.3) else rng.integers(length // 4, length)
        )
        start = 0 if whole else rng.integers(length - span + 1)
        track = np.zeros(length, np.float32)
        track[start : start + span] = np.resize(np.roll(wave, rng.integers(len(wave))), span)
        return track * 10 ** (rng.uniform(-8, 2) / 20) / np.sqrt(activity(track).max() + 1e-10)


def rerecorded(wave: Samples, rng: np.random.Generator, octaves: float) -> Samples:
    """One sound as another recording might have it."""
    wave = varied(wave, rng, octaves)
    wave = wave / np.sqrt(activity(wave).max() + 1e-10) + _noise(len(wave), rng)
    return _at_some_level(wave, rng)


def _noise(length: int, rng: np.random.Generator) -> Samples:
    """From white to brown, 18 to 60 dB below a power of 1."""
    size = 1 << length.bit_length()
    tilt = 2 ** (-_octaves(size) * rng.uniform(0, 1.2))
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=size)) * tilt)[:length]
    return noise * 10 ** (rng.uniform(-60, -18) / 20) / noise.std()


def _at_some_level(wave: Samples, rng: np.random.Generator) -> Samples:
    return (wave * 10 ** (rng.uniform(-36, -12) / 20)).clip(-1, 1).astype(np.float32)


def over(voice: Samples, background: Samples, rng: np.random.Generator) -> Samples:
    """A voice, with another sound up to 22 dB below it."""
    voice = varied(voice, rng, 0.08)
    background = np.resize(np.trim_zeros(background), len(voice))
    voice, background = (wave / (wave.std() + 1e-6) for wave in (voice, background))
    background *= 10 ** (rng.uniform(-22, 0) / 20)
    return _at_some_level(voice + background + _noise(len(voice), rng), rng)
