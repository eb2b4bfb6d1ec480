"""Each variant's seeds as one row, compared with the baseline's."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simtl.metrics import Scores, evaluate
from simtl.metrics.intervals import Difference, differences, intervals
from simtl.metrics.measure import Measure, mean_of
from simtl.training.ablation.outcome import Outcome

TESTED = "cider_d"


@dataclass(frozen=True)
class Row:
    name: str
    seeds: int
    clips: int
    scores: dict[str, float]  # means over seeds
    interval: tuple[float, float]  # of TESTED, over clips
    seed_deviation: float | None
    difference: Difference | None  # from the baseline, if they share their clips
    gap: dict[str, float]


def summarise(
    outcomes: Mapping[str, Sequence[Outcome]], baseline: str, metrics: Sequence[str]
) -> list[Row]:
    names = list(dict.fromkeys([*metrics, TESTED]))
    scores = {
        variant: [evaluate(run.captions, run.references, names) for run in runs]
        for variant, runs in outcomes.items()
    }
    rows = []
    for variant, runs in outcomes.items():
        tested, difference = _pooled(scores[variant]), None
        base = outcomes.get(baseline) if variant != baseline else None
        if base and (base[0].clips, base[0].references) == (runs[0].clips, runs[0].references):
            [difference] = differences([_pooled(scores[baseline])], [tested])
        by_seed = [seed.corpus[TESTED] for seed in scores[variant]]
        rows.append(
            Row(
                variant,
                len(runs),
                len(runs[0].clips),
                _means([seed.corpus for seed in scores[variant]]),
                intervals([tested])[0],
                statistics.stdev(by_seed) if len(runs) > 1 else None,
                difference,
                _means([run.gap for run in runs]),
            )
        )
    return rows


def _pooled(seeds: Sequence[Scores]) -> Measure:
    """CIDEr-D is a mean over clips, so the seeds can be averaged clip by clip."""
    return mean_of(np.mean([seed.per_clip[TESTED] for seed in seeds], axis=0))


def _means(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: statistics.fmean(run[name] for run in runs) for name in runs[0]}
