"""One audio file and what is known about it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Clip:
    path: Path  # absolute
    captions: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    split: str | None = None  # one of SPLITS
    fold: str | None = None
    group: str | None = None  # clips that must stay on one side of a split
    name: str = ""  # the path as the manifest wrote it


def missing_audio(clips: Iterable[Clip]) -> list[Clip]:
    # Unlike Path.is_file, this also answers for a name that is too long for the file system.
    return [clip for clip in clips if not os.path.isfile(clip.path)]  # noqa: PTH113
