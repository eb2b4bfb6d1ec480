"""A recipe made ready to run: it learns weights from clips, and with them scores windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from simtl.audio import Samples, half_overlap_spans
from simtl.audio.clips import read_clip
from simtl.data.identity import sound_digests
from simtl.encoders import AudioEncoder, FeatureCache, Frames, load_audio_encoder
from simtl.hardware import Hardware
from simtl.manifest import Clip
from simtl.metrics.measure import Floats, Integers
from simtl.probe.features import LogMelFeatures, SpectralFeatures
from simtl.probe.fitting import Labels, Weights, cached_fit
from simtl.probe.nets import Net, NetSettings, train_net
from simtl.probe.pooling import AttentionHead, PooledHead
from simtl.probe.recipes import LOG_MEL, SPECTRAL, TENSOR_HEADS, Recipe
from simtl.probe.settings import ProbeSettings
from simtl.probe.tensor import TensorHead
from simtl.probe.windows import cut, duration, random_spans

WINDOWS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Windows:
    posteriors: Floats  # (windows, classes)
    times: Floats  # (windows, 2), in seconds


class Head(Protocol):
    def example(self, frames: Tensor) -> Tensor:
        """What is kept of a window's (frames, width). It learns nothing, so folds share it."""

    def fit(self, examples: list[Tensor], labels: Labels) -> Weights: ...

    def logits(self, weights: Weights, examples: list[Tensor]) -> Tensor: ...


def load_features(recipe: Recipe, settings: ProbeSettings, hardware: Hardware) -> AudioEncoder:
    if recipe.features == LOG_MEL:
        return LogMelFeatures(settings.mel)
    if recipe.features == SPECTRAL:
        return SpectralFeatures()
    return load_audio_encoder(recipe.features, hardware, recipe.encoder_weights, layer=recipe.layer)


def build_head(recipe: Recipe, settings: ProbeSettings) -> Head:
    if recipe.head in TENSOR_HEADS:
        spectral = recipe.features == SPECTRAL
        return TensorHead(settings, spectral, "averaged" in recipe.head, "residual" in recipe.head)
    if recipe.head == "attention":
        return AttentionHead(settings)
    return PooledHead(recipe.head, settings)


def posteriors_of(logits: Tensor, multi_label: bool) -> Floats:
    return (logits.double().sigmoid() if multi_label else logits.double().softmax(1)).numpy()


def head_posteriors(
    head: Head, weights: Weights, examples: list[Tensor], multi_label: bool
) -> Floats:
    starts = range(0, len(examples), WINDOWS_AT_ONCE)
    logits = [head.logits(weights, examples[at : at + WINDOWS_AT_ONCE]) for at in starts]
    return posteriors_of(torch.cat(logits), multi_label)


def net_windows(net: Net, wave: Samples, multi_label: bool) -> Windows:
    logits, times = net.window_logits(wave)
    return Windows(posteriors_of(torch.from_numpy(logits), multi_label), times)


def blank_net(settings: NetSettings, classes: int) -> Net:
    with torch.random.fork_rng([]):
        return Net(settings, classes)


def assemble_net(settings: NetSettings, classes: int, weights: Weights, hardware: Hardware) -> Net:
    net = blank_net(settings, classes)
    net.load_state_dict(weights)
    return net.to(hardware.device)


class FrozenMethod:
    """A head on an encoder's cached frames."""

    def __init__(
        self, head: Head, encoder: AudioEncoder, clips: list[Clip], settings: ProbeSettings
    ) -> None:
        self.head, self.clips, self.settings = head, clips, settings
        encoder.check_frozen()
        self.cache = FeatureCache(encoder)
        self.views = range(1 + settings.augment * encoder.augments)
        for error in self.cache.fill(clips, self.views).values():
            raise error

    def fit(self, rows: Integers, labels: Labels) -> Weights:
        clips = [self._training[row] for row in rows]
        repeated = labels.take(rows).repeated([len(clip) for clip in clips])
        return self.head.fit([example for clip in clips for example in clip], repeated)

    def score(self, weights: Weights, rows: Integers, labels: Labels) -> list[Floats]:
        """Each clip's (windows, classes)."""
        clips = [self._sliding[row] for row in rows]
        examples = [example for clip in clips for example in clip]
        posteriors = head_posteriors(self.head, weights, examples, labels.multi_label)
        return np.split(posteriors, np.cumsum([len(clip) for clip in clips])[:-1])

    def vectors(self) -> Tensor | None:
        """Each whole clip's, where the pooling learns nothing from labels."""
        if not isinstance(self.head, PooledHead):
            return None
        if self.settings.window is None:
            return torch.stack([whole for [whole] in self._sliding])
        return torch.stack([self.head.example(self.cache.get(clip).values) for clip in self.clips])

    @cached_property
    def _sliding(self) -> list[list[Tensor]]:
        return [self._examples(self.cache.get(clip), half_overlap_spans) for clip in self.clips]

    @cached_property
    def _training(self) -> list[list[Tensor]]:
        if self.settings.window is None and len(self.views) == 1:
            return self._sliding
        random = np.random.default_rng(self.settings.seed)
        spans = partial(random_spans, random=random)
        return [
            [x for view in self.views for x in self._examples(self.cache.get(clip, view), spans)]
            for clip in self.clips
        ]

    def _examples(
        self, frames: Frames, spans: Callable[[float, float | None], Floats]
    ) -> list[Tensor]:
        windows = cut(frames, spans(duration(frames), self.settings.window))
        return [self.head.example(window) for window in windows]


class NetMethod:
    """A network that learns from the samples."""

    def __init__(
        self, net: NetSettings, clips: list[Clip], balanced: bool, hardware: Hardware
    ) -> None:
        self.net, self.clips, self.balanced, self.hardware = net, clips, balanced, hardware

    def fit(self, rows: Integers, labels: Labels) -> Weights:
        training = labels.take(rows)
        weights = training.balancing_weights() if self.balanced else None
        task = training.targets, training.multi_label, weights, self.net, self.hardware

        def train() -> Weights:
            net = train_net(self._waves(rows), *task)
            return {name: tensor.cpu() for name, tensor in net.state_dict().items()}

        return cached_fit(train, sound_digests([self.clips[row] for row in rows]), *task)

    def score(self, weights: Weights, rows: Integers, labels: Labels) -> list[Floats]:
        net = assemble_net(self.net, labels.targets.shape[1], weights, self.hardware)
        return [net_windows(net, wave, labels.multi_label).posteriors for wave in self._waves(rows)]

    def vectors(self) -> None:
        return None

    def _waves(self, rows: Integers) -> "_Waves":
        return _Waves([self.clips[row] for row in rows], self.net.sample_rate)


@dataclass
class _Waves(Sequence[Samples]):
    """Decoded when asked for, so that no dataset has to fit in memory."""

    clips: list[Clip]
    sample_rate: int

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, row: int) -> Samples:  # type: ignore[override]
        return read_clip(self.clips[row], self.sample_rate)
