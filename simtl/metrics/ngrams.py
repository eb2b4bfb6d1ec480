"""Every n-gram of a set of captions, numbered once and held in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from simtl.metrics.measure import Integers

LONGEST = 4


@dataclass(frozen=True)
class Grams:
    """The n-grams of one length, one entry per occurrence.

    A caption's first, second, ... use of a gram are different `tokens`. The tokens that two
    captions share then number min(count, count), which is how BLEU and CIDEr-D clip matches.
    """

    owner: Integers  # the caption
    gram: Integers
    token: Integers
    count: Integers  # of this gram in this caption

    def where(self, keep: NDArray[np.bool_], first_owner: int = 0) -> "Grams":
        owner = self.owner[keep] - first_owner
        return Grams(owner, self.gram[keep], self.token[keep], self.count[keep])


@dataclass(frozen=True)
class Side:
    lengths: Integers  # in words, per caption
    grams: list[Grams]  # of 1 to LONGEST words


class Ngrams:
    """Tokenised candidates and references, under one numbering."""

    def __init__(self, candidates: Sequence[str], references: Sequence[Sequence[str]]) -> None:
        self.clips = len(references)
        self.references_per_clip = np.fromiter(map(len, references), np.int64)
        self.clip_of = np.repeat(np.arange(self.clips), self.references_per_clip)  # per reference
        captions = [caption.split() for caption in chain(candidates, *references)]
        lengths = np.array([len(words) for words in captions])
        self.size = int(lengths.sum()) + 1  # above every gram's and token's number
        first = len(candidates)
        grams = _number(captions, lengths, self.size)
        self.candidates = Side(lengths[:first], [g.where(g.owner < first) for g in grams])
        self.references = Side(lengths[first:], [g.where(g.owner >= first, first) for g in grams])

    def clip_tokens(self, order: int) -> tuple[Integers, Integers]:
        """The candidates' and the references' tokens, equal only within one clip."""
        candidate, reference = self.candidates.grams[order], self.references.grams[order]
        return (
            candidate.owner * self.size + candidate.token,
            self.clip_of[reference.owner] * self.size + reference.token,
        )


def is_among(values: Integers, others: Integers) -> NDArray[np.bool_]:
    """`np.isin` for sparse numbers, several times faster."""
    ordered = np.append(np.sort(others), -1)
    among: NDArray[np.bool_] = ordered[np.searchsorted(ordered[:-1], values)] == values
    return among


def _number(captions: list[list[str]], lengths: Integers, size: int) -> list[Grams]:
    numbers = {word: number for number, word in enumerate(dict.fromkeys(chain(*captions)))}
    words = np.fromiter(map(numbers.__getitem__, chain(*captions)), np.int64)
    owner = np.repeat(np.arange(len(captions)), lengths)
    end = np.cumsum(lengths)[owner]
    start, gram = np.arange(len(words)), words
    orders = [_occurrences(owner, gram, size)]
    for extra in range(1, LONGEST):  # an n-gram is an (n-1)-gram and one more word
        fits = start + extra < end[start]
        start = start[fits]
        gram = np.unique(gram[fits] * size + words[start + extra], return_inverse=True)[1]
        orders.append(_occurrences(owner[start], gram, size))
    return orders


def _occurrences(owner: Integers, gram: Integers, size: int) -> Grams:
    keys, counts = np.unique(owner * size + gram, return_counts=True)
    owner, gram = np.divmod(np.repeat(keys, counts), size)
    earlier_uses = np.arange(len(gram)) - np.repeat(np.cumsum(counts) - counts, counts)
    # Each gram owns as many token numbers as it has occurrences in all, which is enough.
    totals = np.bincount(gram)
    first_token = np.cumsum(totals) - totals
    return Grams(owner, gram, first_token[gram] + earlier_uses, np.repeat(counts, counts))
