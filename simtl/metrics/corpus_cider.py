"""CIDEr-D with a training set's document frequencies, so that any few captions can be scored.

It is the reward of self-critical training and the measure of consensus. An n-gram is known by a
64-bit hash of its words, which lets the frequencies be saved with a model.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from simtl.metrics.cider import SCALE, length_penalty
from simtl.metrics.measure import Floats, Integers
from simtl.metrics.ngrams import LONGEST

Hashes = NDArray[np.int64]
Groups = Sequence[Sequence[str]]  # each clip's captions, with spaces between their words
MIX = 0x5851F42D4C957F2D  # a large odd multiplier; products wrap around


@dataclass(frozen=True)
class CorpusCider:
    """With no frequencies, all n-grams weigh the same."""

    ngrams: Hashes = field(default_factory=lambda: np.zeros(0, np.int64))  # sorted
    idf: NDArray[np.float32] = field(default_factory=lambda: np.ones(1, np.float32))  # then others'

    @classmethod
    def of(cls, references: Groups) -> Self:
        clip, used = _clip_of(references), []
        for owner, ngram, _ in _count([caption.split() for caption in chain(*references)]):
            used.append(ngram[np.unique(ngram * MIX + clip[owner], return_index=True)[1]])
        ngrams, clips = np.unique(np.concatenate(used), return_counts=True)
        common = clips > 1  # one that a single clip uses weighs as much as an unseen one
        idf = np.log(max(2, len(references)) / np.append(clips[common], 1))
        return cls(ngrams[common], idf.astype(np.float32))

    def scores(self, candidates: Groups, references: Groups) -> list[Floats]:
        """For each clip, each of its candidates' CIDEr-D against its references."""
        captions = [caption.split() for caption in chain(*candidates, *references)]
        lengths, first = np.array([len(c) for c in captions]), sum(map(len, candidates))
        clip = np.concatenate([_clip_of(candidates), _clip_of(references)])
        totals = np.zeros(first)
        for owner, ngram, count in _count(captions):
            weight = count * self._idf_of(ngram)
            norm = np.sqrt(np.bincount(owner, weight**2))[owner].clip(1e-12)
            key = ngram * MIX + clip[owner]
            [mine], [theirs] = (owner < first).nonzero(), (owner >= first).nonzero()
            mine, theirs = _join(key, mine, theirs)
            match = np.minimum(weight[mine], weight[theirs]) * weight[theirs]
            match *= length_penalty(lengths[owner[mine]], lengths[owner[theirs]])
            totals += np.bincount(owner[mine], match / (norm[mine] * norm[theirs]), first)
        totals *= SCALE / LONGEST / np.array([max(1, len(r)) for r in references])[clip[:first]]
        return np.split(totals, np.cumsum([len(group) for group in candidates])[:-1])

    def _idf_of(self, ngram: Hashes) -> Floats:
        places = np.searchsorted(self.ngrams, ngram)
        known = places < len(self.ngrams)
        known[known] = self.ngrams[places[known]] == ngram[known]
        return self.idf[np.where(known, places, -1)].astype(float)


def _clip_of(groups: Groups) -> Integers:
    return np.repeat(np.arange(len(groups)), [len(group) for group in groups])


def _count(captions: list[list[str]]) -> Iterator[tuple[Integers, Hashes, Integers]]:
    """For each length of n-gram: the caption, hash and count of each caption's distinct ones."""
    words = np.fromiter(map(_hash, chain(*captions)), np.int64)
    owner, ngram = _clip_of(captions), np.zeros_like(words)
    for extra in range(LONGEST):
        ngram = (ngram[: len(words[extra:])] + words[extra:]) * MIX
        [fits] = (owner[: len(ngram)] == owner[extra:]).nonzero()
        keys = ngram[fits] * MIX + owner[fits]
        _, first, count = np.unique(keys, return_index=True, return_counts=True)
        yield owner[fits[first]], ngram[fits[first]], count


def _join(key: Hashes, left: Integers, right: Integers) -> tuple[Integers, Integers]:
    """Every pair of an entry of `left` and one of `right` that have the same key."""
    right = right[key[right].argsort()]
    begin = np.searchsorted(key[right], key[left])
    matches = np.searchsorted(key[right], key[left], "right") - begin
    within = np.arange(matches.sum()) - np.repeat(matches.cumsum() - matches, matches)
    return np.repeat(left, matches), right[np.repeat(begin, matches) + within]


@lru_cache(100_000)
def _hash(word: str) -> int:
    return zlib.crc32(word.encode(errors="surrogatepass")) + 1
