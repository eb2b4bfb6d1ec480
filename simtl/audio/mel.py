"""The log-mel front end that all encoders share, and SpecAugment."""

import math
import random
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

# Slaney's mel scale: 15 linear steps up to 1 kHz, then 27 steps for each factor of 6.4.
KNEE_HERTZ, KNEE_MEL, LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27

STRIPES = 2  # along each axis
WIDEST_SECONDS = 0.64
WIDEST_SHARE_OF_BANDS = 8 / 64
WIDEST_SHARE_OF_TIME = 1 / 5  # so that stripes cannot cover a short clip


def mel_filters(rate: int, fft: int, bands: int, lowest: float, highest: float) -> Tensor:
    """(fft // 2 + 1, bands): triangles of equal area on Slaney's scale."""
    low, high = (
        KNEE_MEL * min(hertz / KNEE_HERTZ, 1) + math.log(max(hertz / KNEE_HERTZ, 1)) / LOG_STEP
        for hertz in (lowest, highest)
    )
    mels = np.linspace(low, high, bands + 2)
    edges = KNEE_HERTZ * np.where(
        mels < KNEE_MEL, mels / KNEE_MEL, np.exp(LOG_STEP * (mels - KNEE_MEL))
    )
    bins = np.fft.rfftfreq(fft, 1 / rate)[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    triangles = np.minimum((bins - left) / (centre - left), (right - bins) / (right - centre))
    return torch.from_numpy(triangles.clip(min=0) * 2 / (right - left)).float()


def kaldi_filters(rate: int, fft: int, bands: int, highest: float) -> Tensor:
    """(fft // 2 + 1, bands): triangles of equal height and width on HTK's scale, from 0 Hz."""
    bins = np.log1p(np.fft.rfftfreq(fft, 1 / rate) / 700) / np.log1p(highest / 700) * (bands + 1)
    return torch.from_numpy(1 - abs(bins[:, None] - np.arange(1, bands + 1))).clamp(min=0).float()


def power(spectrum: Tensor) -> Tensor:
    """`abs` would take a square root, only for it to be squared."""
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


class LogMel(nn.Module):
    """Mel power in decibels, with silence at -100. The defaults are those of PANNs."""

    filters: Tensor
    window: Tensor

    def __init__(
        self,
        rate: int = 32_000,
        fft: int = 1024,
        hop: int = 320,
        bands: int = 64,
        lowest: float = 50,
        highest: float = 14_000,
    ) -> None:
        super().__init__()
        self.fft, self.hop = fft, hop
        self.register_buffer("filters", mel_filters(rate, fft, bands, lowest, highest), False)
        self.register_buffer("window", torch.hann_window(fft), False)

    def forward(self, waves: Tensor) -> Tensor:
        """(batch, samples) -> (batch, samples // hop + 1, bands), in float32 at any precision."""
        with torch.autocast(waves.device.type, enabled=False):
            spectrum = torch.stft(
                waves, self.fft, self.hop, window=self.window, return_complex=True
            ).mT
            return 10 * (power(spectrum) @ self.filters).clamp_(min=1e-10).log10_()


@dataclass(frozen=True)
class SpecAugment:
    """Seeded stripes across time and frequency. Without a seed it changes nothing."""

    seed: str | None = None
    audio_share: float = 1.0  # the share of the frames, from the start, that is not padding

    def __call__(self, mel: Tensor, fill: float | Tensor = 0.0, frame_rate: int = 100) -> Tensor:
        """(batch, frames, bands) -> the same. `fill` should be the input's typical level."""
        if self.seed is None:
            return mel
        draw = random.Random(self.seed).random  # the one method whose stream Python keeps fixed
        frames, bands = math.ceil(mel.shape[1] * self.audio_share), mel.shape[2]
        longest = min(WIDEST_SECONDS * frame_rate, frames * WIDEST_SHARE_OF_TIME)
        mel = mel.clone()
        for axis, size, widest in (1, frames, longest), (2, bands, bands * WIDEST_SHARE_OF_BANDS):
            for _ in range(STRIPES):
                width = int(draw() * widest)
                mel.narrow(axis, int(draw() * (size - width)), width).fill_(fill)
        return mel

    def with_means(self, mel: Tensor, frame_rate: int = 100) -> Tensor:
        """Each row's stripes are filled with its own mean, so that no row depends on its batch."""
        unmasked = self(torch.ones_like(mel), frame_rate=frame_rate).bool()
        return mel.where(unmasked, mel.mean((1, 2), keepdim=True))
