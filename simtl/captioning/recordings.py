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
    names: dict[Path, str] = {}
    skipped: list[Path] = []
    for path in map(expand, paths):
        if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
            found = {file: file.name for file in find_audio(path, skipped)}
        elif path.suffix.lower() in MANIFEST_SUFFIXES:
            found = {clip.path: clip.name for clip in read_manifest(path, clip_column)}
        else:
            found = {path: path.name}
        names |= found
        if not found:
            on_error(SimtlError(f"{path} holds no audio files: check the folder"))
    if others := sorted(path.name for path in skipped if path not in names):
        note(f"skipped {len(others):,} (hidden, unreadable or not audio): {some_of(others)}")
    uses = Counter(names.values())
    return {path: name if uses[name] == 1 else os.fspath(path) for path, name in names.items()}


def refuse_as_output(output: Path, inputs: Paths) -> None:
    """Not even `--overwrite` may replace a recording or a manifest that is being read."""
    files = filter(os.path.exists, map(expand, inputs))
    if output.is_file() and any(map(output.samefile, files)):
        raise SimtlError(f"{output} is one of the inputs: give -o another name")
