"""A recording's fine structure in time and frequency, as bits that outlast codecs and gain.

Each bit says whether the level of one band rose faster than that of the next. Gain and any fixed
filter cancel in that double difference. Frames overlap by 7/8, so a cut at any sample leaves a
frame of the copy within 1/16 of a frame of the original's.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from simtl.audio.samples import Samples, resample

VERSION = 1  # models keep sketches, so other bits would also need a new file in their folders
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
PATCH = (-4, 0, 4, 8)  # the frames around an anchor that are searched for
SKETCH_PATCHES, SKETCH_FRAMES = 6, 256  # within 4 s, so that a patch's place fits in a byte
SAMPLES_AT_ONCE = 2**15

# Bit k of `signs` counts only if bit k of `firm` is set. Copies mostly choose the same anchors.
FRAME = np.dtype([("signs", "<u4"), ("firm", "<u4"), ("anchor", "?")])
Fingerprint = NDArray[np.void]
# 102 bytes that are enough to know a recording again. An unused patch has the place 0.
SKETCH = np.dtype(
    [("places", "u1", SKETCH_PATCHES), ("signs", "<u4", (SKETCH_PATCHES, len(PATCH)))]
)


def power_spectra(wave: Samples, size: int, hop: int) -> Iterator[Samples]:
    """Blocks of (frames, size // 2 + 1), small enough to stay in the processor's cache."""
    frames = sliding_window_view(np.pad(wave, (0, max(0, size - len(wave)))), size)[::hop]
    window = np.hanning(size).astype(np.float32)
    step = SAMPLES_AT_ONCE // size
    for start in range(0, len(frames), step):
        yield np.abs(np.fft.rfft(frames[start : start + step] * window)) ** 2


def fingerprint(chunks: Iterable[Samples], rate: int) -> Fingerprint:
    power = np.concatenate(list(_band_powers(resample(chunks, rate, RATE))))  # (frames, 33)
    floor = np.maximum(FLOOR, DEPTH * power.max(axis=1, keepdims=True))
    slopes = np.diff(10 * np.log10(power + floor), axis=1)
    change = slopes[STRIDE:] - slopes[:-STRIDE]  # (frames, 32)
    audible = (power[:, 1:] > floor) & (power[:, :-1] > floor)
    audible = audible[STRIDE:] & audible[:-STRIDE]
    size = np.abs(change) * audible
    least = np.sort(size, axis=1)[:, [-STEADY_BITS - 1]].clip(STEADY_DB, FIRM_DB)

    frames = np.empty(len(change), FRAME)
    frames["signs"], frames["firm"] = _packed(change > 0), _packed(size > least)
    strength = np.pad(size.sum(axis=1), ANCHOR_REACH)
    nearby = sliding_window_view(strength, 2 * ANCHOR_REACH + 1)
    frames["anchor"] = nearby.argmax(axis=1) == ANCHOR_REACH
    return frames


def sketch(frames: Fingerprint) -> NDArray[np.void]:
    """The signs of the firmest patches near the firmest one, as a SKETCH with no dimensions."""
    anchors = np.flatnonzero(frames["anchor"][: -PATCH[-1]])
    anchors = anchors[anchors >= -PATCH[0]]
    firmness = np.bitwise_count(frames["firm"][anchors[:, None] + PATCH]).sum(1, dtype=np.int64)
    anchors, kept = anchors[np.argsort(-firmness, kind="stable")], np.zeros((), SKETCH)
    if not len(anchors):
        return kept
    start = max(0, min(anchors[0] - SKETCH_FRAMES // 2, len(frames) - SKETCH_FRAMES))
    near = anchors[(anchors >= start - PATCH[0]) & (anchors < start + SKETCH_FRAMES)].tolist()
    apart: list[int] = []  # patches that overlap would repeat each other's bits
    for anchor in near:
        if all(abs(anchor - other) > PATCH[-1] - PATCH[0] + 1 for other in apart):
            apart.append(anchor)
    chosen = np.array(list(dict.fromkeys(apart + near))[:SKETCH_PATCHES])
    kept["places"][: len(chosen)] = chosen - chosen.min() - PATCH[0]
    kept["signs"][: len(chosen)] = frames["signs"][chosen[:, None] + PATCH]
    return kept


def from_sketches(sketches: NDArray[np.void]) -> list[Fingerprint]:
    """Fingerprints that are blank outside the patches. The other clip says which bits are firm."""
    frames = np.zeros((len(sketches), SKETCH_FRAMES + PATCH[-1]), FRAME)
    clips, patches = np.nonzero(sketches["places"])
    places = sketches["places"][clips, patches].astype(np.int64)
    around = clips[:, None], places[:, None] + PATCH
    frames["signs"][around], frames["firm"][around] = sketches["signs"][clips, patches], 2**32 - 1
    frames["anchor"][clips, places] = True
    return list(frames)


def _band_powers(chunks: Iterable[Samples]) -> Iterator[Samples]:
    pending = silence = np.zeros(FFT, np.float32)  # so a sound at the very start has a rise
    for chunk in chain(chunks, [silence]):
        pending = np.concatenate([pending, chunk])
        for block in power_spectra(pending, FFT, HOP) if len(pending) >= FFT else ():
            sums = np.add.reduceat(block, EDGES, axis=1)[:, :-1]
            yield np.divide(sums, np.diff(EDGES), dtype=np.float32)
            pending = pending[len(block) * HOP :]


def _packed(bits: NDArray[np.bool_]) -> NDArray[np.uint32]:
    return np.packbits(bits, axis=1, bitorder="little").view("<u4")[:, 0]
