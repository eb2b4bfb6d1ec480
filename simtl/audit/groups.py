"""Clips of one group are not independent, so they are held out and resampled together."""

from collections.abc import Hashable, Iterable

import numpy as np

from simtl.manifest import Clip
from simtl.metrics.intervals import intervals
from simtl.metrics.measure import Integers, Measure

FEWEST_GROUPS = 5  # with fewer, neither a bootstrap nor a held-out score means anything

Interval = tuple[float, float] | None  # 95%; None where there are too few groups


def numbered(keys: Iterable[Hashable]) -> Integers:
    """Equal keys get equal numbers, from 0 up."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def group_numbers(clips: Iterable[Clip]) -> Integers:
    """A clip with no group is a group of its own."""
    return numbered(clip.group or clip.path for clip in clips)


def by_group(measure: Measure, groups: Integers) -> Measure:
    """The same score from one row a group, so that resampling rows resamples groups."""
    rows = np.unique(groups, return_inverse=True)[1]
    sums = np.column_stack([np.bincount(rows, column) for column in measure.counts.T]).astype(float)
    return Measure(sums, measure.formula)


def group_intervals(measures: list[Measure], groups: Integers) -> list[Interval]:
    if len(np.unique(groups)) < FEWEST_GROUPS:
        return [None] * len(measures)
    return list(intervals([by_group(measure, groups) for measure in measures]))
