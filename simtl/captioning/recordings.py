"""The files that a user means, and what to call them."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from simtl.audio import find_audio
from simtl.errors import SimtlError, some_of
from simtl.files import expand
from simtl.manifest import read_manifest
from simtl.progress import note

MANIFEST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
Paths = Iterable[str | os.PathLike[str]]


def name_recordings(
    paths: Paths, on_error: Callable[[SimtlError], None], clip_column: str | None = None
) -> dict[Path, str]:
    """The files named, the audio in the folders named and the clips of manifests, once each.

    A manifest's clip keeps the name that it has there. Any other file goes by its own name, as
    DCASE wants it. Where two would share a name, both go by their paths.
    """
    found: dict[Path, tuple[Path, str]] = {}  # by absolute path
    skipped: list[Path] = []
    for path in map(expand, paths):
        try:
            for file, name in _contents(path, skipped, clip_column):
                found.setdefault(file.absolute(), (file, name))
        except SimtlError as error:
            on_error(error)
    if others := sorted(path.name for path in skipped if path.absolute() not in found):
        note(f"skipped {len(others):,} (hidden, unreadable or not audio): {some_of(others)}")
    uses = Counter(name for _, name in found.values())
    return {file: name if uses[name] == 1 else os.fspath(file) for file, name in found.values()}


def _contents(path: Path, skipped: list[Path], clip_column: str | None) -> list[tuple[Path, str]]:
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        if not (files := find_audio(path, skipped)):
            raise SimtlError(f"{path} holds no audio files: check the folder")
        return [(file, file.name) for file in files]
    if path.suffix.lower() in MANIFEST_SUFFIXES:
        return [(clip.path, clip.name) for clip in read_manifest(path, clip_column)]
    return [(path, path.name)]
