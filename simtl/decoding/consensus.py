"""Choosing the caption that agrees most with a model's other samples.

The likeliest caption is often a training caption, repeated whole. The one that shares most with
the samples keeps what the model is sure of, and drops the rest.
"""

from collections.abc import Sequence

import numpy as np

from simtl.metrics.cider import length_penalty
from simtl.metrics.measure import Floats
from simtl.metrics.ngrams import Ngrams

Scored = tuple[str, float]


def by_consensus(beams: Sequence[Scored], samples: Sequence[Scored]) -> list[Scored]:
    """All of them, first those that agree most with the samples."""
    both = [*beams, *samples]
    shares = agreement([text for text, _ in beams], [text for text, _ in samples])
    return [both[index] for index in np.argsort(-shares, kind="stable")]


def agreement(candidates: Sequence[str], samples: Sequence[str]) -> Floats:
    """Each of `[*candidates, *samples]`'s mean likeness to the samples, other than itself.

    Likeness is the cosine between n-gram sets of 1 to 4 words, lowered where lengths differ.
    """
    texts = Ngrams([*candidates, *samples], []).candidates
    count, first = len(texts.lengths), len(candidates)
    likeness = np.zeros((count, len(samples)))
    for grams in texts.grams:
        uses = np.zeros((count, int(grams.token.max(initial=0)) + 1), np.float32)
        uses[grams.owner, grams.token] = 1
        uses /= np.sqrt(np.maximum(uses.sum(1, keepdims=True), 1))
        likeness += uses @ uses[first:].T / len(texts.grams)
    likeness *= length_penalty(texts.lengths[:, None], texts.lengths[first:])
    np.fill_diagonal(likeness[first:], 0)
    others = np.maximum(len(samples) - (np.arange(count) >= first), 1)
    return np.asarray(likeness.sum(1) / others)
