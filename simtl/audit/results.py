"""Everything that an audit found."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from simtl.audit.effects import Effect
from simtl.audit.passport import Page
from simtl.audit.shift import Prior, Score
from simtl.audit.shortcuts import Shortcut
from simtl.data.leaks import Leak

FORMAT = "simtl audit 1"
LEAKED, UNLEAKED = "in a leaked pair", "in none"
Level = Literal["fault", "warning", "inconclusive", "note", "clear"]


@dataclass(frozen=True)
class Finding:
    level: Level
    topic: Literal["leaks", "shortcuts", "interventions", "shift"]
    title: str
    measured: str
    supports: str
    competing: str  # the explanation that the measurement does not rule out


@dataclass(frozen=True)
class LeakedPair:
    kind: str
    paths: tuple[str, str]  # as the manifest wrote them
    sides: tuple[str, str]
    offset: float | None = None  # these three are those of an `Overlap`
    seconds: float | None = None
    agreement: float | None = None

    @classmethod
    def of(cls, leak: Leak) -> Self:
        match, paths = leak.match, (leak.first.name, leak.second.name)
        figures = (match.offset, match.seconds, match.agreement) if match else ()
        return cls(leak.kind, paths, leak.sides, *(round(figure, 3) for figure in figures))


@dataclass
class Trial:
    """What a model did with the held-out clips."""

    name: str
    metric: str
    tested_on: str
    score: Score
    trained_on: list[str]  # tested clips that the model has met in training
    copies: list[str]  # others, which are re-encoded or cut copies of its training clips
    validated_on: list[str] = field(default_factory=list)  # others, which chose it, or copies
    knows_copies: bool = True  # whether its record has sketches, without which none is found
    intervened_on: int = 0
    interventions: dict[str, Effect] = field(default_factory=dict)
    by_leak: dict[str, Score] = field(default_factory=dict)
    domains: dict[str, Score] = field(default_factory=dict)
    datasets: dict[str, Score] = field(default_factory=dict)
    prior: Prior | None = None

    @property
    def met(self) -> dict[str, str]:
        """Each tested clip that is not new to the model, and how it is not."""
        return (
            dict.fromkeys(self.trained_on, "a training clip")
            | dict.fromkeys(self.copies, "a re-encoded or cut copy of a training clip")
            | dict.fromkeys(self.validated_on, "a validation clip, or a copy of one")
        )


@dataclass
class Audit:
    manifest: str
    findings: list[Finding]  # gravest first
    notes: list[str]  # what was left out, and why
    unreadable: list[str]
    kept_apart: str  # what a leak crosses: splits, folds or, with neither, groups
    leak_details: list[LeakedPair]
    shortcuts: dict[str, Shortcut]  # by what is predicted: "label", "caption words" or "split"
    passport: dict[str, dict[str, Page]]
    model: Trial | None
    sides: int = 2  # how many splits, folds, groups or datasets were compared

    @property
    def leaks(self) -> list[tuple[str, str]]:
        return [leak.paths for leak in self.leak_details]

    def as_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "leaks": self.leaks, **asdict(self)}

    def as_json(self) -> str:
        return json.dumps(self.as_dict(), indent=2, allow_nan=False) + "\n"
