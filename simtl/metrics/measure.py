"""One metric's result, in a form that can be resampled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Measure:
    """A score is a formula over counts: a clip's own, or their sum over any set of clips.

    That is why corpus BLEU and METEOR are not the means of their per-clip values.
    """

    counts: Floats  # (clips, k)
    formula: Callable[[Floats], Floats]  # (n, k) -> (n,)
    total: float | None = None  # a corpus value that no sum gives, and so has no interval

    @property
    def per_clip(self) -> Floats:
        return self.formula(self.counts)

    @property
    def corpus(self) -> float:
        if self.total is not None:
            return self.total
        return float(self.formula(self.counts.sum(axis=0, keepdims=True))[0])


def mean_of(per_clip: ArrayLike) -> Measure:
    values = np.asarray(per_clip, dtype=np.float64)
    return Measure(np.column_stack([values, np.ones_like(values)]), _first_over_second)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Zero where the denominator is."""
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), 0.0)


def _first_over_second(counts: Floats) -> Floats:
    return counts[:, 0] / counts[:, 1]
