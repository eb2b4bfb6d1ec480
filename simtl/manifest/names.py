"""Which of a list of clips a name means, when two tools wrote its path differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

Parts = tuple[str, ...]

EXTENSION = re.compile(  # of audio, video, and features that are named after their audio
    r"\.(wave?|flac|mp[34]|og[agv]|opus|m4[av]|aac|aiff?|au|caf|wma|webm|mk[av]|mov|avi"
    r"|np[yz]|pt|h5|pkl)$",
    re.IGNORECASE,
)
# A video's id, then perhaps a start and an end: ID, ID_30, ID_30.000_40.000, [ID]-[30-40].
VIDEO = re.compile(
    r"\[?([\w-]{11})(?:(?:_|\]-\[)(\d{1,9})(?:\.0+)?(?:[_-](\d{1,9})(?:\.0+)?)?)?\]?"
)
WORDS = re.compile(r"[A-Z]?[a-z_-]+\d*")  # dog_barking has eleven characters too


def path_parts(name: str) -> Parts:
    return tuple(part for part in re.split(r"[/\\]", name.rstrip()) if part not in ("", "."))


def _ending(name: str) -> Parts:
    """The part of a path that does not depend on where it was written from."""
    return tuple(part for part in path_parts(name) if part not in ("..", "~"))


def _loose_ending(name: str) -> Parts:
    # macOS hands out decomposed accents; spreadsheets trim spaces; audio gets converted.
    name = EXTENSION.sub("", unicodedata.normalize("NFC", name).strip())
    return tuple(part.strip() for part in _ending(name))


def _excerpts(name: str) -> Iterator[tuple[str, int | None]]:
    """Each way to read a name as a video and a start. AudioSet's tools put a Y before the id."""
    for part in _loose_ending(name)[-1:]:
        for found in filter(None, map(VIDEO.fullmatch, {part, part.removeprefix("Y")})):
            start, end = (int(time) if time else None for time in found.group(2, 3))
            in_milliseconds = start is not None and end is not None and end - start >= 1000
            yield found[1], (start or 0) // 1000 if in_milliseconds else start


class _Endings:
    def __init__(self) -> None:
        self.whole: defaultdict[Parts, set[int]] = defaultdict(set)
        self.tails: defaultdict[Parts, set[int]] = defaultdict(set)

    def add(self, parts: Parts, clip: int) -> None:
        self.whole[parts].add(clip)
        for start in range(len(parts)):
            self.tails[parts[start:]].add(clip)

    def find(self, parts: Parts) -> set[int]:
        """The clips whose path ends with `parts`, or else the longest that `parts` ends with."""
        shorter = (self.whole.get(parts[start:]) for start in range(1, len(parts)))
        return self.tails.get(parts) or next(filter(None, shorter), set())


class NameIndex:
    """Clips by position. Tried in turn: the same path, ending, looser name, and YouTube video."""

    def __init__(self, clips: Iterable[tuple[str, Iterable[str]]]) -> None:
        self.clips = list(clips)  # each clip's name and aliases
        self.exact = {path_parts(name): clip for clip, (name, _) in enumerate(self.clips)}

    def find(self, name: str) -> tuple[int, set[int]]:
        """How far from exact the closest matches are (0 is exact), and which they are."""
        if (clip := self.exact.get(path_parts(name))) is not None:
            return 0, {clip}
        if clips := self._strict.find(_ending(name)):
            return 1, clips
        if clips := self._loose.find(_loose_ending(name)):
            return 2, clips
        for video, start in _excerpts(name):
            starts = self._videos.get(video, {})
            if start is None:
                clips = clips.union(*starts.values())
            else:
                clips = clips | (starts.get(start) or starts.get(None, set()))
        return 3, clips

    @cached_property
    def _strict(self) -> _Endings:
        endings = _Endings()
        for clip, (name, _) in enumerate(self.clips):
            endings.add(_ending(name), clip)
        return endings

    @cached_property
    def _loose(self) -> _Endings:
        endings = _Endings()
        for clip, (name, aliases) in enumerate(self.clips):
            for each in (name, *aliases):
                endings.add(_loose_ending(each), clip)
        return endings

    @cached_property
    def _videos(self) -> dict[str, dict[int | None, set[int]]]:
        videos: dict[str, dict[int | None, set[int]]] = defaultdict(lambda: defaultdict(set))
        for clip, (name, _) in enumerate(self.clips):
            for video, start in _excerpts(name):
                if start is not None or f"Y{video}" in name or not WORDS.fullmatch(video):
                    videos[video][start].add(clip)
        return videos
