"""EfficientAT (Schmid et al. 2023): MobileNetV3 taught AudioSet by transformers.

Names follow the published checkpoints.
"""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from simtl.audio.mel import SpecAugment, kaldi_filters, power
from simtl.encoders.base import HEARD_AUDIOCAPS
from simtl.encoders.layers import LayeredEncoder
from simtl.encoders.tags import CHILD_SPEECH, CLASSES, MALE_SPEECH, amplify_quiet, share_speech
from simtl.encoders.weights import (
    RANDOM,
    Tensors,
    download,
    load_random,
    load_weights,
    read_tensors,
)
from simtl.errors import SimtlError
from simtl.fast.convolutions import prepare_convolutions
from simtl.files import expand

RELEASE = "https://github.com/fschmid56/EfficientAT/releases/download/v0.0.1"
FILES = {"efficientat": "mn04_as_mAP_432.pt", "efficientat-mn10": "mn10_as_mAP_471.pt"}
SHA256 = {
    "efficientat": "899a8c6217063f6941793102a2780b3dd788ab11fce468d9cf5f0577c453321c",
    "efficientat-mn10": "0bd7dc2443af498c289a2e739f02ebb515d6aa3fd3ab9db539c86123ae368a4e",
}
SCALES = {"efficientat": 0.4, "efficientat-mn10": 1.0}  # of the channels below
STEM, HIDDEN = 16, 1280
BLOCKS = (  # MobileNetV3-Large: kernel, stride, inner and output channels, excitation, activation
    (3, 1, 16, 16, False, nn.ReLU),
    (3, 2, 64, 24, False, nn.ReLU),
    (3, 1, 72, 24, False, nn.ReLU),
    (5, 2, 72, 40, True, nn.ReLU),
    (5, 1, 120, 40, True, nn.ReLU),
    (5, 1, 120, 40, True, nn.ReLU),
    (3, 2, 240, 80, False, nn.Hardswish),
    (3, 1, 200, 80, False, nn.Hardswish),
    (3, 1, 184, 80, False, nn.Hardswish),
    (3, 1, 184, 80, False, nn.Hardswish),
    (3, 1, 480, 112, True, nn.Hardswish),
    (3, 1, 672, 112, True, nn.Hardswish),
    (5, 2, 672, 160, True, nn.Hardswish),
    (5, 1, 960, 160, True, nn.Hardswish),
    (5, 1, 960, 160, True, nn.Hardswish),
)
STAGE_ENDS = (3, 6, 12, 15, 16)  # the last block at each resolution, and the closing convolution
RATE, WINDOW, HOP, FFT, BANDS, PRE_EMPHASIS = 32_000, 800, 320, 1024, 128, 0.97
FRAMES_AT_ONCE = 250  # more would overflow the CPU's cache
SHORTEST_SECONDS = 3  # it knows a brief sound better with silence after it
NEIGHBOURS = 3  # columns of 0.32 s that the classifier hears at a time


class EfficientAT(LayeredEncoder):
    """It computes in float32 at any precision: its makers found bf16 worse."""

    sample_rate = RATE
    caveats = frozenset({HEARD_AUDIOCAPS})
    batchable = True
    window_seconds, spare_seconds = 10.0, 2.0  # it learned on 10 s clips
    shortest_seconds: float = SHORTEST_SECONDS
    classifies = False

    def __init__(self, size: str, weights: str | None = None) -> None:
        super().__init__()
        self.mel = Mel()
        with torch.device("meta"):
            self.network = Network(SCALES[size], self.classifies)
        self.widths = tuple(self.network.widths[end] for end in STAGE_ENDS)
        self.width = self.widths[-1]
        kind = f"{size}-tags" if self.classifies else size
        if weights == RANDOM:
            self.fingerprint = load_random(self.network, kind)
            return
        path = expand(weights) if weights else published(size)
        tensors = read_tensors(path)
        if (other := size_of(tensors)) not in (None, size):
            name = kind.replace(size, str(other))
            raise SimtlError(f"{path} is a checkpoint of {name}, not {kind}: choose that encoder")
        if not self.classifies:
            tensors = {key: t for key, t in tensors.items() if not key.startswith("classifier.")}
        self.fingerprint = load_weights(self.network, tensors, path, kind)

    def prepare(self) -> None:
        for unit in [module for module in self.modules() if isinstance(module, Unit)]:
            unit.fuse()
        prepare_convolutions(self, torch.float32)

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        with torch.autocast(waves.device.type, enabled=False):
            return super().forward(waves, augment)

    def layers(self, waves: Tensor, augment: SpecAugment) -> Iterator[Tensor]:
        mel = augment(self.mel(waves))
        x = mel.mT.contiguous()[..., None].permute(0, 3, 1, 2)  # (batch, 1, bands, time)
        for number, block in enumerate(self.network.features):
            x = block(x)
            if number in STAGE_ENDS:
                yield x.permute(0, 2, 3, 1).mean(1)


