"""Held-out posteriors, scored. Intervals resample whole groups, whose clips are alike."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from simtl.metrics.intervals import Interval, group_intervals, weighted_interval
from simtl.metrics.measure import Floats, Measure, mean_of, ratio
from simtl.probe.fitting import Labels
from simtl.probe.windows import decide


@dataclass(frozen=True, eq=False)
class Scores:
    values: dict[str, float]  # accuracy, macro_f1 and, with several labels, map
    intervals: dict[str, Interval]
    recall: Floats  # (classes,): NaN where no clip was scored
    confusion: Floats  # (true, named): clips


def score(posteriors: Floats, labels: Labels) -> Scores:
    """With several labels, a clip counts as accurate only if all its labels are right."""
    truth, named = labels.targets, decide(posteriors, labels.multi_label)
    hits = truth & named
    measures = {
        "accuracy": mean_of((truth == named).all(1)),
        "macro_f1": Measure(np.hstack([2.0 * hits, 1.0 * truth + named]), _macro_f1),
    }
    values = {name: measure.corpus for name, measure in measures.items()}
    spans = dict(zip(measures, group_intervals([*measures.values()], labels.groups), strict=True))
    if labels.multi_label:
        values["map"] = float(_weighted_map(posteriors, truth, np.ones((len(truth), 1)))[0])
        spans["map"] = weighted_interval(partial(_weighted_map, posteriors, truth), labels.groups)
    recall = np.where(truth.any(0), hits.sum(0) / truth.sum(0).clip(1), np.nan)
    return Scores(values, spans, recall, truth.T.astype(float) @ named)


def _macro_f1(counts: Floats) -> Floats:
    """Over the classes that occur or are named."""
    twice_hits, both = np.hsplit(counts, 2)
    return ratio(ratio(twice_hits, both).sum(1), (both > 0).sum(1))


def _weighted_map(posteriors: Floats, truth: np.ndarray, weights: Floats) -> Floats:
    """(clips, weightings) -> (weightings,), over the classes that have a positive."""
    total, classes = np.zeros((2, weights.shape[1]))
    for scores, positive in zip(posteriors.T, truth.T, strict=True):
        if not positive.any():
            continue
        # Precision matters only at each positive's score, with every tie counted in.
        levels = np.unique(-scores[positive])
        entry = np.searchsorted(levels, -scores)
        gained, named = (
            _sums_by(entry, np.flatnonzero(rows), weights, len(levels))
            for rows in (positive, entry < len(levels))
        )
        recalled = gained.cumsum(0)
        total += ratio((gained * ratio(recalled, named.cumsum(0))).sum(0), recalled[-1])
        classes += recalled[-1] > 0
    return ratio(total, classes)


def _sums_by(bins: np.ndarray, rows: np.ndarray, weights: Floats, count: int) -> Floats:
    """Those rows of the weights, added up by their bins."""
    from scipy.sparse import csr_array

    sums: Floats = csr_array((np.ones(len(rows)), (bins[rows], rows)), (count, len(bins))) @ weights
    return sums
