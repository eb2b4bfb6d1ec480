"""What a model says of a recording."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from simtl.clip import Clip
from simtl.errors import SimtlError, some_of
from simtl.progress import note

Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # mean log-probability of its tokens, under the default length penalty
    alternatives: tuple["Caption", ...] = field(default=(), repr=False, compare=False)
    notes: tuple[str, ...] = field(default=(), repr=False, compare=False)  # what was not heard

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


@dataclass(frozen=True)
class Noted(Iterator[Result]):
    """One clip's results as they come. Once they end, `notes` has what was not heard of it."""

    results: Iterator[Result]
    notes: Sequence[str]

    def __next__(self) -> Result:
        return next(self.results)


def tell(clip: Clip, notes: Iterable[str]) -> None:
    for text in notes:
        note(f"note: {clip.name or clip.key}: {text}")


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
