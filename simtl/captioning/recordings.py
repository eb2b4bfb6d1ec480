"""The files that a user means, and what to call them."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from simtl.audio import find_audio
from simtl.errors import SimtlError, some_of
from simtl.files import expand
from simtl.progress import note


def find_recordings(
    paths: Iterable[str | os.PathLike[str]], on_error: Callable[[SimtlError], None]
) -> list[Path]:
    """The files named and the audio at any depth in the folders named, once each."""
    found: dict[Path, None] = {}
    skipped: list[Path] = []
    for path in map(expand, paths):
        inside = find_audio(path, skipped) if path.is_dir() else [path]
        found |= dict.fromkeys(inside)
        if not inside:
            on_error(SimtlError(f"{path} holds no audio files: check the folder"))
    if names := sorted(path.name for path in skipped if path not in found):
        note(f"skipped {len(names):,} (hidden, unreadable or not audio by name): {some_of(names)}")
    return list(found)


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each file's own name, as DCASE wants it, unless two files share it."""
    uses = Counter(path.name for path in paths)
    return [path.name if uses[path.name] == 1 else os.fspath(path) for path in paths]
