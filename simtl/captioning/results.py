"""What a model says of a recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from simtl.errors import SimtlError, some_of


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # mean log-probability of its tokens, under the default length penalty
    alternatives: tuple["Caption", ...] = field(default=(), repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @classmethod
    def best_of(cls, scored: Iterable[tuple[str, float]]) -> "Caption":
        """The first of `scored`, with the rest as its alternatives."""
        scores: dict[str, float] = {}
        for text, score in scored:
            scores.setdefault(text, score)  # other tokens can spell the same words
        best, *others = (cls(*pair) for pair in scores.items())
        return cls(best.text, best.score, tuple(others))

    def top(self, count: int | None = None) -> list["Caption"]:
        """This caption and its alternatives, best first."""
        return [self, *self.alternatives][:count]


SILENCE = Caption("silence", 0.0)  # no model is asked: most would invent a sound


@dataclass(frozen=True)
class Cue:
    """A caption and its time, in seconds."""

    start: float
    end: float
    caption: Caption

    @property
    def text(self) -> str:
        return self.caption.text


def times_and_caption(result: Caption | Cue) -> tuple[list[float], Caption]:
    if isinstance(result, Caption):
        return [], result
    return [result.start, result.end], result.caption


@dataclass(frozen=True)
class Match:
    """A moment of a recording, and its cosine similarity to a query."""

    path: Path
    start: float
    end: float
    score: float


class CaptionError(SimtlError):
    """Some clips of a list were bad. `results` has every clip's caption or error, in order."""

    def __init__(self, results: Sequence[Caption | SimtlError]) -> None:
        self.results = results
        errors = [result for result in results if isinstance(result, SimtlError)]
        super().__init__(f"{len(errors)} of {len(results)} clips failed: {some_of(errors, 3)}")
