"""How far a score would move on other clips like these: the bootstrap over clips."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simtl.metrics.measure import Floats, Measure

RESAMPLES = 2000
SEED = 0
DRAWS_AT_ONCE = 2**18  # bounds the memory, whatever the number of clips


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


def differences(first: Sequence[Measure], second: Sequence[Measure]) -> list[Difference]:
    """Paired: a bootstrap for each interval, and approximate randomisation for each p-value."""
    drawn = _draw([*first, *second])
    # Were the systems alike, swapping their captions on any set of clips would change nothing.
    gaps = [Measure(b.counts - a.counts, a.formula) for a, b in zip(first, second, strict=True)]
    swaps = _draw(gaps, coin_flips=True)
    found = []
    for index, (a, b) in enumerate(zip(first, second, strict=True)):
        value, swap = b.corpus - a.corpus, swaps[index]
        resampled = b.formula(drawn[len(first) + index]) - a.formula(drawn[index])
        chance = b.formula(b.counts.sum(axis=0) - swap) - a.formula(a.counts.sum(axis=0) + swap)
        as_large = int((np.abs(chance) >= abs(value) - 1e-12).sum())
        found.append(Difference(value, _middle(resampled), (as_large + 1) / (RESAMPLES + 1)))
    return found


def _draw(measures: Sequence[Measure], coin_flips: bool = False) -> list[Floats]:
    """Each measure's counts summed over the same random sets of clips: (RESAMPLES, k) each."""
    if not measures:
        return []
    counts = np.hstack([measure.counts for measure in measures])
    clips, random = len(counts), np.random.default_rng(SEED)
    step = max(DRAWS_AT_ONCE // clips, 1)
    sums = []
    for start in range(0, RESAMPLES, step):
        rows = min(step, RESAMPLES - start)
        weights = random.integers(2 if coin_flips else clips, size=(rows, clips))
        if not coin_flips:  # from which clips were drawn to how often each was
            weights += np.arange(rows)[:, None] * clips
            weights = np.bincount(weights.ravel(), minlength=rows * clips).reshape(rows, clips)
        sums.append(weights.astype(np.float64) @ counts)
    ends = np.cumsum([measure.counts.shape[1] for measure in measures])
    return np.hsplit(np.vstack(sums), ends[:-1])


def _middle(values: Floats) -> tuple[float, float]:
    ordered, tail = np.sort(values), RESAMPLES // 40  # 2.5% on each side
    return float(ordered[tail]), float(ordered[-tail - 1])
