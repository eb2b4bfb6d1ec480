"""Frames that need no weights, as encoders, so that the feature cache keeps them."""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.audio import Samples
from simtl.audio.mel import SpecAugment, mel_filters
from simtl.encoders import AudioEncoder, Frames
from simtl.extras import require_extra
from simtl.hardware import Hardware
from simtl.probe.settings import MelSettings

FLOOR = 1e-8  # of power, where a full-scale sine has about 1: digital silence lies at -80 dB
FRAMES_AT_ONCE = 4096
# Zwicker's 21 critical bands below 8 kHz, by their lower edges.
BARK_EDGES = (
    *(0, 100, 200, 300, 400, 510, 630, 770, 920, 1080, 1270),
    *(1480, 1720, 2000, 2320, 2700, 3150, 3700, 4400, 5300, 6400),
)


class FrameFeatures(AudioEncoder):
    """Unlike a network's, these frames are not thinned to ten a second."""

    size: int  # samples in a frame
    hop: int
    hardware = Hardware(torch.device("cpu"), "fp32")

    def describe(self, wave: Tensor, augment: SpecAugment) -> Tensor:
        """(samples,) -> (frames, width), spread evenly over the samples."""
        raise NotImplementedError

    def encode(self, samples: Samples, seed: int | None = None) -> Frames:
        augment = SpecAugment(None if seed is None else str(seed))
        values = self.describe(torch.tensor(samples), augment).float()
        step = len(samples) / self.sample_rate / len(values)
        return Frames(values, step * (torch.arange(len(values)) + 0.5))

    def blocks(self, wave: Tensor) -> Iterator[Tensor]:
        """(frames, size) at a time. Only a clip shorter than one frame is padded."""
        frames = F.pad(wave, (0, max(0, self.size - len(wave)))).unfold(0, self.size, self.hop)
        yield from frames.split(FRAMES_AT_ONCE)


def power_spectrum(frames: Tensor, window: Tensor) -> Tensor:
    spectrum = torch.fft.rfft(frames * (2 * window / window.sum()))
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


def decibels(power: Tensor) -> Tensor:
    return 10 * power.clamp(min=FLOOR).log10()


def unit_mel_filters(rate: int, fft: int, bands: int) -> Tensor:
    """(bins, bands), each with a peak of 1, so that one floor suits every band."""
    filters = mel_filters(rate, fft, bands, 0, rate / 2)
    return filters / filters.amax(0).clamp(min=1e-20)


class LogMelFeatures(FrameFeatures):
    name = "log-mel"

    def __init__(self, settings: MelSettings) -> None:
        super().__init__()
        self.sample_rate, self.size, self.hop, self.width = astuple(settings)
        self.fingerprint = f"probe-log-mel-2-{self.sample_rate}-{self.size}-{self.hop}-{self.width}"
        self.window = torch.hann_window(self.size)
        self.filters = unit_mel_filters(self.sample_rate, self.size, self.width)

    def describe(self, wave: Tensor, augment: SpecAugment) -> Tensor:
        # The samples that fill no frame are shared between both ends, so a mean favours neither.
        wave = wave[max(len(wave) - self.size, 0) % self.hop // 2 :]
        bands = [power_spectrum(block, self.window) @ self.filters for block in self.blocks(wave)]
        mel = decibels(torch.cat(bands))
        return augment(mel[None], mel.mean(), self.sample_rate // self.hop)[0]


class SpectralFeatures(FrameFeatures):
    """The tensor classifier's 49: 8 of energy and shape, 21 band shares and 20 MFCCs."""

    name, fingerprint, augments = "spectral", "probe-spectral-1", False
    sample_rate, size, hop, width = 16_000, 640, 240, 49  # 40 ms frames every 15 ms
    PRE_EMPHASIS, FRAMES_A_STEP, MFCCS = 0.97, 3, 20

    def __init__(self) -> None:
        super().__init__()
        require_extra("probe", "librosa")
        self.window = torch.hamming_window(self.size, periodic=False)
        self.filters = unit_mel_filters(self.sample_rate, self.size, 40)
        hertz = torch.fft.rfftfreq(self.size, 1 / self.sample_rate)
        self.barks = F.one_hot(torch.bucketize(hertz, torch.tensor(BARK_EDGES), right=True) - 1)

    def describe(self, wave: Tensor, augment: SpecAugment) -> Tensor:
        emphasised = torch.cat([wave[:1], wave[1:] - self.PRE_EMPHASIS * wave[:-1]])
        rows = torch.cat([self._rows(block) for block in self.blocks(emphasised)])
        shares = rows[:, -len(BARK_EDGES) - self.MFCCS : -self.MFCCS]
        flux = shares.diff(dim=0, prepend=shares[:1]).square().mean(1).sqrt()
        rows = torch.cat([flux[:, None], rows], 1)
        return F.avg_pool1d(rows.T, min(self.FRAMES_A_STEP, len(rows))).T

    def _rows(self, frames: Tensor) -> Tensor:
        from librosa import feature

        power = power_spectrum(frames, self.window)
        floored = power + FLOOR / power.shape[1]  # so silence has a flat spectrum
        total, magnitudes = floored.sum(1, keepdim=True), floored.sqrt().T.numpy()
        shape = np.vstack(
            [
                feature.spectral_centroid(S=magnitudes, sr=self.sample_rate),
                feature.spectral_bandwidth(S=magnitudes, sr=self.sample_rate),
                feature.spectral_rolloff(S=magnitudes, sr=self.sample_rate, roll_percent=0.85),
                feature.spectral_flatness(S=magnitudes, amin=FLOOR**2),
            ]
        )
        mfccs = feature.mfcc(S=decibels(power @ self.filters).T.numpy(), n_mfcc=self.MFCCS)
        columns = [
            decibels(frames.square().mean(1, keepdim=True)),
            (frames[:, 1:] * frames[:, :-1] < 0).float().mean(1, keepdim=True),  # zero crossings
            torch.from_numpy(shape.T).float(),
            torch.special.entr(floored / total).sum(1, keepdim=True),
            decibels(floored @ self.barks.float() / total),
            torch.from_numpy(mfccs.T),
        ]
        return torch.cat(columns, 1)
