"""Moved to `intervals`."""

from simtl.metrics.intervals import FEWEST_GROUPS, Interval, group_intervals

__all__ = ["FEWEST_GROUPS", "Interval", "group_intervals"]
