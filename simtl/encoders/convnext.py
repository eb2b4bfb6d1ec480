"""ConvNeXt-Tiny trained on AudioSet (Pellegrini et al. 2023)."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.encoders.audioset import AudioSetEncoder
from simtl.encoders.hub import model_file, weights_file
from simtl.encoders.weights import Tensors, download
from simtl.files import expand
from simtl.files.digests import file_digests

REPOSITORY, REVISION = "topel/ConvNeXt-Tiny-AT", "e3eaf4c49769f034942da9062d0fee436657560b"
BL_AC_FILE = "convnext_tiny_465mAP_BL_AC_70kit.pth"
BL_AC_URL = f"https://zenodo.org/records/8020843/files/{BL_AC_FILE}?download=1"
BL_AC_CHECKSUM = "md5:0688ae503f5893be0b6b71cb92f8b428"
LATER_BL_AC_CHECKSUM = "md5:f6f57c87b7eb664a23ae8cad26eccaa0"  # of the 75kit file
WIDTHS, DEPTHS = (96, 192, 384, 768), (3, 3, 9, 3)
Norm = partial(nn.LayerNorm, eps=1e-6)


def published() -> Path:
    return model_file(REPOSITORY, "model.safetensors", revision=REVISION)


class ConvNeXt(AudioSetEncoder):
    kind, width, widths, bands = "convnext", WIDTHS[-1], WIDTHS, 224
    unused = ("norm.", "head_audioset.")
    shortest_seconds = 0.32

    def __init__(self, weights: str | None = None) -> None:
        super().__init__(Network, weights, published)

    def locate(self, weights: str) -> Path:
        return weights_file(weights)

    def rename(self, tensors: Tensors) -> Tensors:
        return {key.replace(".scale_layer", ".gamma"): t for key, t in tensors.items()}


def without_audiocaps(weights: str | None = None) -> ConvNeXt:
    """The `BL_AC` weights, whose training left out AudioCaps' clips."""
    path = weights or str(download(BL_AC_URL, BL_AC_FILE, BL_AC_CHECKSUM))
    encoder = ConvNeXt(path)
    [digest] = file_digests([expand(path)], "md5")
    if f"md5:{digest}" in (BL_AC_CHECKSUM, LATER_BL_AC_CHECKSUM):  # a name alone proves nothing
        encoder.caveats = frozenset()
    return encoder


class Network(nn.Module):
    """Activations are (batch, time, bands, channels) throughout."""

    def __init__(self) -> None:
        super().__init__()
        self.bn0 = nn.BatchNorm1d(ConvNeXt.bands)
        stem = nn.Sequential(Conv(1, WIDTHS[0], 4, stride=4, padding=(4, 0)), Norm(WIDTHS[0]))
        halvings = (nn.Sequential(Norm(a), Conv(a, b, 2, stride=2)) for a, b in pairwise(WIDTHS))
        self.downsample_layers = nn.ModuleList([stem, *halvings])
        self.stages = nn.ModuleList(
            nn.Sequential(*(Block(width) for _ in range(depth)))
            for width, depth in zip(WIDTHS, DEPTHS, strict=True)
        )

    def forward(self, mel: Tensor) -> Iterator[Tensor]:
        x = mel[..., None]
        for downsample, stage in zip(self.downsample_layers, self.stages, strict=True):
            x = stage(downsample(x))
            yield x.mean(2)


class Conv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dwconv, self.norm = Conv(width, width, 7, padding=3, groups=width), Norm(width)
        self.pwconv1, self.pwconv2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.gamma = nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor) -> Tensor:
        return x.addcmul(self.gamma, self.pwconv2(F.gelu(self.pwconv1(self.norm(self.dwconv(x))))))
