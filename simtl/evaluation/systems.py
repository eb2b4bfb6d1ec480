"""The systems of a comparison as a user names them: prediction files and run folders."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from simtl.errors import SimtlError
from simtl.files import expand

MOST_SYSTEMS = 200


@dataclass(frozen=True)
class Predictions:
    name: str
    files: list[Path]  # one for each seed


def find_predictions(arguments: Sequence[str], split: str | None = None) -> list[Predictions]:
    """Each argument is PATH or NAME=PATH. Without a name, the end of the path serves as one."""
    if len(arguments) > MOST_SYSTEMS:
        raise SimtlError(f"a comparison may have {MOST_SYSTEMS} systems: give fewer")
    names, paths = zip(*map(_named, arguments), strict=True)
    files = [_files(path, split or "test") for path in paths]
    shown = [name or short for name, short in zip(names, short_names(paths), strict=True)]
    return list(map(Predictions, shown, files))


def short_names(paths: Sequence[Path]) -> list[str]:
    """As few of each path's last parts as tell it from the others."""
    parts = [_parts(path) for path in paths]
    names = []
    for path, own in zip(paths, parts, strict=True):
        endings = (own[-length:] for length in range(1, len(own) + 1))
        unique = (end for end in endings if sum(p[-len(end) :] == end for p in parts) == 1)
        names.append("/".join(next(unique, (path.name,))))
    return names


def _parts(path: Path) -> tuple[str, ...]:
    path = Path(os.path.abspath(path))  # noqa: PTH100, as a link keeps its own name
    name = path.name if path.is_dir() else path.stem
    # These two are in every run's folder, so they say nothing.
    return path.parts[1:-1] + (() if name in ("predictions", "model") else (name,))


def _named(argument: str) -> tuple[str, Path]:
    """A name may hold `=`, and so may a path, as in a study's `seed=1`."""
    cuts = [place for place, mark in enumerate(argument) if mark == "="]
    for name, path in (("", argument), *((argument[:at], argument[at + 1 :]) for at in cuts)):
        if path and os.path.exists(expand(path)):  # noqa: PTH110, as Path's raises on a long name
            return name, expand(path)
    raise SimtlError(f"{argument} does not exist: give a file of predictions, or a run's folder")


def _files(path: Path, split: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for run in sorted(path.glob("seed=*/")) or [path]:
        known = [run / f"predictions-{split}.csv", *[run / "predictions.csv"] * (split == "test")]
        if not (file := next(filter(Path.is_file, known), None)):
            raise SimtlError(
                f"{run} holds no predictions for the {split} split: "
                "write them with `simtl test --model MODEL MANIFEST -o FILE`, and give that file"
            )
        files.append(file)
    return files
