"""Which fingerprints share a stretch of sound, found without comparing all pairs.

The patches of 128 bits around the anchors are sorted many times, each time by another random choice
of their bits. Copies agree in most bits, so some sort makes them neighbours. Only neighbours are
laid over each other and compared in full, so the work grows with the audio, not with the pairs.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simtl.audio.fingerprints import FRAME, FRAME_SECONDS, PATCH, Fingerprint

SORTS, NEIGHBOURS = 48, 3
MISMATCH = 2  # evidence is the firm bits that agree, less this many for each that differs
LEAST_PATCH_EVIDENCE = 20
LEAST_EVIDENCE = 150
# A sketch has few frames, but they are its firmest, and hardly repeat each other.
LEAST_SKETCH_EVIDENCE = 80
# Two alarms of one pitch and pace agree around their tone. Copies agree in their background too,
# so each quarter of the bands must agree, as well as the whole. A few bits are credited to each.
LEAST_AGREEMENT, LEAST_BAND_AGREEMENT, CREDITED_BITS = 0.8, 0.68, 10
# Two cries or sirens can glide alike for a moment, so a match of only a part needs this much more.
PARTIAL_PENALTY = 700
REACH = 320  # frames compared on each side of an anchor: 5 s
ROWS_AT_ONCE, PAIRS_AT_ONCE = 2**14, 128  # sizes that stay in the processor's cache

Integers = NDArray[np.int64]
Words = NDArray[np.uint32]


class Overlap(NamedTuple):
    first: int
    second: int
    offset: float  # seconds: a sound's time in the first minus its time in the second
    seconds: float  # of the stretch that matches best, up to 10
    agreement: float  # the share of that stretch's firm bits that are equal
    evidence: int


def find_matches(
    prints: Sequence[Fingerprint], sides: Integers, sketches: bool = False
) -> list[Overlap]:
    """The best match of each pair of fingerprints that are on different sides.

    With `sketches`, one side holds sketches.
    """
    tape = _Concatenated(prints)
    here, there = _candidates(tape, sides)
    best: dict[tuple[int, int], Overlap] = {}
    for start in range(0, len(here), PAIRS_AT_ONCE):
        batch = slice(start, start + PAIRS_AT_ONCE)
        for match in _confirm(tape, here[batch], there[batch], sketches):
            pair = match.first, match.second
            if match.evidence > best.setdefault(pair, match).evidence:
                best[pair] = match
    return sorted(best.values())


class _Concatenated:
    """All fingerprints end to end, with gaps between them that no patch spans."""

    def __init__(self, prints: Sequence[Fingerprint]) -> None:
        gap = max(map(abs, PATCH))
        self.starts = np.cumsum([gap, *(len(frames) + gap for frames in prints)])
        frames = np.zeros(self.starts[-1], FRAME)
        for start, clip in zip(self.starts, prints, strict=False):
            frames[start : start + len(clip)] = clip
        self.signs, self.firm = frames["signs"].copy(), frames["firm"].copy()
        self.anchors = np.flatnonzero(frames["anchor"])

    def clip_at(self, places: Integers) -> Integers:
        return np.searchsorted(self.starts, places, side="right") - 1


def _candidates(tape: _Concatenated, sides: Integers) -> tuple[Integers, Integers]:
    """Places on the tape with similar patches: one pair for each two clips and offset."""
    around = tape.anchors[:, None] + PATCH
    around = around[np.bitwise_count(tape.firm[around]).sum(axis=1) >= LEAST_PATCH_EVIDENCE]
    places = around[:, PATCH.index(0)]
    signs, firm = tape.signs[around], tape.firm[around]  # (anchors, 4)
    patches, side = np.hstack([signs, firm]).view(np.uint64), sides[tape.clip_at(places)]
    pairs = np.empty(0, np.int64)
    # All signs tell noises apart best. Of a tone, only the few firm ones are repeatable.
    for words in (signs, signs & firm):
        for order in _sorts(words):
            crossing = [(a << 32 | b)[side[a] != side[b]] for a, b in _similar(patches, order)]
            pairs = np.sort(np.concatenate([pairs, *crossing]))
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # copies meet in many sorts
    here, there = places[pairs >> 32], places[pairs & 0xFFFFFFFF]
    # With the first clip and the distance along the tape, the second clip is nearly fixed too.
    alignments = (tape.clip_at(here) << 32 | there - here) << 1 | tape.clip_at(there) & 1
    first = np.unique(alignments, return_index=True)[1]
    return here[first], there[first]


def _sorts(words: Words) -> Iterator[Integers]:
    """Orders of the rows, each by 32 of their bits: one a band, from a frame drawn at random."""
    random, rows = np.random.default_rng(0), np.arange(len(words), dtype=np.uint64)
    columns, bands = words.T.copy(), 1 << np.arange(32, dtype=np.uint32)
    for turn in np.linspace(0, 32, SORTS // 2, endpoint=False, dtype=np.uint32):
        drawn = random.integers(len(columns), size=32)
        key = np.zeros(len(words), np.uint32)
        for frame, column in enumerate(columns):
            key |= column & bands[drawn == frame].sum(dtype=np.uint32)
        key = key << turn | key >> 32 - turn  # each band has its turn to lead
        yield (np.sort(key.astype(np.uint64) << 32 | rows) & 0xFFFFFFFF).view(np.int64)


def _similar(patches: NDArray[np.uint64], order: Integers) -> Iterator[Integers]:
    """Blocks of (2, pairs): rows that are close in this order, and alike."""
    for start in range(0, len(order), ROWS_AT_ONCE):
        rows = order[start : start + ROWS_AT_ONCE + NEIGHBOURS]
        signs, firm = np.split(patches.take(rows, axis=0).T.copy(), 2)  # (2, rows) each
        for k in range(1, NEIGHBOURS + 1):
            counted, wrong = _compare(signs[:, k:] ^ signs[:, :-k], firm[:, k:] & firm[:, :-k])
            halves = counted - (MISMATCH + 1) * wrong
            near = np.flatnonzero(halves[0] + halves[1] >= LEAST_PATCH_EVIDENCE)
            yield np.sort([rows[near], rows[near + k]], axis=0)


def _compare(
    different: NDArray[np.unsignedinteger], firm: NDArray[np.unsignedinteger]
) -> tuple[NDArray[np.uint8], NDArray[np.int16]]:
    """Each word's firm bits, and how many of them differ."""
    return np.bitwise_count(firm), np.bitwise_count(firm & different).astype(np.int16)


