"""How far a score would move on other clips like these: the bootstrap, over clips or groups."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from simtl.metrics.measure import Floats, Integers, Measure

RESAMPLES = 2000
SEED = 0
DRAWS_AT_ONCE = 2**18  # bounds the memory, whatever the number of clips
FEWEST_GROUPS = 5  # with fewer, a bootstrap is far too narrow: one group gives a single point

Interval = tuple[float, float] | None  # 95%; None where there are too few groups


@dataclass(frozen=True)
class Difference:
    """The second system's score minus the first's."""

    value: float
    interval: tuple[float, float]  # 95%
    p_value: float  # two-sided


def intervals(measures: Sequence[Measure]) -> list[tuple[float, float]]:
    """95% percentile intervals."""
    scores = (m.formula(sums) for m, sums in zip(measures, _draw(measures), strict=True))
    return [_middle(values) for values in scores]


def group_intervals(measures: Sequence[Measure], groups: Integers) -> list[Interval]:
    """The clips of a group are not independent, so whole groups are resampled."""
    distinct, rows = np.unique(groups, return_inverse=True)
    if len(distinct) < FEWEST_GROUPS:
        return [None] * len(measures)

    def by_group(measure: Measure) -> Measure:
        sums = np.column_stack([np.bincount(rows, column) for column in measure.counts.T])
        return Measure(sums.astype(np.float64), measure.formula)

    return list(intervals([by_group(measure) for measure in measures]))


def weighted_interval(statistic: Callable[[Floats], Floats], groups: Integers) -> Interval:
    """For a score that no sum of counts gives, such as mAP.

    `statistic` takes how often each clip was drawn, (clips, resamples), and gives (resamples,).
    """
    distinct, rows = np.unique(groups, return_inverse=True)
    if len(distinct) < FEWEST_GROUPS:
        return None
    drawn = _weights(len(distinct), step=100)
    return _middle(np.concatenate([statistic(np.ascontiguousarray(w.T[rows])) for w in drawn]))


def paired(first: Measure, second: Measure) -> Measure:
    """The second score minus the first, on the same clips, so that both are resampled together."""

    def gap(sums: Floats) -> Floats:
        before, after = np.hsplit(sums, 2)
        return second.formula(after) - first.formula(before)

    return Measure(np.hstack([first.counts, second.counts]), gap)


def averaged(runs: Sequence[Measure]) -> Measure:
    """The mean score of several runs on the same clips, such as the seeds of one system."""

    def mean(sums: Floats) -> Floats:
        parts = zip(runs, np.hsplit(sums, len(runs)), strict=True)
        scores: Floats = np.mean([run.formula(part) for run, part in parts], axis=0)
        return scores

    return Measure(np.hstack([run.counts for run in runs]), mean)


def differences(
    first: Sequence[Measure], second: Sequence[Measure], swaps: int | None = None
) -> list[Difference]:
    """Paired: a bootstrap for each interval, and approximate randomisation for each p-value.

    No p-value can be under 1 / (swaps + 1), so a correction for many tests needs more swaps.
    """
    swaps = swaps or RESAMPLES
    pairs = list(zip(first, second, strict=True))
    spans = intervals([paired(a, b) for a, b in pairs])
    # Were the systems alike, swapping their captions on any set of clips would change nothing.
    swapped = _draw([Measure(b.counts - a.counts, a.formula) for a, b in pairs], swaps)
    leads = []
    for (a, b), span, swap in zip(pairs, spans, swapped, strict=True):
        value = b.corpus - a.corpus
        chance = b.formula(b.counts.sum(axis=0) - swap) - a.formula(a.counts.sum(axis=0) + swap)
        as_large = int((np.abs(chance) >= abs(value) - 1e-12).sum())
        leads.append(Difference(value, span, (as_large + 1) / (swaps + 1)))
    return leads


def _draw(measures: Sequence[Measure], swaps: int = 0) -> list[Floats]:
    """Each measure's counts summed over the same random sets of clips: (sets, k) each."""
    if not measures:
        return []
    counts = np.hstack([measure.counts for measure in measures])
    step = max(DRAWS_AT_ONCE // len(counts), 1)
    sums = [weights @ counts for weights in _weights(len(counts), step, swaps)]
    ends = np.cumsum([measure.counts.shape[1] for measure in measures])
    return np.hsplit(np.vstack(sums), ends[:-1])


def _weights(clips: int, step: int, swaps: int = 0) -> Iterator[Floats]:
    """How often each clip is drawn, in blocks of (step, clips). For `swaps`, a coin decides."""
    random, count = np.random.default_rng(SEED), swaps or RESAMPLES
    for start in range(0, count, step):
        rows = min(step, count - start)
        weights = random.integers(2 if swaps else clips, size=(rows, clips))
        if not swaps:  # from which clips were drawn to how often each was
            weights += np.arange(rows)[:, None] * clips
            weights = np.bincount(weights.ravel(), minlength=rows * clips).reshape(rows, clips)
        yield weights.astype(np.float64)


def _middle(values: Floats) -> tuple[float, float]:
    ordered, tail = np.sort(values), RESAMPLES // 40  # 2.5% on each side
    return float(ordered[tail]), float(ordered[-tail - 1])
