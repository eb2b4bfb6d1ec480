"""A recording's fine structure in time and frequency, as bits that outlast codecs and gain.

Each bit says whether the level of one band rose faster than that of the next. Gain and any fixed
filter cancel in that double difference. Frames overlap by 7/8, so a cut at any sample leaves a
frame of the copy within 1/16 of a frame of the original's.
"""

from collections.abc import Iterator

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from simtl.audio import Samples

RATE, FFT, HOP = 8000, 1024, 128
FRAME_SECONDS = HOP / RATE
STRIDE = 4  # frames between the two that a bit compares
# 33 bands, from 60 Hz up to where the lowest bit rates stop. Narrow ones keep the most detail.
EDGES = np.rint((np.geomspace(60 + 300, 3400 + 300, 34) - 300) * FFT / RATE).astype(int)
FLOOR = 1.5e-7  # of a bin's power: 7 dB over the rounding noise of 16-bit samples
DEPTH = 1e-6  # codecs keep nothing this far under a frame's strongest band
FIRM_DB = 3.0  # a smaller difference is too easily turned by a codec's noise
STEADY_BITS, STEADY_DB = 8, 1.0  # but a steady frame keeps this many, if they are this large
ANCHOR_REACH = 3  # frames on each side that an anchor must exceed
SAMPLES_AT_ONCE = 2**15

# Bit k of `signs` counts only if bit k of `firm` is set. Copies mostly choose the same anchors.
FRAME = np.dtype([("signs", "<u4"), ("firm", "<u4"), ("anchor", "?")])
Fingerprint = NDArray[np.void]


def power_spectra(wave: Samples, size: int, hop: int) -> Iterator[Samples]:
    """Blocks of (frames, size // 2 + 1), small enough to stay in the processor's cache."""
    frames = sliding_window_view(np.pad(wave, (0, max(0, size - len(wave)))), size)[::hop]
    window = np.hanning(size).astype(np.float32)
    step = SAMPLES_AT_ONCE // size
    for start in range(0, len(frames), step):
        yield np.abs(np.fft.rfft(frames[start : start + step] * window)) ** 2


def fingerprint(wave: Samples, rate: int) -> Fingerprint:
    narrow = np.pad(soxr.resample(wave, rate, RATE), FFT)  # so a sound at the very start has a rise
    sums = [
        np.add.reduceat(block, EDGES, axis=1)[:, :-1] for block in power_spectra(narrow, FFT, HOP)
    ]
    power = np.concatenate(sums) / np.diff(EDGES).astype(np.float32)  # (frames, 33)
    floor = np.maximum(FLOOR, DEPTH * power.max(axis=1, keepdims=True))
    slopes = np.diff(10 * np.log10(power + floor), axis=1)
    change = slopes[STRIDE:] - slopes[:-STRIDE]  # (frames, 32)
    heard = (power[:, 1:] > floor) & (power[:, :-1] > floor)
    heard = heard[STRIDE:] & heard[:-STRIDE]
    size = np.abs(change) * heard
    least = np.sort(size, axis=1)[:, [-STEADY_BITS - 1]].clip(STEADY_DB, FIRM_DB)

    frames = np.empty(len(change), FRAME)
    frames["signs"], frames["firm"] = _packed(change > 0), _packed(size > least)
    strength = np.pad(size.sum(axis=1), ANCHOR_REACH)
    nearby = sliding_window_view(strength, 2 * ANCHOR_REACH + 1)
    frames["anchor"] = nearby.argmax(axis=1) == ANCHOR_REACH
    return frames


def _packed(bits: NDArray[np.bool_]) -> NDArray[np.uint32]:
    return np.packbits(bits, axis=1, bitorder="little").view("<u4")[:, 0]
