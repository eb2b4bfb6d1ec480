"""Pairs of clips that lie on two sides of a split and are not independent."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from simtl.audio import fingerprints
from simtl.audio.matching import Integers, Overlap, find_matches
from simtl.clip import SPLITS, Clip
from simtl.data.identity import Encoder, read_fingerprints, sound_digests, source_digests
from simtl.errors import SimtlError, some_of
from simtl.files import Store
from simtl.progress import note, track

SAME_AUDIO, SAME_RECORDING, SAME_GROUP = KINDS = ("same audio", "same recording", "same group")
MATCHES_VERSION = 2  # raise it whenever `find_matches` would answer otherwise
FRAMES_AT_ONCE = 4_000_000  # 18 hours of audio


@dataclass(frozen=True)
class Leak:
    kind: str  # the first of KINDS that holds
    first: Clip  # on the side that comes first: train before val and test
    second: Clip
    sides: tuple[str, str]
    match: Overlap | None = None  # of the same recording; its offset is from first to second

    def __str__(self) -> str:
        first, second = (clip.name or clip.path.name for clip in (self.first, self.second))
        sides = " and ".join(self.sides)
        if self.kind == SAME_GROUP:
            return f"{first} and {second} ({sides}) share the group {self.first.group}"
        return f"{first} {'=' if self.kind == SAME_AUDIO else '~'} {second} ({sides})"


def leaks_across(
    clips: Sequence[Clip],
    sides: Sequence[str] | None = None,
    groups: Sequence[Hashable] | None = None,
    encoder: Encoder | None = None,
    digests: Sequence[str] | None = None,
) -> list[Leak]:
    """Exact copies, lossy or cut copies, and shared groups, in that order. A pair is listed once.

    `sides` and `groups` default to the clips' splits and groups, and `digests` to their
    `sound_digests`. Equal features are the same audio to an `encoder` that reads no audio.
    Of many clips with one group or sound, each is listed in some pair, not in every pair.
    """
    sides = [clip.split or "" for clip in clips] if sides is None else sides
    groups = [clip.group for clip in clips] if groups is None else groups
    if len(set(sides)) < 2:
        return []
    digests = sound_digests(clips) if digests is None else digests
    # Silent and unreadable files say nothing about their origin, so they match only by path.
    identities = [[digest or c.key for c, digest in zip(clips, digests, strict=True)]]
    if encoder and not encoder.reads_audio:
        identities.append(source_digests(encoder, clips))

    matches = {(m.first, m.second): m for m in _matches(clips, digests, numbered(sides))}
    pairs = {pair for keys in (groups, *identities) for pair in _sharing(keys, sides)}
    leaks = []
    for pair in sorted(pairs | matches.keys()):
        a, b = sorted(pair, key=lambda row: side_order(sides[row].partition(",")[0]))
        kind, match = SAME_GROUP, matches.get(pair)
        if any(keys[a] and keys[a] == keys[b] for keys in identities):
            kind, match = SAME_AUDIO, None
        elif match:
            offset = match.offset if a == match.first else 0 - match.offset
            kind, match = SAME_RECORDING, match._replace(first=a, second=b, offset=offset)
        leaks.append(Leak(kind, clips[a], clips[b], (sides[a], sides[b]), match))
    return sorted(leaks, key=lambda leak: KINDS.index(leak.kind))


def leaked_into_training(
    sources: Sequence[Sequence[Clip]], encoder: Encoder, drop: bool
) -> set[str]:
    """The keys of training clips that share their audio or their group with a held-out one.

    Lossy copies are named and kept: published splits hold some, and must stay whole.
    """
    clips = [clip for source in sources for clip in source]
    # Two manifests may use one name for different groups.
    groups = [c.group and (number, c.group) for number, each in enumerate(sources) for c in each]
    sides = ["train" if clip.split == "train" else "held out" for clip in clips]
    leaks = leaks_across(clips, sides, groups, encoder)
    grouped = {clips[row].key for pair in _sharing(groups, sides) for row in pair}
    sure = {
        leak.first.key: leak
        for leak in reversed(leaks)
        if leak.kind != SAME_RECORDING or leak.first.key in grouped
    }
    if sure:
        finding = f"training audio is also held out: {some_of(list(sure.values())[::-1], 3)}"
        if not drop:
            raise SimtlError(f"{finding}: add data.drop_leaks=true to leave it out of training")
        note(f"{finding}: left out of training")
    if kept := [leak for leak in leaks if leak.first.key not in sure]:
        note(
            f"{len({leak.second.key for leak in kept}):,} held-out clips share a recording with "
            f"training clips, which raises their scores: {some_of(kept, 3)}. "
            "They are kept; `simtl check --all` lists them"
        )
    return set(sure)


def sound_numbers(clips: Sequence[Clip]) -> Integers:
    """Exact copies of one sound get one number."""
    digests = zip(clips, sound_digests(clips), strict=True)
    return numbered(digest or clip.key for clip, digest in digests)


def numbered(keys: Iterable[Hashable]) -> Integers:
    """Equal keys get equal numbers, from 0 up."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def side_order(name: str) -> tuple[int, int, str]:
    """Train, val and test first, and fold 2 before fold 10."""
    place = SPLITS.index(name) if name in SPLITS else len(SPLITS)
    return place, len(name) if name.removeprefix("fold ").isdigit() else 2**31, name


def _matches(clips: Sequence[Clip], digests: Sequence[str], sides: Integers) -> list[Overlap]:
    """Cached, as every run on a dataset asks the same question."""
    if not any(digests):
        return []
    store = Store("matches", [fingerprints.VERSION, MATCHES_VERSION])
    key = hashlib.sha256(" ".join(digests).encode() + sides.tobytes()).hexdigest()
    if (saved := store.get(key)) is not None:
        return [Overlap(*match) for match in json.loads(saved)]

    def read(rows: list[int]) -> Iterator[fingerprints.Fingerprint]:
        return read_fingerprints([clips[row] for row in rows], [digests[row] for row in rows])

    matches = _matches_in_turns(read, sides)
    store.put(key, json.dumps(matches).encode())
    store.sync()
    return matches


def _matches_in_turns(
    read: Callable[[list[int]], Iterator[fingerprints.Fingerprint]], sides: Integers
) -> list[Overlap]:
    """The largest side meets all the others a part at a time, so memory does not grow with it."""
    largest = sides == np.bincount(sides).argmax()
    others, rows = np.flatnonzero(~largest).tolist(), np.flatnonzero(largest).tolist()
    held = dict(zip(others, read(others), strict=True))
    most = max(FRAMES_AT_ONCE, sum(map(len, held.values())))  # or the turns would be many
    best: dict[tuple[int, int], Overlap] = {}
    part, size = {}, 0
    for row, frames in zip(track(rows, "Looking for leaks"), read(rows), strict=True):
        part[row], size = frames, size + len(frames)
        if size >= most or row == rows[-1]:
            order, prints = zip(*sorted((held | part).items()), strict=True)
            for match in find_matches(prints, sides[list(order)]):
                pair = order[match.first], order[match.second]
                best.setdefault(pair, match._replace(first=pair[0], second=pair[1]))
            part, size = {}, 0
    return sorted(best.values())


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
