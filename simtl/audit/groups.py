"""Clips' groups, and other keys, as numbers."""

from collections.abc import Iterable

from simtl.data.leaks import numbered
from simtl.manifest import Clip
from simtl.metrics.measure import Integers


def group_numbers(clips: Iterable[Clip]) -> Integers:
    """A clip with no group is a group of its own."""
    return numbered(clip.group or clip.path for clip in clips)
