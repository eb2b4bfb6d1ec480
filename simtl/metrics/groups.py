"""Clips of one group are not independent, so the bootstrap resamples whole groups."""

from collections.abc import Sequence

import numpy as np

from simtl.metrics.intervals import intervals
from simtl.metrics.measure import Integers, Measure

FEWEST_GROUPS = 5  # with fewer, a bootstrap is far too narrow: one group gives a single point

Interval = tuple[float, float] | None  # 95%; None where there are too few groups


def group_intervals(measures: Sequence[Measure], groups: Integers) -> list[Interval]:
    distinct, rows = np.unique(groups, return_inverse=True)
    if len(distinct) < FEWEST_GROUPS:
        return [None] * len(measures)
    sums = (np.column_stack([np.bincount(rows, column) for column in m.counts.T]) for m in measures)
    return list(intervals([Measure(s, m.formula) for s, m in zip(sums, measures, strict=True)]))
