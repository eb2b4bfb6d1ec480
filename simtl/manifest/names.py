"""Which of a list of clips a name means, when two tools wrote its path differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

Parts = tuple[str, ...]

SOUNDS = "wave?|flac|mp[34]|og[agv]|opus|m4[av]|aac|aiff?|au|caf|wma|webm|mk[av]|mov|avi"
AUDIO = re.compile(rf"\.({SOUNDS}|wv|sph|amr|ac3)$", re.IGNORECASE)  # or video
# Also of features that are named after their audio.
EXTENSION = re.compile(rf"\.({SOUNDS}|np[yz]|pt|h5|pkl)$", re.IGNORECASE)
FRAGMENT = re.compile(r"#t=(\d+(?:\.\d+)?)(?:,(\d+(?:\.\d+)?))?$")  # a segment's start and end
# A video's id, then perhaps a start and an end: ID, ID_30, ID_30.000_40.000, [ID]-[30-40].
VIDEO = re.compile(
    r"\[?([\w-]{11})(?:(?:_|\]-\[)(\d{1,9})(?:\.0+)?(?:[_-](\d{1,9})(?:\.0+)?)?)?\]?"
)
WORDS = re.compile(r"[A-Z]?[a-z_-]+\d*")  # dog_barking has eleven characters too


def split_fragment(name: str) -> tuple[str, float, float | None]:
    """A segment's name as its file's, its start and its end."""
    if "#t=" not in name or not (times := FRAGMENT.search(name.rstrip())):
        return name, 0.0, None
    return name[: times.start()], float(times[1]), float(times[2]) if times[2] else None


def path_parts(name: str) -> Parts:
    parts = name.rstrip().replace("\\", "/").split("/")
    return tuple([part for part in parts if part not in ("", ".")])


def _ending(parts: Parts) -> Parts:
    """The part of a path that does not depend on where it was written from."""
    return tuple([part for part in parts if part not in ("..", "~")])


def _loose_ending(name: str) -> Parts:
    # macOS hands out decomposed accents; spreadsheets trim spaces; audio gets converted.
    file, mark, times = unicodedata.normalize("NFC", name).strip().partition("#t=")
    name = EXTENSION.sub("", file) + mark + times
    return tuple(map(str.strip, _ending(path_parts(name))))


def _excerpts(ending: Parts) -> Iterator[tuple[str, int | None]]:
    """Each way to read a name as a video and a start. AudioSet's tools put a Y before the id."""
    for part in ending[-1:]:
        for match in filter(None, map(VIDEO.fullmatch, {part, part.removeprefix("Y")})):
            video, start, end = match.groups()
            unit = 1000 if end and int(end) - int(start) >= 1000 else 1  # some count milliseconds
            yield video, int(start) // unit if start else None


class _Endings:
    def __init__(self, paths: Iterable[tuple[Parts, int]]) -> None:
        self.whole: defaultdict[Parts, list[int]] = defaultdict(list)
        self.longer: defaultdict[Parts, list[int]] = defaultdict(list)  # by each of their tails
        for parts, clip in paths:
            self.whole[parts].append(clip)
            for start in range(1, len(parts)):
                self.longer[parts[start:]].append(clip)

    def find(self, parts: Parts) -> set[int]:
        """The clips whose path ends with `parts`, or else the longest that `parts` ends with."""
        if parts and (parts in self.whole or parts in self.longer):
            return {*self.whole.get(parts, ()), *self.longer.get(parts, ())}
        for start in range(1, len(parts)):
            if clips := self.whole.get(parts[start:]):
                return set(clips)
        return set()


class NameIndex:
    """Clips by position. Tried in turn: the same path, ending, looser name, and YouTube video."""

    def __init__(self, clips: Iterable[tuple[str, Iterable[str]]]) -> None:
        self.clips = list(clips)  # each clip's name and aliases
        self.paths = [path_parts(name) for name, _ in self.clips]
        self.exact = {parts: clip for clip, parts in enumerate(self.paths)}

    def find(self, name: str) -> tuple[int, set[int]]:
        """How far from exact the closest matches are (0 is exact), and which they are."""
        if (clip := self.exact.get(parts := path_parts(name))) is not None:
            return 0, {clip}
        if clips := self._strict.find(_ending(parts)):
            return 1, clips
        if clips := self._loose.find(ending := _loose_ending(name)):
            return 2, clips
        for video, start in _excerpts(ending):
            starts = self._videos.get(video, {})
            if start is None:
                clips.update(*starts.values())
            else:
                clips.update(starts.get(start) or starts.get(None, ()))
        return 3, clips

    @cached_property
    def _strict(self) -> _Endings:
        return _Endings((_ending(parts), clip) for clip, parts in enumerate(self.paths))

    @cached_property
    def _loose_paths(self) -> list[tuple[Parts, int]]:
        return [(_loose_ending(name), clip) for clip, (name, _) in enumerate(self.clips)]

    @cached_property
    def _loose(self) -> _Endings:
        aliases = [(_loose_ending(a), n) for n, (_, names) in enumerate(self.clips) for a in names]
        return _Endings(self._loose_paths + aliases)

    @cached_property
    def _videos(self) -> dict[str, dict[int | None, list[int]]]:
        """Each video's clips, by their starts."""
        videos: defaultdict[str, dict[int | None, list[int]]] = defaultdict(dict)
        for ending, clip in self._loose_paths:
            for video, start in _excerpts(ending):
                if start is not None or video != ending[-1] or not WORDS.fullmatch(video):
                    videos[video].setdefault(start, []).append(clip)
        return videos
