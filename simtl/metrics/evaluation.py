"""`evaluate`: captions in, every requested score out."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from simtl.errors import SimtlError
from simtl.metrics.captions import (
    Candidates,
    References,
    tokenised_candidates,
    tokenised_references,
)
from simtl.metrics.catalogue import METRICS, Scorer
from simtl.metrics.measure import Floats, Measure


@dataclass(frozen=True)
class Scores:
    corpus: dict[str, float]
    per_clip: dict[str, Floats] = field(repr=False)  # in the order of `clips`
    clips: list[Hashable] = field(repr=False)  # the references' keys or positions
    skipped: dict[str, str]  # each metric that could not run, with the reason and the fix
    measures: dict[str, Measure] = field(repr=False)

    def __iter__(self) -> Iterator[Any]:
        """So that `corpus, per_clip = evaluate(...)` works."""
        return iter((self.corpus, self.per_clip))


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
    measures, skipped = {}, {}
    for name in METRICS if metrics is None else metrics:
        try:
            measures[name] = METRICS[name].measure(scorer)
        except SimtlError as error:
            if metrics is not None:
                raise SimtlError(f"{METRICS[name].title} cannot run: {error}") from error
            skipped[name] = str(error)
    corpus = {name: measure.corpus for name, measure in measures.items()}
    per_clip = {name: measure.per_clip for name, measure in measures.items()}
    return Scores(corpus, per_clip, list(by_clip), skipped, measures)
