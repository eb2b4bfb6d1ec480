"""`evaluate`: captions in, every requested score out."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from simtl.errors import SimtlError
from simtl.metrics.captions import (
    Candidates,
    References,
    tokenised_candidates,
    tokenised_references,
)
from simtl.metrics.catalogue import METRICS, Scorer, cannot_run, runnable
from simtl.metrics.cider import length_warnings
from simtl.metrics.intervals import Difference, differences, intervals
from simtl.metrics.measure import Floats, Measure


@dataclass(frozen=True)
class Scores:
    corpus: dict[str, float]
    per_clip: dict[str, Floats] = field(repr=False)  # in the order of `clips`
    clips: list[Hashable] = field(repr=False)  # the references' keys or positions
    skipped: dict[str, str]  # each metric that could not run, with the reason and the fix
    measures: dict[str, Measure] = field(repr=False)
    warnings: list[str] = field(default_factory=list)  # shown wherever the scores are
    model: str | None = None  # the checksum of the model that wrote the captions

    def made_by(self, model: str | None, warnings: Sequence[str]) -> Self:
        return replace(self, model=model, warnings=list(dict.fromkeys([*warnings, *self.warnings])))

    def __iter__(self) -> Iterator[Any]:
        """So that `corpus, per_clip = evaluate(...)` works."""
        return iter((self.corpus, self.per_clip))

    @property
    def resamplable(self) -> list[str]:
        """One clip has no spread to measure, and a vocabulary only shrinks when resampled."""
        several = len(self.clips) > 1
        return [name for name, one in self.measures.items() if several and one.total is None]

    def intervals(self) -> dict[str, tuple[float, float]]:
        """A seeded 95% bootstrap interval for each corpus score."""
        names = self.resamplable
        return dict(zip(names, intervals([self.measures[name] for name in names]), strict=True))


def evaluate(
    candidates: Candidates, references: References, metrics: Sequence[str] | None = None
) -> Scores:
    """Score one candidate per clip against that clip's references.

    Give two lists in the same order, or two dictionaries with the same keys. By default every
    metric that can run does, and the rest are listed in `skipped`. A metric asked for by name
    either arrives or raises.
    """
    by_clip = tokenised_references(references)
    scorer = Scorer(tokenised_candidates(candidates, references), list(by_clip.values()))
    if metrics is None:
        measures, skipped = _measure_all(scorer)
    else:
        measures, skipped = {name: _measure(scorer, name) for name in runnable(metrics)}, {}
    corpus = {name: measure.corpus for name, measure in measures.items()}
    per_clip = {name: measure.per_clip for name, measure in measures.items()}
    penalised = measures.keys() & {"cider_d", "spider", "spider_fl"}
    warnings = length_warnings(scorer.ngrams) if penalised else []
    return Scores(corpus, per_clip, list(by_clip), skipped, measures, warnings)


def compare(first: Scores, second: Scores) -> dict[str, Difference]:
    """The second system's lead over the first, on the same clips."""
    if first.clips != second.clips:
        raise SimtlError("a paired test needs both systems scored against the same references")
    names = [name for name in first.resamplable if name in second.measures]
    leads = differences([first.measures[n] for n in names], [second.measures[n] for n in names])
    return dict(zip(names, leads, strict=True))


def _measure(scorer: Scorer, name: str) -> Measure:
    try:
        return METRICS[name].measure(scorer)
    except SimtlError as error:
        raise cannot_run(name, error) from error


def _measure_all(scorer: Scorer) -> tuple[dict[str, Measure], dict[str, str]]:
    measures: dict[str, Measure] = {}
    skipped: dict[str, str] = {}
    for name, metric in METRICS.items():
        if failed := [part for part in metric.parts if part in skipped]:
            skipped[name] = skipped[failed[0]]
            continue
        try:
            metric.require()
            measures[name] = metric.measure(scorer)
        except SimtlError as error:
            skipped[name] = str(error)
    return measures, skipped
