"""What YAMNet and Whisper make of the training sounds and of mixtures of them."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recipes.mixtures import Mixer, Mixture, activity
from recipes.sounds import Sound, kept, read_sounds, training_sounds, waves, yamnet
from simtl.encoders.labels import audioset_classes
from simtl.encoders.whisper import WhisperStatistics
from simtl.hardware import choose_hardware
from simtl.progress import track

MIXTURES = 1000  # in a part
Response = dict[str, Tensor]


def alone(data: Path, sound: Sound) -> Mixture:
    wave = waves(data)[sound.path]
    power = activity(wave)
    return Mixture(wave, [sound], (power / (power + 0.01 * power.max() + 1e-12))[None])


def recordings(data: Path, part: str) -> Iterator[Mixture]:
    """The sounds of "train" or "val" as they are, or the mixtures of "mixed0", "mixed1"..."""
    if part.startswith("mixed"):
        mixer = Mixer(data, training_sounds(data))
        rng = np.random.default_rng(int(part.removeprefix("mixed")))
        return (mixer.mixture(rng) for _ in range(MIXTURES))
    val = [sound for sound in read_sounds(data) if sound.split == "val"]
    return (alone(data, sound) for sound in (training_sounds(data) if part == "train" else val))


@cache
def whisper() -> WhisperStatistics:
    encoder = WhisperStatistics().requires_grad_(False)
    encoder.name, encoder.hardware = "whisper", choose_hardware("cpu")
    encoder.prepare()
    return encoder


def responses(data: Path, part: str) -> list[Response]:
    """For each recording and frame: YAMNet's embedding, Whisper's statistics, and for each
    labelled class the share of the power that its sound has."""

    def respond(mixture: Mixture) -> Response:
        labels = torch.zeros(mixture.shares.shape[1], len(audioset_classes()))
        for sound, shares in zip(mixture.sounds, mixture.shares, strict=True):
            labels[:, list(sound.labels)] += torch.tensor(shares).float()[:, None]
        return {
            "yamnet": yamnet().encode(mixture.wave).values.half(),
            "whisper": whisper().encode(mixture.wave).values.half(),
            "labels": labels.half(),
        }

    return kept(part, lambda: [respond(each) for each in track(recordings(data, part), part)])
