"""`evaluate`: captions in, scores out, and the yardsticks that say what a score is worth."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

from simtl.errors import SimtlError, some_of
from simtl.metrics.catalogue import METRICS, NGRAM_METRICS, Scorer, cannot_run, runnable
from simtl.metrics.cider import constant_cider_d, length_warnings
from simtl.metrics.intervals import Difference, differences, intervals
from simtl.metrics.measure import Floats, Measure
from simtl.metrics.ngrams import Ngrams
from simtl.metrics.tokeniser import tokenise

Candidates = Sequence[str] | Mapping[Any, str]
References = Sequence[Sequence[str]] | Mapping[Any, Sequence[str]]

MOST_CHARACTERS = 5000  # the longest caption in AudioCaps and Clotho has under 300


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


@dataclass(frozen=True)
class Yardstick:
    name: str  # "constant" or "human"
    description: str
    scores: Scores
    caption: str | None = None  # the constant one


def evaluate(
    candidates: Candidates, references: References, metrics: Sequence[str] | None = None
) -> Scores:
    """Score one candidate per clip against that clip's references.

    Give two lists in the same order, or two dictionaries with the same keys. By default every
    metric that can run does, except BERTScore, and the rest are listed in `skipped`. A metric
    asked for by name either arrives or raises.
    """
    by_clip = _tokenised_references(references)
    scorer = Scorer(_tokenised_candidates(candidates, references), list(by_clip.values()))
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


def yardsticks(
    references: References,
    pool: Iterable[str] | None = None,
    metrics: Sequence[str] = NGRAM_METRICS,
) -> list[Yardstick]:
    """Those of the two yardsticks that these references allow; each needs two clips.

    The constant caption is the one in `pool` (by default, among the references) with the best
    CIDEr-D here. The human row scores each clip's first reference against its others.
    """
    clips = list(_tokenised_references(references).values())
    sticks = []
    if len(clips) > 1:
        captions = sorted(set(map(tokenise, pool or ())) or set(chain(*clips)))
        best = captions[constant_cider_d(Ngrams(captions, clips)).argmax()]
        scores = evaluate([best] * len(clips), clips, metrics)
        sticks.append(Yardstick("constant", "the best constant caption", scores, best))
    several = [captions for captions in clips if len(captions) > 1]
    if len(several) > 1:
        scores = evaluate([c[0] for c in several], [c[1:] for c in several], metrics)
        sticks.append(Yardstick("human", "one reference against the others", scores))
    return sticks


def _measure(scorer: Scorer, name: str) -> Measure:
    try:
        return METRICS[name].measure(scorer)
    except SimtlError as error:
        raise cannot_run(name, error) from error


def _measure_all(scorer: Scorer) -> tuple[dict[str, Measure], dict[str, str]]:
    measures: dict[str, Measure] = {}
    skipped: dict[str, str] = {}
    for name, metric in METRICS.items():
        if metric.on_request:
            continue
        if failed := [part for part in metric.parts if part in skipped]:
            skipped[name] = skipped[failed[0]]
            continue
        try:
            metric.require()
            measures[name] = metric.measure(scorer)
        except SimtlError as error:
            skipped[name] = str(error)
    return measures, skipped


def _tokenised_references(references: References) -> dict[Hashable, list[str]]:
    """By clip: a mapping's keys, or a list's positions."""
    tokenised = {}
    for clip, captions in _by_clip(references).items():
        if isinstance(captions, str) or not isinstance(captions, Iterable):
            captions = [captions]
        tokenised[clip] = [_tokenised(clip, caption) for caption in captions]
        if not tokenised[clip] or not all(tokenised[clip]):
            raise SimtlError(f"clip {clip!r} has no reference or an empty one: write or remove it")
    if not tokenised:
        raise SimtlError("there are no clips to score")
    return tokenised


def _tokenised_candidates(candidates: Candidates, references: References) -> list[str]:
    """In the order of the references."""
    if isinstance(candidates, Mapping) != isinstance(references, Mapping):
        raise SimtlError("give candidates and references both as lists or both as dictionaries")
    captions, clips = _by_clip(candidates), _by_clip(references)
    if captions.keys() != clips.keys():
        unpaired = [clip for clip in {**captions, **clips} if (clip in captions) != (clip in clips)]
        raise SimtlError(
            f"{len(captions)} candidates for {len(clips)} clips with references; "
            f"these clips are on one side only: {some_of(unpaired)}"
        )
    return [_tokenised(clip, captions[clip]) for clip in clips]


def _by_clip(values: Sequence[Any] | Mapping[Any, Any]) -> Mapping[Hashable, Any]:
    if isinstance(values, str):
        raise SimtlError("give a list with one entry per clip, not a single string")
    return values if isinstance(values, Mapping) else dict(enumerate(values))


def _tokenised(clip: Hashable, caption: object) -> str:
    if not isinstance(caption, str):
        raise SimtlError(f"clip {clip!r}: a caption must be a string, not {type(caption).__name__}")
    if len(caption) > MOST_CHARACTERS:
        raise SimtlError(
            f"clip {clip!r}: a caption has {len(caption):,} characters; "
            f"the most that can be scored is {MOST_CHARACTERS:,}"
        )
    return tokenise(caption)
