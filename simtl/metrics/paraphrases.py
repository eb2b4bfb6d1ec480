"""The part of METEOR's paraphrase table that some captions can use.

The table is 5.3 million entries of three lines: a probability, a phrase and its paraphrase. An
entry matters only if one phrase is in a reference and the other in a candidate. Phrases are
compared by hash, in bulk; a collision keeps a needless entry, which changes no score.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simtl.errors import SimtlError
from simtl.files import Store
from simtl.metrics.measure import Integers

Bytes = NDArray[np.uint8]

LONGEST_PHRASE = 7  # words
BLOCK = 1 << 20  # compressed bytes
HASH_BITS = 25
NEWLINE = ord("\n")
FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)  # masks


def needed_paraphrases(table: Path, candidates: list[str], references: list[str]) -> bytes:
    """Captions must be normalised as METEOR will see them. Entries keep their order."""
    in_references, in_candidates = _phrase_set(references), _phrase_set(candidates)
    store = Store("references", "paraphrases")  # of the entries that the references touch
    key = hashlib.sha256("\n".join(sorted(set(references))).encode()).hexdigest()
    if (entries := store.get(key)) is None:
        entries = b"".join(_touching(table, in_references))
        store.put(key, entries)
    text = np.frombuffer(entries, np.uint8)
    ends = np.flatnonzero(text == NEWLINE).reshape(-1, 3)
    first, second = _hashes(text, ends)
    forward = in_references[first] & in_candidates[second]
    return _select(text, ends, forward | in_candidates[first] & in_references[second]).tobytes()


def _touching(table: Path, phrases: NDArray[np.bool_]) -> Iterator[bytes]:
    for text, ends in _whole_entries(table):
        first, second = _hashes(text, ends)
        yield _select(text, ends, phrases[first] | phrases[second]).tobytes()


def _phrase_set(captions: Iterable[str]) -> NDArray[np.bool_]:
    """True at the hash of every run of words."""
    text = np.frombuffer("".join(f"{caption}\n" for caption in captions).encode(), np.uint8)
    ends = np.flatnonzero((text == NEWLINE) | (text == ord(" ")))
    starts = np.append(0, ends[:-1] + 1)
    caption = np.append(0, np.cumsum(text[ends[:-1]] == NEWLINE))  # of each word
    present = np.zeros(1 << HASH_BITS, bool)
    for extra in range(min(LONGEST_PHRASE, len(ends))):
        first = np.flatnonzero(caption[: len(ends) - extra] == caption[extra:])
        present[_hash(text, starts[first], ends[first + extra])] = True
    return present


def _hashes(text: Bytes, ends: Integers) -> Integers:
    """(2, entries): of each entry's two phrases. `ends` is (entries, 3), where its lines end."""
    return _hash(text, ends[:, :2].T + 1, ends[:, 1:].T)


def _hash(text: Bytes, starts: Integers, ends: Integers) -> Integers:
    """From the length and the first and last eight bytes of each slice."""
    padded = np.append(text, np.zeros(8, np.uint8))
    eights = np.ndarray(len(text) + 1, "<u8", padded, strides=1)  # the 8 bytes from each offset
    lengths = ends - starts
    taken = np.minimum(lengths, 8)
    head, tail = eights[starts] & FIRST_BYTES[taken], eights[ends - taken] & FIRST_BYTES[taken]
    mixed = (head * 0x9E3779B97F4A7C15 + tail + lengths.astype(np.uint64)) * 0xC2B2AE3D27D4EB4F
    hashes: Integers = (mixed >> 64 - HASH_BITS).astype(np.int64)
    return hashes


def _select(text: Bytes, ends: Integers, keep: NDArray[np.bool_]) -> Bytes:
    sizes = np.diff(ends[:, 2], prepend=-1)
    return text[: sizes.sum()][np.repeat(keep, sizes)]


def _whole_entries(table: Path) -> Iterator[tuple[Bytes, Integers]]:
    rest = b""
    for block in _inflate(table):
        text = np.frombuffer(rest + block, np.uint8)
        ends = np.flatnonzero(text == NEWLINE)
        ends = ends[: len(ends) // 3 * 3]
        rest = text[ends[-1] + 1 if len(ends) else 0 :].tobytes()
        yield text, ends.reshape(-1, 3)


def _inflate(table: Path) -> Iterator[bytes]:
    """Each block is inflated on a second thread while the one before is searched."""
    inflater = zlib.decompressobj(wbits=31)
    with table.open("rb") as file, ThreadPoolExecutor(1) as pool:
        coming = pool.submit(inflater.decompress, file.read(BLOCK))
        while not coming.exception() and (block := coming.result()):
            coming = pool.submit(inflater.decompress, file.read(BLOCK))
            yield block
    if not inflater.eof:
        raise SimtlError(
            f"{table} is damaged: run `pip install --force-reinstall pycocoevalcap==1.2`"
        )
