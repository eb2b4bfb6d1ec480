"""YAMNet's real responses, from which simulated ones are made."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recipes.mixtures import activity, rerecorded
from recipes.sounds import (
    FEMALE,
    MALE,
    MUSIC,
    SILENCE,
    SPEECH,
    embeddings,
    kept,
    training_sounds,
    waves,
    yamnet,
)
from simtl.encoders import resample_steps
from simtl.progress import track

VARIED = 2  # changed copies of each sound
WINDOW = 6  # frames
CANDIDATES = 48  # windows for each event


class Bank:
    """A take is the frames of one version of one sound. A window is a few of its loud frames."""

    def __init__(self, data: Path) -> None:
        self.sounds = training_sounds(data)
        takes = [(embeddings(data)[s.path], activity(waves(data)[s.path])) for s in self.sounds]
        for seed in range(VARIED):
            takes += kept(f"varied{seed}", lambda seed=seed: self._varied(data, seed))
        self.frames = torch.cat([yamnet().classify(take.float()) for take, _ in takes]).numpy()
        self.frames[:, [MALE, FEMALE]] = 0  # these two are simulated on their own
        ends = np.cumsum([len(take) for take, _ in takes])
        self.takes = np.split(np.arange(ends[-1]), ends[:-1])

        self.loud, windows, labels, quiet = [], [], [], []
        for number, (take, (_, power)) in enumerate(zip(self.takes, takes, strict=True)):
            power = resample_steps(torch.as_tensor(power)[:, None], len(take))[:, 0].numpy()
            loud = power >= 0.02 * power.max()
            self.loud.append(take[loud])
            quiet += take[power < 0.002 * power.max()].tolist()
            for part in np.array_split(take[loud], max(1, round(loud.sum() / WINDOW))):
                windows.append(np.resize(part, WINDOW))
                labels.append(self.sounds[number % len(self.sounds)].labels)
        self.windows, self.labels = np.array(windows), labels
        self.means = torch.stack([torch.tensor(self.frames[w].mean(0)) for w in self.windows])
        # What is heard between sounds: frames in which YAMNet is sure of nothing but silence.
        others = np.delete(self.frames[quiet], SILENCE, axis=1)
        self.pauses = np.array(quiet)[others.max(1) < 0.25]
        # How high each class's score goes when YAMNet hears it well.
        self.reach = self.means.topk(10, 0).values.mean(0).clamp(0.3, 0.9).numpy()

    def _varied(self, data: Path, seed: int) -> list[tuple[Tensor, Tensor]]:
        rng, takes = np.random.default_rng(seed), []
        for sound in track(self.sounds, "Varying sounds"):
            wave = rerecorded(waves(data)[sound.path], rng, 0.08 if SPEECH in sound.labels else 0.4)
            takes.append((yamnet().encode(wave).values.half(), torch.tensor(activity(wave))))
        return takes

    def takes_of(self, sound: int) -> tuple[int, ...]:
        """The recording itself counts twice."""
        return sound, *range(sound, len(self.takes), len(self.sounds))

    def nearest(self, targets: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Class likelihoods (events, 527) -> the likest windows and how like, (events, CANDIDATES).

        A window is also like its sound's true labels, so YAMNet's real misses are among them.
        """
        truth = torch.zeros_like(self.means)
        for row, labels in zip(truth, self.labels, strict=True):
            row[list(labels)] = 0.15
        rarity = (self.means.mean(0) + 2e-3).log().neg().sqrt()
        keys = F.normalize((self.means + truth).pow(0.7) * rarity)
        queries = F.normalize(targets * rarity)
        # Speech or music that the event does not have would teach the captioner to ignore them.
        keys = torch.cat([keys, -0.6 * self.means[:, [SPEECH, MUSIC]]], 1)
        queries = torch.cat([queries, (targets[:, [SPEECH, MUSIC]] < 0.3).float()], 1)
        keys = keys.T.bfloat16()
        found = [(part @ keys).topk(CANDIDATES) for part in queries.bfloat16().split(512)]
        likeness, windows = map(torch.cat, zip(*found, strict=True))
        return windows.numpy(), likeness.float().numpy()
