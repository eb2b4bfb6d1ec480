"""Choosing among a clip's captions: by consensus, and by their similarity to the sound.

Consensus is minimum Bayes risk. The likeliest caption is short and general. The model's samples
stand for what people would write, so the candidate that scores best against them is expected to
score best against the real references.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from simtl.metrics.corpus_cider import CorpusCider
from simtl.metrics.measure import Floats
from simtl.metrics.tokeniser import normalise

Scored = tuple[str, float]


def distinct(candidates: Iterable[Scored]) -> list[Scored]:
    """Each text once, with its first score. Other tokens can spell the same words."""
    scores: dict[str, float] = {}
    for text, score in candidates:
        scores.setdefault(text, score)
    return list(scores.items())


def consensus(candidates: Sequence[Scored], samples: Sequence[str], cider: CorpusCider) -> Floats:
    """Each candidate's CIDEr-D against the samples."""
    words = [[normalise(text) for text, _ in candidates]], [[normalise(text) for text in samples]]
    return cider.scores(*words)[0]


def blend(merits: Floats, similarities: Floats, weight: float) -> Floats:
    """Their weighted mean. Each is in units of its own, so both are first made z-scores."""
    first, second = ((x - x.mean()) / (x.std() + 1e-12) for x in (merits, similarities))
    blended: Floats = (1 - weight) * first + weight * second
    return blended.round(6)  # so that ties are ties


def best_first(candidates: Sequence[Scored], merits: Floats) -> list[Scored]:
    return [candidates[index] for index in np.argsort(-merits, kind="stable")]
