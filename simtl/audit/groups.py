"""Clips' groups, and other keys, as numbers."""

from collections.abc import Hashable, Iterable

import numpy as np

from simtl.manifest import Clip
from simtl.metrics.measure import Integers


def numbered(keys: Iterable[Hashable]) -> Integers:
    """Equal keys get equal numbers, from 0 up."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def group_numbers(clips: Iterable[Clip]) -> Integers:
    """A clip with no group is a group of its own."""
    return numbered(clip.group or clip.path for clip in clips)
