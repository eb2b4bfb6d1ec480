"""Choosing the caption that agrees most with a model's own samples.

The likeliest caption is often a training caption, repeated whole. The one that shares most with
the samples keeps what the model is sure of. Samples only vote, as many of them are not fluent.
"""

from collections.abc import Sequence

import numpy as np

from simtl.metrics.cider import length_penalty
from simtl.metrics.measure import Floats
from simtl.metrics.ngrams import Ngrams

Scored = tuple[str, float]


def by_consensus(beams: Sequence[Scored], samples: Sequence[Scored]) -> list[Scored]:
    """The beams, first those that agree most with the samples."""
    votes = agreement([text for text, _ in beams], [text for text, _ in samples])
    return [beams[index] for index in np.argsort(-votes, kind="stable")]


def agreement(candidates: Sequence[str], samples: Sequence[str]) -> Floats:
    """Each candidate's likeness to the samples, summed.

    Likeness is the mean cosine between n-grams of 1 to 4 words, lowered where lengths differ.
    """
    texts, first = Ngrams([*candidates, *samples], []).candidates, len(candidates)
    likeness = np.zeros((first, len(samples)))
    for grams in texts.grams:
        uses = np.zeros((len(texts.lengths), grams.token.max(initial=0) + 1), np.float32)
        uses[grams.owner, grams.token] = 1
        uses /= np.sqrt(np.maximum(uses.sum(1, keepdims=True), 1))
        likeness += uses[:first] @ uses[first:].T / len(texts.grams)
    likeness *= length_penalty(texts.lengths[:first, None], texts.lengths[first:])
    return np.asarray(likeness.sum(1))