def _agrees(different: Words, firm: Words) -> bool:
    quarters = _compare(different.view(np.uint8), firm.view(np.uint8))  # a byte is eight bands
    counted, wrong = (bits.reshape(-1, 4).sum(axis=0) for bits in quarters)
    if 1 - wrong.sum() / counted.sum() < LEAST_AGREEMENT:
        return False
    return bool(1 - (wrong / (counted + CREDITED_BITS)).max() >= LEAST_BAND_AGREEMENT)


def _confirm(
    tape: _Concatenated, here: Integers, there: Integers, sketches: bool
) -> Iterator[Overlap]:
    first, second = tape.clip_at(here), tape.clip_at(there)
    into_first, into_second = here - tape.starts[first], there - tape.starts[second]
    before = np.minimum(into_first, into_second)
    after = np.minimum(tape.starts[first + 1] - here, tape.starts[second + 1] - there)
    steps = np.arange(-min(REACH, before.max()) - 1, min(REACH, after.max()))
    a, b = here[:, None] + steps, there[:, None] + steps  # (pairs, frames)
    firm = tape.firm.take(a, mode="clip") & tape.firm.take(b, mode="clip")
    firm *= (steps >= -np.minimum(before, REACH)[:, None]) & (steps < after[:, None])
    different = tape.signs.take(a, mode="clip") ^ tape.signs.take(b, mode="clip")
    counted, wrong = _compare(different, firm)
    # The best stretch ends where the running total is furthest above its lowest point so far.
    totals = np.cumsum(counted - (MISMATCH + 1) * wrong, axis=1, dtype=np.int32)
    rises = totals - np.minimum.accumulate(totals, axis=1)
    whole, part = totals[:, -1], rises.max(axis=1) - PARTIAL_PENALTY
    evidence, least = np.maximum(whole, part), LEAST_SKETCH_EVIDENCE if sketches else LEAST_EVIDENCE
    for row in np.flatnonzero(evidence >= least):
        end = int(rises[row].argmax()) + 1
        start = int(totals[row, :end].argmin()) + 1
        judged = slice(start, end) if part[row] >= least else slice(None)
        if not _agrees(different[row, judged], firm[row, judged]):
            continue
        compared = np.flatnonzero(counted[row, start:end])
        yield Overlap(
            int(first[row]),
            int(second[row]),
            float(into_first[row] - into_second[row]) * FRAME_SECONDS,
            float(compared[-1] - compared[0] + 1) * FRAME_SECONDS,
            float(1 - wrong[row, start:end].sum() / counted[row, start:end].sum()),
            int(evidence[row]),
        )
