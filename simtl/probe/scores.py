"""Held-out posteriors, scored. Intervals resample whole groups, whose clips are alike."""

from dataclasses import dataclass

import numpy as np

from simtl.metrics.intervals import SEED, intervals
from simtl.metrics.measure import Floats, Measure, mean_of, ratio
from simtl.probe.labels import Labels
from simtl.probe.windows import decide

MAP_RESAMPLES, RESAMPLES_AT_ONCE = 1000, 100


@dataclass(frozen=True, eq=False)
class Scores:
    values: dict[str, float]  # accuracy, macro_f1 and, with several labels, map
    intervals: dict[str, tuple[float, float]]  # 95%
    recall: Floats  # (classes,): NaN where no clip was scored
    confusion: Floats  # (true, named): clips


def score(posteriors: Floats, labels: Labels) -> Scores:
    """With several labels, a clip counts as accurate only if all its labels are right."""
    truth, named = labels.targets, decide(posteriors, labels.multi_label)
    groups = np.unique(labels.groups, return_inverse=True)[1]
    hits = truth & named
    by_clip = {
        "accuracy": mean_of((truth == named).all(1)),
        "macro_f1": Measure(np.hstack([2.0 * hits, 1.0 * truth + named]), _macro_f1),
    }
    measures = {}
    for name, measure in by_clip.items():
        sums = np.zeros((groups.max() + 1, measure.counts.shape[1]))
        np.add.at(sums, groups, measure.counts)
        measures[name] = Measure(sums, measure.formula)
    values = {name: measure.corpus for name, measure in measures.items()}
    spans = dict(zip(measures, intervals(list(measures.values())), strict=True))
    if labels.multi_label:
        values["map"], spans["map"] = _map(posteriors, truth, groups)
    recall = np.where(truth.any(0), hits.sum(0) / truth.sum(0).clip(1), np.nan)
    return Scores(values, spans, recall, truth.T.astype(float) @ named)


def _macro_f1(counts: Floats) -> Floats:
    """Over the classes that occur or are named."""
    twice_hits, both = np.hsplit(counts, 2)
    return ratio(ratio(twice_hits, both).sum(1), (both > 0).sum(1))


def _map(
    posteriors: Floats, truth: np.ndarray, groups: np.ndarray
) -> tuple[float, tuple[float, float]]:
    """No sum of counts gives it, so each resample is a weighting of the groups."""
    count, random = groups.max() + 1, np.random.default_rng(SEED)
    drawn = random.multinomial(count, np.full(count, 1 / count), MAP_RESAMPLES).astype(np.float32)
    blocks = np.split(drawn, MAP_RESAMPLES // RESAMPLES_AT_ONCE)
    maps = [_weighted_map(posteriors, truth, block.T[groups]) for block in blocks]
    low, high = np.percentile(maps, [2.5, 97.5])
    return float(_weighted_map(posteriors, truth, np.ones((len(truth), 1)))[0]), (low, high)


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
            _sums_by(entry[rows], weights[rows], len(levels))
            for rows in (positive, entry < len(levels))
        )
        found = gained.cumsum(0)
        total += ratio((gained * ratio(found, named.cumsum(0))).sum(0), found[-1])
        classes += found[-1] > 0
    return ratio(total, classes)


def _sums_by(bins: np.ndarray, rows: Floats, count: int) -> Floats:
    from scipy.sparse import csr_array

    members = csr_array((np.ones(len(bins)), (bins, np.arange(len(bins)))), (count, len(bins)))
    sums: Floats = members @ rows
    return sums
