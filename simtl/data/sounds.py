"""Where a scene's sounds come from: a synthesiser, or labelled recordings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from simtl.audio import Samples
from simtl.audio.clips import read_clip
from simtl.data import synthesis
from simtl.errors import SimtlError
from simtl.manifest import Clip
from simtl.progress import note

FRAMES_PER_SECOND = 50
AUDIBLE = 10 ** (-25 / 10)  # of the loudest frame's power; this stays above a scene's noise floor
SILENT = 10 ** (-70 / 10)  # of full scale


@dataclass(frozen=True)
class Sound:
    label: str
    noun: str  # "a bell"
    clause: str  # "a bell rings"
    frames: Samples  # (frames, samples of one): audible at both ends
    source: str = ""


def power(frames: Samples) -> Samples:
    return np.asarray(frames.var(axis=1))  # the variance, as a constant offset is not sound


def audible(frames: Samples) -> NDArray[np.bool_]:
    powers = power(frames)
    return powers > max(AUDIBLE * powers.max(initial=0), SILENT)


def loudest_part(samples: synthesis.Wave, rate: int, seconds: float) -> Samples:
    """At most `seconds` of it, as frames, without the silence around it. Empty if silent."""
    size, most = rate // FRAMES_PER_SECOND, round(seconds * FRAMES_PER_SECOND)
    frames = samples[: len(samples) // size * size].astype(np.float32).reshape(-1, size)
    if len(frames) > most:
        start = int(np.convolve(power(frames), np.ones(most), "valid").argmax())
        frames = frames[start : start + most]
    loud = np.flatnonzero(audible(frames))
    return frames[loud[0] : loud[-1] + 1] if len(loud) else frames[:0]


class SoundSource(Protocol):
    rate: int

    def draw(self, seconds: float, rng: Generator, unlike: str | None = None) -> Sound:
        """A sound of at most `seconds`, whose label is not `unlike`."""


class Synthesiser:
    rate = synthesis.RATE

    def draw(self, seconds: float, rng: Generator, unlike: str | None = None) -> Sound:
        labels = [label for label in synthesis.KINDS if label != unlike]
        label = labels[rng.integers(len(labels))]
        wave = synthesis.synthesise(label, seconds * rng.uniform(0.7, 1), rng)
        frames = loudest_part(wave / np.abs(wave).max(), self.rate, seconds)
        noun, verb, _ = synthesis.KINDS[label]
        return Sound(label, noun, f"{noun} {verb}", frames)


class Recordings:
    """One split's clips. Labels are drawn evenly, and files are read only when drawn."""

    rate = 32_000  # the highest that a built-in encoder hears

    def __init__(self, clips: Sequence[Clip], split: str) -> None:
        self.split = split
        self.clips: dict[str, list[Clip]] = defaultdict(list)  # by the words of their label
        for clip in clips:
            if clip.split == split:
                self.clips[_words(clip.labels[0])].append(clip)
        self._require_two_labels()

    def draw(self, seconds: float, rng: Generator, unlike: str | None = None) -> Sound:
        while True:
            self._require_two_labels()
            labels = sorted(label for label in self.clips if label != unlike)
            label = labels[rng.integers(len(labels))]
            clip = self.clips[label][rng.integers(len(self.clips[label]))]
            try:
                frames = loudest_part(read_clip(clip, self.rate), self.rate, seconds)
                if len(frames):
                    return Sound(label, label, label, frames, clip.name)
                note(f"left out: {clip.key} is silent")
            except SimtlError as error:
                note(f"left out: {error}")
            self.clips[label].remove(clip)
            if not self.clips[label]:
                del self.clips[label]

    def _require_two_labels(self) -> None:
        if len(self.clips) < 2:
            raise SimtlError(
                f"{self.split} scenes need audible clips of two labels, and that split has "
                f"{len(self.clips)}: add clips to it, or ask for no {self.split} scenes"
            )


def _words(label: str) -> str:
    return " ".join(label.replace("_", " ").lower().split())
