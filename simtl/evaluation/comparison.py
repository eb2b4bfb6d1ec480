"""Several systems on the same clips: each one's scores, and its paired tests against the first."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from simtl.metrics import Scores, Yardstick
from simtl.metrics.intervals import RESAMPLES, Difference, averaged, differences, intervals
from simtl.metrics.measure import Measure

LEVEL = 0.05  # the chance of any false mark in a whole table
MOST_SWAPS = 100_000
HEADLINE = "cider_d"
LOWER_IS_BETTER, UNRANKED = {"fer"}, {"vocab"}


@dataclass(frozen=True)
class System:
    name: str
    runs: Sequence[Scores]  # one for each seed
    gap: Mapping[str, float] = field(default_factory=dict)  # recall and the modality gap


@dataclass(frozen=True)
class Gain(Difference):
    corrected_p_value: float


@dataclass(frozen=True)
class Row:
    """Each dictionary but `gap` is by metric."""

    name: str
    seeds: int
    clips: int
    scores: dict[str, float]  # means over the seeds
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # 95%, over clips
    seed_deviations: dict[str, float] = field(default_factory=dict)
    differences: dict[str, Gain] = field(default_factory=dict)  # from the baseline
    gap: dict[str, float] = field(default_factory=dict)
    models: list[str] = field(default_factory=list)  # their checksums, where those are known
    warnings: list[str] = field(default_factory=list)

    def differs(self, metric: str) -> bool:
        return metric in self.differences and self.differences[metric].corrected_p_value < LEVEL


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]  # the first is the baseline
    yardsticks: list[Row]  # shown below the systems, and neither ranked nor tested
    metrics: list[str]
    listed: int  # how many clips there would be with none missing

    @property
    def headline(self) -> str:
        """The metric to show where there is room for one."""
        ranked = [metric for metric in self.metrics if metric not in UNRANKED] or self.metrics
        return HEADLINE if HEADLINE in ranked else ranked[-1]

    @property
    def tests(self) -> int:
        return sum(len(row.differences) for row in self.rows)

    @property
    def warnings(self) -> dict[str, list[str]]:
        """Each warning, with the names of the rows that it is about."""
        texts = (warning for row in self.rows for warning in row.warnings)
        return {text: [row.name for row in self.rows if text in row.warnings] for text in texts}

    def best(self, metric: str, digits: int) -> float | None:
        """Rounded, since scores that print alike are tied. Where all are tied, none is best."""
        scores = {round(row.scores[metric], digits) for row in self.rows}
        if metric in UNRANKED or len(scores) < 2:
            return None
        return min(scores) if metric in LOWER_IS_BETTER else max(scores)


def compare_systems(
    systems: Sequence[System], yardsticks: Sequence[Yardstick] = (), listed: int | None = None
) -> Comparison:
    """A system that was scored on other clips than the first is listed, but not tested."""
    runs = [run for system in systems for run in system.runs]
    metrics = [name for name in runs[0].corpus if all(name in run.corpus for run in runs)]
    tested = [name for name in metrics if all(name in run.resamplable for run in runs)]
    rows = [_row(system, metrics, tested) for system in systems]
    baseline, *others = systems
    paired = [
        (row, system)
        for row, system in zip(rows[1:], others, strict=True)
        if system.runs[0].clips == baseline.runs[0].clips
    ]
    # The least p-value is 1 / swaps, which must stay well below the level once it is corrected.
    swaps = min(max(RESAMPLES, round(4 * len(paired) * len(tested) / LEVEL)), MOST_SWAPS)
    by_system = [_differences(baseline, system, tested, swaps) for _, system in paired]
    corrected = iter(holm([gain.p_value for gains in by_system for gain in gains]))
    for (row, _), gains in zip(paired, by_system, strict=True):
        for name, gain in zip(tested, gains, strict=True):
            row.differences[name] = Gain(**asdict(gain), corrected_p_value=next(corrected))
    below = [Row(f"{y.name} caption", 1, len(y.scores.clips), y.scores.corpus) for y in yardsticks]
    return Comparison(rows, below, metrics, listed or rows[0].clips)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction, which holds however the tests depend on each other."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return [float(p) for p in np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)]]


def _differences(a: System, b: System, metrics: Sequence[str], swaps: int) -> list[Difference]:
    # Swapping needs as many runs on both sides. Repeating all of a side's keeps its mean.
    count = math.lcm(len(a.runs), len(b.runs))
    first, second = (_over_seeds([*s.runs] * (count // len(s.runs)), metrics) for s in (a, b))
    return differences(first, second, swaps)


def _over_seeds(runs: Sequence[Scores], metrics: Sequence[str]) -> list[Measure]:
    return [averaged([run.measures[name] for run in runs]) for name in metrics]


def _row(system: System, metrics: Sequence[str], tested: Sequence[str]) -> Row:
    by_seed = {name: [run.corpus[name] for run in system.runs] for name in metrics}
    return Row(
        system.name,
        len(system.runs),
        len(system.runs[0].clips),
        {name: statistics.mean(values) for name, values in by_seed.items()},
        dict(zip(tested, intervals(_over_seeds(system.runs, tested)), strict=True)),
        {name: statistics.stdev(values) for name, values in by_seed.items() if len(values) > 1},
        gap=dict(system.gap),
        models=[run.model for run in system.runs if run.model],
        warnings=list(dict.fromkeys(warning for run in system.runs for warning in run.warnings)),
    )
