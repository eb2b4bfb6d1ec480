"""Which of a list of clips a name means, when two tools wrote its path differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

Parts = tuple[str, ...]

EXTENSION = re.compile(r"\.(wave?|flac|mp[34]|og[ag]|opus|m4a|aac|aiff?|wma|webm|mkv|mov)$", re.I)
YOUTUBE_CLIP = re.compile(r"([\w-]{11})_\d+")  # a video's id and a start time


def path_parts(name: str) -> Parts:
    return tuple(part for part in re.split(r"[/\\]", name.rstrip()) if part not in ("", "."))


def _ending(name: str) -> Parts:
    """The part of a path that does not depend on where it was written from."""
    return tuple(part for part in path_parts(name) if part not in ("..", "~"))


def _loose_ending(name: str) -> Parts:
    # macOS hands out decomposed accents; spreadsheets trim spaces; audio gets converted.
    name = EXTENSION.sub("", unicodedata.normalize("NFC", name).strip())
    return tuple(part.strip() for part in _ending(name))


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
    """Clips by position. Tried in turn: the same path, the same ending, then a looser name."""

    def __init__(self, clips: Iterable[tuple[str, Iterable[str]]]) -> None:
        self.clips = list(clips)  # each clip's name and aliases
        self.exact = {path_parts(name): clip for clip, (name, _) in enumerate(self.clips)}
        self.endings: tuple[_Endings, _Endings] | None = None

    def find(self, name: str) -> tuple[int, set[int]]:
        """How far from exact the closest matches are (0 is exact), and which they are."""
        if (clip := self.exact.get(path_parts(name))) is not None:
            return 0, {clip}
        strict, loose = self.endings = self.endings or self._index_endings()
        if clips := strict.find(_ending(name)):
            return 1, clips
        return 2, loose.find(_loose_ending(name))

    def _index_endings(self) -> tuple[_Endings, _Endings]:
        strict, loose = _Endings(), _Endings()
        for clip, (name, aliases) in enumerate(self.clips):
            strict.add(_ending(name), clip)
            parts = _loose_ending(name)
            loose.add(parts, clip)
            if parts and (video := YOUTUBE_CLIP.fullmatch(parts[-1])):
                aliases = [*aliases, video[1], f"Y{video[1]}", f"Y{video[0]}"]
            for alias in aliases:
                loose.add(_loose_ending(alias), clip)
        return strict, loose
