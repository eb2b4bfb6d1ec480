"""A picture of a recording of any length."""

import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from simtl.audio import Samples
from simtl.audio.mel import mel_filters

RATE, FFT, HOP, BANDS = 16_000, 512, 256, 96
MOST_COLUMNS = 1600
RANGE_DB = 70
COLOURS = np.array([(12, 10, 34), (84, 28, 116), (196, 62, 100), (250, 148, 60), (252, 248, 190)])


def draw_spectrogram(chunks: Iterable[Samples]) -> tuple[bytes, float]:
    """Samples at RATE -> their mel spectrogram as a PNG, and their length in seconds."""
    filters, taper = mel_filters(RATE, FFT, BANDS, 50, RATE / 2).numpy(), np.hanning(FFT)
    parts, rest, length = [], np.empty(0, np.float32), 0
    for chunk in chunks:
        rest, length = np.concatenate([rest, chunk]), length + len(chunk)
        if len(rest) >= FFT:
            frames = np.lib.stride_tricks.sliding_window_view(rest, FFT)[::HOP]
            parts.append(np.abs(np.fft.rfft(frames * taper)).astype(np.float32) ** 2 @ filters)
            rest = rest[len(frames) * HOP :]
    power = np.concatenate(parts)
    starts = np.linspace(0, len(power), min(len(power), MOST_COLUMNS), False).astype(int)
    decibels = 10 * np.log10(np.maximum.reduceat(power, starts) + 1e-12)  # a click stays visible
    brightness = 1 + (decibels.T[::-1] - max(decibels.max(), -30)) / RANGE_DB
    stops = np.linspace(0, 1, len(COLOURS))
    pixels = np.stack([np.interp(brightness, stops, channel) for channel in COLOURS.T], -1)
    picture = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(picture, "png")
    return picture.getvalue(), length / RATE
