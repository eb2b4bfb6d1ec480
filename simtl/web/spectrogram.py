"""A mel spectrogram of a recording of any length, in flat memory."""

import numpy as np
from numpy.typing import NDArray

from simtl.audio import Samples
from simtl.audio.mel import mel_filters

RATE, FFT, HOP, BANDS = 16_000, 512, 128, 96
MOST_COLUMNS = 8192
RANGE_DB = 70


class Spectrogram:
    """A column is the loudest of its frames, so that a click stays visible."""

    def __init__(self) -> None:
        self.filters = mel_filters(RATE, FFT, BANDS, 50, RATE / 2).numpy()
        self.taper = np.hanning(FFT).astype(np.float32)
        self.power = np.zeros((MOST_COLUMNS, BANDS), np.float32)
        self.rest = np.zeros((FFT - HOP) // 2, np.float32)  # centres each frame on its hop
        self.seconds, self.frames, self.frames_per_column = 0.0, 0, 1

    def add(self, chunk: Samples) -> None:
        self.seconds += len(chunk) / RATE
        self.rest = np.concatenate([self.rest, chunk])
        if len(self.rest) < FFT:
            return
        frames = np.lib.stride_tricks.sliding_window_view(self.rest, FFT)[::HOP]
        power = np.abs(np.fft.rfft(frames * self.taper)) ** 2 @ self.filters
        self.rest = self.rest[len(frames) * HOP :]
        first, self.frames = self.frames, self.frames + len(frames)
        while self.frames > MOST_COLUMNS * self.frames_per_column:
            halved = np.maximum(self.power[::2], self.power[1::2])
            self.power = np.concatenate([halved, np.zeros_like(halved)])
            self.frames_per_column *= 2
        columns = np.arange(first, self.frames) // self.frames_per_column
        columns, starts = np.unique(columns, return_index=True)
        self.power[columns] = np.maximum(self.power[columns], np.maximum.reduceat(power, starts))

    def levels(self) -> NDArray[np.uint8]:
        """(columns, BANDS) over the whole length, lowest band first. The loudest is 255."""
        columns = round(self.seconds * RATE / HOP / self.frames_per_column)
        decibels = 10 * np.log10(self.power[:columns] + 1e-12)
        brightness = 1 + (decibels - max(decibels.max(), -30)) / RANGE_DB
        levels: NDArray[np.uint8] = (255 * brightness.clip(0, 1)).astype(np.uint8)
        return levels
