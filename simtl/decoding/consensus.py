"""Choosing the caption that agrees most with a model's own samples: minimum Bayes risk.

The likeliest caption is short and general. The samples stand for what people would write, so the
candidate that scores best against them is expected to score best against the real references.
"""

from collections.abc import Sequence

import numpy as np

from simtl.metrics.corpus_cider import CorpusCider
from simtl.metrics.tokeniser import normalise

Scored = tuple[str, float]


def by_consensus(
    candidates: Sequence[Scored], samples: Sequence[str], cider: CorpusCider
) -> list[Scored]:
    """The distinct candidates, first those with the best CIDEr-D against the samples."""
    distinct = list({text: (text, score) for text, score in reversed(candidates)}.values())[::-1]
    words = [[normalise(text) for text, _ in distinct]], [[normalise(text) for text in samples]]
    [utilities] = cider.scores(*words)
    return [distinct[index] for index in np.argsort(-utilities, kind="stable")]
