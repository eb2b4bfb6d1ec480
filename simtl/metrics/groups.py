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
    return list(intervals([_by_group(measure, rows) for measure in measures]))


def _by_group(measure: Measure, groups: Integers) -> Measure:
    """The same score from one row a group, so that resampling rows resamples groups."""
    sums = [np.bincount(groups, column) for column in measure.counts.T]
    return Measure(np.column_stack(sums).astype(float), measure.formula)
