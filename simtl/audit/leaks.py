"""Pairs of clips on two sides of a split that are not independent."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from simtl.audit.groups import numbered
from simtl.audit.matching import Match, find_matches
from simtl.audit.passport import UNKNOWN, in_order
from simtl.audit.survey import Recording
from simtl.data.leaks import sound_digests
from simtl.manifest import Clip

SAME_AUDIO, SAME_RECORDING, SAME_GROUP = KINDS = ("same audio", "same recording", "same group")


@dataclass(frozen=True)
class Leak:
    kind: str  # the first of KINDS that holds
    paths: tuple[str, str]  # as the manifest wrote them
    sides: tuple[str, str]
    offset: float | None = None  # these three are those of a `Match`
    seconds: float | None = None
    agreement: float | None = None


def parting_columns(clips: Sequence[Clip]) -> list[str]:
    """Of split and fold, those that part these clips. A manifest of one split has no two sides."""
    return [name for name in ("split", "fold") if len({getattr(c, name) for c in clips}) > 1]


def sides_of(clips: Sequence[Clip]) -> list[str]:
    """What must stay apart: splits and folds or, with neither, groups, as any split parts them."""
    if not parting_columns(clips):
        return [f"group {clip.group}" if clip.group else f"clip {clip.name}" for clip in clips]
    return [
        ", ".join(filter(None, [clip.split, clip.fold and f"fold {clip.fold}"])) or UNKNOWN
        for clip in clips
    ]


def find_leaks(
    recordings: Sequence[Recording], sides: Sequence[str], groups: Sequence[Hashable]
) -> list[Leak]:
    """A pair is listed once. A clip whose group is None has none."""
    matches = find_matches([recording.fingerprint for recording in recordings], numbered(sides))
    found: dict[tuple[int, int], tuple[str, Match | None]] = {}
    found |= dict.fromkeys(_sharing(groups, sides), (SAME_GROUP, None))
    found |= {(match.first, match.second): (SAME_RECORDING, match) for match in matches}
    digests = _digests(recordings, sides)
    found |= dict.fromkeys(_sharing(digests, sides), (SAME_AUDIO, None))

    leaks = []
    for pair, (kind, match) in sorted(found.items()):
        a, b = sorted(pair, key=lambda index: in_order(sides[index].partition(",")[0]))
        paths, apart = (recordings[a].clip.name, recordings[b].clip.name), (sides[a], sides[b])
        if digests[a] and digests[a] == digests[b]:
            leaks.append(Leak(SAME_AUDIO, paths, apart))
        elif match:
            offset = match.offset if a == match.first else 0 - match.offset
            figures = (round(x, 3) for x in (offset, match.seconds, match.agreement))
            leaks.append(Leak(kind, paths, apart, *figures))
        else:
            leaks.append(Leak(kind, paths, apart))
    return sorted(leaks, key=lambda leak: KINDS.index(leak.kind))


def _digests(recordings: Sequence[Recording], sides: Sequence[str]) -> list[str]:
    """Equal samples have equal fingerprints and levels, so only such clips are decoded again."""
    outlines = [(hash(each.fingerprint.tobytes()), each.cues["loudness"]) for each in recordings]
    suspects = sorted({index for pair in _sharing(outlines, sides) for index in pair})
    digests = sound_digests([recordings[index].clip for index in suspects])
    known = dict(zip(suspects, digests, strict=True))
    return [known.get(index, "") for index in range(len(recordings))]


def _sharing(keys: Sequence[Hashable], sides: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Pairs each clip with one on another side that has its key: a long list, but not a square."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        if key:
            members[key].append(index)
    for first, *rest in members.values():
        if across := [index for index in rest if sides[index] != sides[first]]:
            yield from ((first, index) for index in across)
            beside = (index for index in rest if sides[index] == sides[first])
            yield from ((min(index, across[0]), max(index, across[0])) for index in beside)
