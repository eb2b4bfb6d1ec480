"""The linear layer that tells men from women for YAMNet, which has no such classes."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from recipes.heads import VOICES, fold
from recipes.mixtures import over
from recipes.sounds import SPEECH, Sound, embeddings, training_sounds, waves, yamnet
from simtl.audio.mel import SpecAugment
from simtl.encoders import AudioEncoder, load_audio_encoder
from simtl.encoders.tags import amplify_quiet
from simtl.encoders.yamnet import MIDDLE_WIDTH
from simtl.progress import track

BACKGROUNDS = 5  # for each speaker
EXCERPT = 54_000  # samples
DECAY = 0.01


def train_voices(data: Path) -> nn.Linear:
    """From speech over other sounds. Where the speaker is not labelled, whisper-tags says who."""
    sounds, rng = training_sounds(data), np.random.default_rng(0)
    teacher = load_audio_encoder("whisper-tags", yamnet().hardware)
    speech = {s: yamnet().classify(embeddings(data)[s.path].float())[:, SPEECH] for s in sounds}
    others = [s for s in sounds if speech[s].max() < 0.2 and waves(data)[s.path].std() > 1e-3]
    features, targets = [], []
    for sound in track([s for s in sounds if speech[s].sum() > 1.5], "Listening to voices"):
        wave = waves(data)[sound.path]
        if (speaker := _speaker(sound, wave, teacher)) is None:
            continue
        versions = [wave]
        for _ in range(BACKGROUNDS):
            excerpt = wave[rng.integers(max(1, len(wave) - EXCERPT)) :][:EXCERPT]
            versions.append(over(excerpt, waves(data)[others[rng.integers(len(others))].path], rng))
        for version in versions:
            padded = yamnet().pad(torch.tensor(version))[None]
            [last], [middle] = yamnet().features(amplify_quiet(padded), SpecAugment())
            scores = yamnet().classify(last)[:, SPEECH]
            features.append(middle[scores > 0.3])
            targets.append(scores[scores > 0.3, None] * speaker)
    return _regression(torch.cat(features), torch.cat(targets))


def _speaker(sound: Sound, wave: np.ndarray, teacher: AudioEncoder) -> Tensor | None:
    """How likely it is a man, a woman or a child. None unless one is clearly likeliest."""
    labelled = torch.tensor([voice in sound.labels for voice in VOICES]).float()
    if labelled.any():
        return labelled if labelled.sum() == 1 else None
    if SPEECH not in sound.labels and sound.labels:
        return None
    speech, man, woman = teacher.encode(wave).values[:, :3].sum(0)
    chances = torch.stack([man, woman, speech - man - woman]) / speech
    return (chances == chances.max()).float() if chances.max() > 0.75 else None


def _regression(features: Tensor, targets: Tensor) -> nn.Linear:
    spread, centre = torch.std_mean(features, 0)
    spread += 0.3 * spread.mean()
    features = (features - centre) / spread
    targets[:, :2] *= targets[:, :2].sum() / 2 / targets[:, :2].sum(0)  # neither sex is the default
    layer = nn.Linear(MIDDLE_WIDTH, len(VOICES))
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = -(targets * layer(features).log_softmax(1)).sum() / targets.sum()
        total += DECAY * layer.weight.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    fold(layer, centre, spread)
    return layer
