"""Cnn14 from PANNs (Kong et al. 2020)."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from simtl.encoders.audioset import AudioSetEncoder
from simtl.encoders.weights import download
from simtl.fast.convolutions import fast_convolution

URL = "https://zenodo.org/records/3987831/files/Cnn14_mAP%3D0.431.pth?download=1"
CHECKSUM = "sha256:0dc499e40e9761ef5ea061ffc77697697f277f6a960894903df3ada000e34b31"
CHANNELS = (1, 64, 128, 256, 512, 1024, 2048)


class Cnn14(AudioSetEncoder):
    kind, width, widths = "cnn14", CHANNELS[-1], CHANNELS[1:]
    unused = ("fc1.", "fc_audioset.")
    shortest_seconds = 0.32  # five poolings make one frame of 32

    def __init__(self, weights: str | None = None) -> None:
        super().__init__(Network, weights, published)

    def prepare(self) -> None:
        for block in self.network.children():
            if isinstance(block, Block):
                block.fuse(self.hardware.dtype)
        super().prepare()


def published() -> Path:
    return download(URL, "Cnn14_mAP=0.431.pth", CHECKSUM)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bn0 = nn.BatchNorm1d(Cnn14.bands)
        for number, (inputs, outputs) in enumerate(pairwise(CHANNELS), 1):
            self.add_module(f"conv_block{number}", Block(inputs, outputs))

    def forward(self, mel: Tensor) -> Iterator[Tensor]:
        _, *pooled, last = self.children()
        x = mel[:, None].contiguous(memory_format=torch.channels_last)
        for block in pooled:
            x = F.avg_pool2d(block(x), 2)
            yield x.permute(0, 2, 3, 1).mean(2)
        yield last(x).mean(3).mT  # from (batch, width, frames, 2)


class Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        for number, width in enumerate((inputs, outputs), 1):
            self.add_module(f"conv{number}", nn.Conv2d(width, outputs, 3, padding=1, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
            self.add_module(f"relu{number}", nn.ReLU(inplace=True))

    def fuse(self, dtype: torch.dtype) -> None:
        """Once the weights are in: each convolution, norm and ReLU become one layer."""
        layers = list(self)
        del self[:]
        for conv, norm in zip(layers[::3], layers[1::3], strict=True):
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            self.append(fast_convolution(fuse_conv_bn_eval(conv, norm), dtype))
