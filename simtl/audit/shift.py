"""Posteriors under another class prior, and the equal error rate."""

import numpy as np
from numpy.typing import ArrayLike

from simtl.errors import SimtlError
from simtl.metrics.measure import Floats

MOST_STEPS, TOLERANCE = 1000, 1e-7


def correct_posteriors(posteriors: ArrayLike, source: ArrayLike, target: ArrayLike) -> Floats:
    """(..., classes) that assume the prior `source` -> the same under the prior `target`.

    This assumes label shift: each class sounds as it did, and only the classes' shares change.
    """
    source = np.asarray(source, float)
    weights = np.divide(target, source, out=np.zeros(source.shape), where=source > 0)
    weighted = np.maximum(np.asarray(posteriors, float), 1e-12) * weights
    corrected: Floats = weighted / weighted.sum(axis=-1, keepdims=True)
    return corrected


def estimate_prior(posteriors: ArrayLike, source: ArrayLike) -> Floats:
    """The likeliest prior of unlabelled (clips, ..., classes) under label shift, by EM."""
    prior = np.asarray(source, float)
    for _ in range(MOST_STEPS):
        prior, before = correct_posteriors(posteriors, source, prior).mean(axis=0), prior
        if np.abs(prior - before).max() < TOLERANCE:
            break
    return prior


def covariate_prior(posteriors: ArrayLike) -> Floats:
    """The prior under covariate shift, where other sounds come but each means what it did."""
    prior: Floats = np.asarray(posteriors, float).mean(axis=0)
    return prior


def equal_error_rate(scores: ArrayLike, positive: ArrayLike) -> float:
    """Where misses equal false alarms on the ROC curve, drawn straight between its points."""
    positive = np.asarray(positive, bool)
    if positive.all() or not positive.any():
        raise SimtlError("an equal error rate needs clips of both classes")
    ranks = np.unique(-np.asarray(scores, float), return_inverse=True)[1] + 1
    hits, alarms = (
        np.cumsum(np.bincount(ranks, side)) / side.sum() for side in (positive, ~positive)
    )
    return float(np.interp(0, alarms - (1 - hits), alarms))
