"""What the files of each split and label are like."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simtl.audit.cues import CUES, STATED, Recording, Value
from simtl.data.leaks import side_order
from simtl.manifest import Clip

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Spread:
    low: float  # the 5th percentile
    median: float
    high: float  # the 95th
    unknown: int  # clips that do not say


@dataclass(frozen=True)
class Page:
    """The passport of one set of clips."""

    clips: int
    groups: int | str  # or "unknown"
    seconds: float
    stated: dict[str, dict[str, int]]  # the clips that have each rate, channel count and codec
    measured: dict[str, Spread | str]  # or "unknown"


def passport(
    recordings: Sequence[Recording], domains: Mapping[str, str]
) -> dict[str, dict[str, Page]]:
    """A page for all clips, and for each value of each column that the manifest has."""
    columns: dict[str, Callable[[Clip], Iterable[str | None]]] = {
        "all": lambda clip: ["all"],
        "split": lambda clip: [clip.split],
        "fold": lambda clip: [clip.fold],
        "domain": lambda clip: [domains.get(clip.key)],
        "label": lambda clip: clip.labels or [None],
    }
    pages = {}
    for column, values_of in columns.items():
        members = defaultdict(list)
        for recording in recordings:
            for value in values_of(recording.clip):
                members[value or UNKNOWN].append(recording)
        if set(members) != {UNKNOWN}:
            pages[column] = {name: _page(members[name]) for name in sorted(members, key=side_order)}
    return pages


def _page(recordings: Sequence[Recording]) -> Page:
    values = {cue: [recording.cues[cue] for recording in recordings] for cue in CUES}
    return Page(
        len(recordings),
        len({recording.clip.group for recording in recordings} - {None}) or UNKNOWN,
        float(np.sum(np.array(values["duration"]))),
        {cue: _counts(values[cue]) for cue in STATED},
        {cue: _spread(values[cue]) for cue in CUES if cue not in STATED},
    )


def _counts(values: Sequence[Value]) -> dict[str, int]:
    return {str(value or UNKNOWN): count for value, count in Counter(values).most_common()}


def _spread(values: Sequence[Value]) -> Spread | str:
    known = np.array([value for value in values if value is not None])
    if not len(known):
        return UNKNOWN
    low, median, high = np.percentile(known, [5, 50, 95]).tolist()
    return Spread(low, median, high, len(values) - len(known))
