"""Groups as numbers, and cross-validation folds that keep each group whole."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from simtl.clip import Clip
from simtl.manifest.splits import group_key

Integers = NDArray[np.int64]


def group_numbers(clips: Iterable[Clip], copies: Sequence[Hashable] = ()) -> Integers:
    """A number for each clip's group, from 0 up, whatever the order of the rows.

    `copies` has a key for each clip, such as its audio's digest. Equal keys join their groups.
    """
    keys = [group_key(clip) for clip in clips]
    parents = {key: key for key in keys}

    def root(key: str) -> str:
        while parents[key] != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    first: dict[Hashable, str] = {}
    for key, copy in zip(keys, copies, strict=False):
        low, high = sorted((root(key), root(first.setdefault(copy, key))))
        parents[high] = low
    numbers = {key: number for number, key in enumerate(sorted(set(map(root, keys))))}
    return np.array([numbers[root(key)] for key in keys], np.int64)


def stratified_group_folds(
    targets: NDArray[np.bool_], groups: Integers, most: int, seed: int = 0
) -> Integers:
    """A fold for each row of `targets`, (rows, classes): whole groups, with classes spread evenly.

    There are fewer than `most` folds where the groups, or the rows of the largest class, are fewer.
    """
    rarest = np.where(targets, targets.sum(0), len(targets) + 1).argmin(1)
    strata = np.where(targets.any(1), rarest + 1, 0)  # a row counts for its rarest class
    totals = np.bincount(strata).tolist()
    distinct, rows = np.unique(groups, return_inverse=True)
    shuffled = np.random.default_rng(seed).permutation(len(distinct))[rows]
    members: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for group, stratum in zip(shuffled.tolist(), strata.tolist(), strict=True):
        members[group][stratum] += 1

    count = min(most, len(distinct), max(totals))
    filled, sizes = [[0] * len(totals) for _ in range(count)], [0] * count
    folds = np.zeros(len(distinct), np.int64)
    # Large groups go first, each to the fold that so far has the least of its classes.
    for group in sorted(members, key=lambda group: (-members[group].total(), group)):
        held = members[group].items()
        crowding = [sum(n * fold[s] / totals[s] ** 2 for s, n in held) for fold in filled]
        folds[group] = best = min(zip(crowding, sizes, range(count), strict=True))[2]
        for stratum, number in held:
            filled[best][stratum] += number
            sizes[best] += number
    dealt: Integers = folds[shuffled]
    return dealt