class EfficientATTags(EfficientAT):
    """In each window, a class's highest score is the network's for the window as a whole.

    The classifier learned from means over whole clips, and is wild on a moment of one. So its
    scores of moments only say when a class is heard, and not how surely.
    """

    classifies = True
    shortest_seconds = 0.1  # it pads by itself, so that no peak falls in the padding

    def __init__(self, size: str, weights: str | None = None) -> None:
        super().__init__(size, weights)
        self.width, self.widths = CLASSES, ()

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        samples = waves.shape[1]
        silence = max(0, SHORTEST_SECONDS * self.sample_rate - samples)
        padded = F.pad(amplify_quiet(waves, self.sample_rate), (0, silence))
        columns = super().forward(padded, augment)
        heard = columns[:, : math.ceil(columns.shape[1] * samples / padded.shape[1])].mT
        moments = F.avg_pool1d(heard, NEIGHBOURS, 1, NEIGHBOURS // 2, count_include_pad=False).mT
        with torch.autocast(waves.device.type, enabled=False):
            whole = self.network.classifier(columns.mean(1, keepdim=True))
            when = F.logsigmoid(self.network.classifier(moments))
        scores = whole.sigmoid() * (when - when.amax(1, keepdim=True)).exp()
        # Its own scores of male and female speech are low, though their ratio is right.
        return share_speech(scores, whole[..., MALE_SPEECH : CHILD_SPEECH + 1])


def published(size: str) -> Path:
    return download(f"{RELEASE}/{FILES[size]}", FILES[size], f"sha256:{SHA256[size]}")


def size_of(tensors: Tensors) -> str | None:
    """Which size a checkpoint has, by the width of its closing convolution."""
    sizes = {6 * channels(BLOCKS[-1][3] * scale): size for size, scale in SCALES.items()}
    return sizes.get(len(tensors.get("features.16.0.weight", ())))


def channels(count: float) -> int:
    """MobileNet's rounding: to a multiple of 8, and never down by more than a tenth."""
    nearest = max(8, int(count + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * count)


class Mel(nn.Module):
    window: Tensor
    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        window = F.pad(torch.hann_window(WINDOW, periodic=False), [(FFT - WINDOW) // 2] * 2)
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", kaldi_filters(RATE, FFT, BANDS, 15_000), persistent=False)
        # The filters are a banded matrix: four blocks of it hold all that is not zero.
        self.blocks = []
        for bands in (slice(first, first + BANDS // 4) for first in range(0, BANDS, BANDS // 4)):
            bins = self.filters[:, bands].any(1).nonzero()
            self.blocks.append((slice(int(bins[0]), int(bins[-1]) + 1), bands))

    def forward(self, waves: Tensor) -> Tensor:
        """(batch, samples) -> (batch, frames, bands), scaled to lie around 0."""
        emphasised = waves[:, 1:].sub(waves[:, :-1], alpha=PRE_EMPHASIS)
        frames = F.pad(emphasised, (FFT // 2, FFT // 2), "reflect").unfold(1, FFT, HOP)
        parts = frames.split(-(-FRAMES_AT_ONCE // len(waves)), 1) if waves.is_cpu else [frames]
        mel = torch.cat([self._bands(part) for part in parts], 1)
        return mel.add_(1e-5).log_().add_(4.5).div_(5)

    def _bands(self, frames: Tensor) -> Tensor:
        spectrum = power(torch.fft.rfft(frames * self.window))
        return torch.cat([spectrum[..., b] @ self.filters[b, bands] for b, bands in self.blocks], 2)


class Network(nn.Module):
    def __init__(self, scale: float, classifies: bool) -> None:
        super().__init__()
        self.widths = [channels(STEM * scale)]
        self.features = nn.ModuleList([Unit(1, self.widths[0], nn.Hardswish, 3, 2)])
        for kernel, stride, inner, outputs, excited, activation in BLOCKS:
            sizes = self.widths[-1], channels(inner * scale), channels(outputs * scale)
            self.features.append(InvertedResidual(*sizes, kernel, stride, excited, activation))
            self.widths.append(sizes[-1])
        self.features.append(Unit(self.widths[-1], width := 6 * self.widths[-1], nn.Hardswish))
        self.widths.append(width)
        if classifies:
            hidden = channels(HIDDEN * scale)
            self.classifier = nn.Sequential()
            self.classifier.add_module("2", nn.Linear(width, hidden))
            self.classifier.add_module("3", nn.Hardswish())
            self.classifier.add_module("5", nn.Linear(hidden, CLASSES))


class Unit(nn.Sequential):
    """A convolution, its batch norm, and an activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: type[nn.Module],
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
            nn.BatchNorm2d(outputs, eps=1e-3),
            activation(inplace=True),
        )

    def fuse(self) -> None:
        conv, norm, _ = self
        assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        self[0] = fuse_conv_bn_eval(conv, norm)
        del self[1]


class InvertedResidual(nn.Module):
    def __init__(
        self,
        inputs: int,
        inner: int,
        outputs: int,
        kernel: int,
        stride: int,
        excited: bool,
        activation: type[nn.Module],
    ) -> None:
        super().__init__()
        self.residual = stride == 1 and inputs == outputs
        self.block = nn.Sequential(
            *([Unit(inputs, inner, activation)] if inner != inputs else []),
            Unit(inner, inner, activation, kernel, stride, groups=inner),
            *([SqueezeExcitation(inner)] if excited else []),
            Unit(inner, outputs, nn.Identity),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.block(x)
        return y.add_(x) if self.residual else y


class SqueezeExcitation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = channels(width // 4)
        gate = nn.Sequential()
        gate.add_module("fc1", nn.Linear(width, narrow))
        gate.add_module("relu", nn.ReLU())
        gate.add_module("fc2", nn.Linear(narrow, width))
        self.conc_se_layers = nn.Sequential(gate, nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        gates: Tensor = self.conc_se_layers(x.permute(0, 2, 3, 1).flatten(1, 2).mean(1))
        return x * gates[..., None, None]


mn04, mn10 = (partial(EfficientAT, size) for size in SCALES)
mn04_tags, mn10_tags = (partial(EfficientATTags, size) for size in SCALES)
