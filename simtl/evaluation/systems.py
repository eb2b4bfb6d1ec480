"""Prediction files and run folders: what made them, and the systems that a user names by them.

A predictions file has DCASE's two columns and no more, so its origin lies in a file beside it.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from simtl.errors import SimtlError, some_of
from simtl.files import check_output, expand, save_output
from simtl.manifest.table import read_text
from simtl.metrics import Scores

MOST_SYSTEMS = 200
RUN_PREDICTIONS = ("predictions.csv", "predictions-test.csv", "predictions-val.csv")


@dataclass(frozen=True)
class Origin:
    model: str | None = None  # the checksum of its weights; an ensemble's are joined by +
    warnings: Sequence[str] = ()
    outdated: bool = False  # they lie in a run's folder, whose model is now another


@dataclass(frozen=True)
class Predictions:
    name: str
    files: list[Path]  # one for each seed


def check_predictions(path: Path, overwrite: bool, option: str = "-o") -> Path:
    path = check_output(path, overwrite, option)
    check_output(_origin_file(path), True, option)
    return path


def save_predictions(path: Path, table: str, scores: Scores, overwrite: bool) -> None:
    """The origin is written first, so that a stopped command leaves no predictions unwarned."""
    origin = {"model": scores.model, "warnings": scores.warnings, "predictions": _digest(table)}
    if scores.model or scores.warnings or _origin_file(path).exists():
        save_output(_origin_file(path), json.dumps(origin, indent=2) + "\n", overwrite=True)
    save_output(path, table, overwrite)


def read_origin(path: Path) -> Origin:
    path = expand(path)
    in_run = path.name in RUN_PREDICTIONS and (path.parent / "run.json").exists()
    saved = read_record(_origin_file(path))
    model, warnings = saved.get("model"), saved["warnings"]
    changed = False
    if "predictions" in saved:
        if changed := saved["predictions"] != _digest(read_text(path)):
            warnings.append(f"{path.name} has changed since {_origin_file(path).name} was written")
    elif in_run and path.name == RUN_PREDICTIONS[0]:  # as 0.3.0 and earlier kept them
        model = read_record(path.with_name("run.json")).get("scored")
        warnings = read_record(path.with_name("scores.json"))["notes"]
    elif in_run:
        outcome = f"{path.stem.replace('predictions', 'outcome')}.json"
        warnings = read_record(path.with_name(outcome))["notes"]

    weights = path.parent / "model" / "model.safetensors"
    if in_run and (present := _checksum(weights)):
        if model and model != present:
            warnings.append(f"{path.name} is not from the model that is now in {weights.parent}")
            return Origin(model, warnings, outdated=True)
        if not model and path.stat().st_mtime < weights.stat().st_mtime:
            warnings.append(f"{path.name} is older than {weights.parent}, and may be from another")
    return Origin(None if changed else model, warnings)


def empty_predictions(path: Path, captions: Mapping[str, str]) -> list[str]:
    empty = [name for name, caption in captions.items() if not any(map(str.isalnum, caption))]
    return [f"{path.name}: empty, and scored as such: {some_of(empty)}."] if empty else []


def find_predictions(arguments: Sequence[str], split: str | None = None) -> list[Predictions]:
    """Each argument is PATH or NAME=PATH. Without a name, the end of the path serves as one."""
    if len(arguments) > MOST_SYSTEMS:
        raise SimtlError(f"a comparison may have {MOST_SYSTEMS} systems: give fewer")
    names, paths = zip(*map(_named, arguments), strict=True)
    shown = [name.strip() or short for name, short in zip(names, short_names(paths), strict=True)]
    owners: dict[str, Path] = {}
    for name, path in zip(shown, paths, strict=True):
        if not owners.setdefault(name, path).samefile(path):
            raise SimtlError(
                f"{owners[name]} and {path} are both called {name}: name each, as in NAME=PATH"
            )
    return list(map(Predictions, shown, (_files(path, split or "test") for path in paths)))


def short_names(paths: Sequence[Path]) -> list[str]:
    """As few of each path's last parts as tell it from the others."""
    parts = [_parts(path) for path in paths]
    names = []
    for path, whole in zip(paths, parts, strict=True):
        endings = (whole[-length:] for length in range(1, len(whole) + 1))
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
        if read_origin(file).outdated:
            raise SimtlError(
                f"{file} is from an earlier model than the one in {run}: make it again with "
                f"`simtl test --model {run / 'model'} MANIFEST --split {split} -o {file} "
                "--overwrite`"
            )
        files.append(file)
    return files


def _origin_file(predictions: Path) -> Path:
    predictions = predictions.resolve() if predictions.is_symlink() else predictions
    return predictions.with_name(f"{predictions.name}.origin.json")


def _digest(table: str) -> str:
    """The same with any line endings."""
    return hashlib.sha256(" ".join(table.split()).encode(errors="surrogateescape")).hexdigest()


def read_record(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        record = dict(json.loads(read_text(path))) if path.exists() else {}
        return record | {key: [*map(str, record.get(key, ()))] for key in ("warnings", "notes")}
    except (ValueError, TypeError) as error:
        raise SimtlError(f"{path} is damaged: restore it, or make the predictions again") from error


def _checksum(weights: Path) -> str | None:
    """From the file's header, as a comparison imports no torch. Models of 0.2.0 have none."""
    try:
        with safe_open(weights, "np") as file:
            return dict(json.loads((file.metadata() or {}).get("simtl", "{}"))).get("sha256")
    except (OSError, SafetensorError):  # a run's folder may be shared without its model
        return None
