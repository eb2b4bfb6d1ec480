"""A clip: a source of sound, a stretch of its time, and what is known about it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

SPLITS = ("train", "val", "test")


class Array(NamedTuple):
    samples: Any  # of any type and number of channels
    rate: float


class TarMember(NamedTuple):
    name: str
    offset: int  # of its bytes
    size: int


class ParquetCell(NamedTuple):
    name: str
    column: str
    group: int
    row: int  # within that row group


@dataclass(frozen=True, slots=True)
class Clip:
    path: Path  # absolute, from a manifest. With `held`, only what messages call it.
    captions: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    split: str | None = None  # one of SPLITS
    fold: str | None = None
    group: str | None = None  # clips that must stay on one side of a split
    name: str = ""  # the path as the manifest wrote it, then `fragment`
    start: float = 0.0  # seconds, on a player's clock
    end: float | None = None
    member: TarMember | ParquetCell | None = None  # where its file lies inside `path`
    held: bytes | Array | None = field(default=None, repr=False, compare=False)  # in memory
    track: int | None = None  # of the file's sound tracks, from 1. By default, the one that plays.
    styles: tuple[str, ...] = ()  # of each caption, if any has one

    @property
    def style(self) -> str | None:
        """That of its first caption."""
        return self.styles[0] if self.styles else None

    @property
    def styled_captions(self) -> list[tuple[str, str]]:
        """Each caption with its style, which may be empty."""
        return list(zip(self.captions, chain(self.styles, repeat("")), strict=False))

    @property
    def fragment(self) -> str:
        times = time_fragment(self.start, self.end) if self.start or self.end else ""
        return times if self.track is None else f"{times}{'&' if times else '#'}track={self.track}"

    @property
    def key(self) -> str:
        """Which audio this is, whatever is known about it."""
        inner = f"/{self.member.name}" if self.member else ""
        return f"{self.path}{inner}{self.fragment}"

    @property
    def file(self) -> Path:
        """`path`, or a member's name below it."""
        return self.path / self.member.name if self.member else self.path


def as_clip(clip: Clip | Path) -> Clip:
    return clip if isinstance(clip, Clip) else Clip(clip)


def time_fragment(start: float, end: float | None) -> str:
    """A stretch as W3C's media fragments write it, `#t=1,3.5`. Empty for a whole recording."""
    if not start and end is None:
        return ""
    times = (f"{time:f}".rstrip("0").rstrip(".") for time in (start, end) if time is not None)
    return "#t=" + ",".join(times)


def missing_audio(clips: Iterable[Clip]) -> list[Clip]:
    # Unlike Path.is_file, this also answers for a name that is too long for the file system.
    is_file = cache(os.path.isfile)  # a shard holds many clips
    return [clip for clip in clips if not is_file(str(clip.path))]
