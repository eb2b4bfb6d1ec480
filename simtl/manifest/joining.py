"""Predictions joined to references by clip, never by row order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from simtl.clip import SPLITS
from simtl.errors import SimtlError, counted, some_of
from simtl.manifest.caption_files import (
    ASK,
    Reference,
    named_predictions,
    prediction_columns,
    predictions_in,
    references_in,
)
from simtl.manifest.columns import ClipTable
from simtl.manifest.names import NameIndex
from simtl.manifest.table import column_name, no_such_column


@dataclass(frozen=True)
class Joined:
    """Every dictionary has the same keys: the references' names, in their file's order."""

    predictions: list[dict[str, str]]  # one per file
    references: dict[str, list[str]]
    listed: int  # how many clips the references hold for this split
    notes: list[str]


def join(
    prediction_files: Sequence[Path],
    reference_file: Path,
    split: str | None = None,
    partial: bool = False,
    clip_column: str | None = None,
    caption_column: str | None = None,
    prediction_column: str | None = None,
) -> Joined:
    """Clips on one side only are an error, unless a `partial` score is asked for.

    One split of a manifest is scored: by default the predictions' own, or the test split if they
    span several. A named clip or prediction column is used in each file that has it, and one must.
    """
    tables = [ClipTable(path, clip_column) for path in prediction_files]
    truth = ClipTable(reference_file, clip_column, caption_column)
    if not any(table.table.first_of(table.chosen_clips) for table in tables):
        truth.require_chosen_clips()
    wanted = [column_name(prediction_column)] if prediction_column else []
    if wanted and not any(table.table.first_of(wanted) for table in tables):
        raise no_such_column(tables[0].table, wanted, "--prediction-column")
    columns = [prediction_columns(table, prediction_column, caption_column) for table in tables]
    for table, predicted in zip(tables, columns, strict=True):
        if table.path.samefile(truth.path):
            _set_apart(predicted, truth)
    systems = list(map(predictions_in, tables, columns))
    references, notes = references_in(truth), list[str]()
    if split is not None or len({clip.split for clip in references}) > 1:
        systems, references, notes = _one_split(systems, references, split, truth)

    matched = []
    for path, predictions in zip(prediction_files, systems, strict=True):
        captions, unmatched = _match(path, predictions, references)
        missing = [clip.name for clip in references if clip.name not in captions]
        gaps = [f"no prediction for {_counted(missing)}"] if missing else []
        gaps += [f"no reference for {_counted(unmatched)}"] if unmatched else []
        if gaps and not (partial and captions):
            fix = "add --partial to score the rest" if captions else "check both files' names"
            raise SimtlError(f"{path} against {reference_file}: {'; '.join(gaps)}; {fix}")
        notes += [f"{path.name}: {gap}." for gap in gaps]
        matched.append(captions)
    shared = {c.name: c.captions for c in references if all(c.name in one for one in matched)}
    if not shared:
        raise SimtlError(f"no clip of {reference_file} is in every file: compare fewer systems")
    for table, predicted, captions in zip(tables, columns, matched, strict=True):
        copied = all(" ".join(captions[name].split()) in texts for name, texts in shared.items())
        if copied and not named_predictions(table, prediction_column):
            raise SimtlError(
                f"{table.path}: every {predicted[0]} is one of its clip's references in "
                f"{truth.path}, word for word: {ASK}"
            )
    predictions_by_file = [{name: captions[name] for name in shared} for captions in matched]
    return Joined(predictions_by_file, shared, len(references), notes)


def _index(references: Sequence[Reference]) -> NameIndex:
    return NameIndex((clip.name, clip.aliases) for clip in references)


def _set_apart(predicted: Sequence[str], truth: ClipTable) -> None:
    """Where one file holds both, the predictions' column is not among the references."""
    others = [column for column in truth.caption_columns if column not in predicted]
    if truth.caption_columns and not others:
        raise SimtlError(
            f"{truth.path}: {predicted[0]} cannot be both the predictions and the references: "
            "name two different columns with --prediction-column and --caption-column"
        )
    truth.caption_columns = others


def _one_split(
    systems: list[dict[str, str]], references: list[Reference], split: str | None, truth: ClipTable
) -> tuple[list[dict[str, str]], list[Reference], list[str]]:
    """The predictions and references of the split to score, and a note of any choice made."""
    index = _index(references)
    homes = {  # the splits that each predicted name may lie in
        name: {references[clip].split for clip in index.find(name)[1]}
        for name in set().union(*systems)
    }
    predicted = set[str | None]().union(*(home for home in homes.values() if len(home) == 1))
    notes = []
    if split is None and len(predicted) > 1:
        split = "test" if "test" in predicted else "val"
        if not predicted.issubset(SPLITS):  # such as a misspelt test, whose clips would be lost
            splits = some_of(sorted(name or "none" for name in predicted))
            raise SimtlError(
                f"the predictions lie in several splits of {truth.path} ({splits}): "
                "choose one with --split"
            )
    elif split is None and (split := next(iter(predicted), None)):
        notes.append(f"Scored on the {split} split, where all the predictions lie.")
    if split is None:
        return systems, references, notes
    references = _in_split(references, split, truth)
    split = references[0].split
    elsewhere = set(SPLITS if split in SPLITS else predicted) - {split}
    if others := {name for name, home in homes.items() if home and home <= elsewhere}:
        left_out = f"the predictions for {counted(len(others), 'clip')} of other splits"
        notes.append(f"Scored on the {split} split, without {left_out}.")
    kept = [{name: system[name] for name in system if name not in others} for system in systems]
    return kept, references, notes


def _in_split(references: list[Reference], split: str, table: ClipTable) -> list[Reference]:
    present = sorted({clip.split for clip in references if clip.split})
    wanted = split if split in present else table.meaning_of_split(split)
    if wanted not in present:
        fix = f"choose from {some_of(present)}" if present else "leave out --split"
        raise SimtlError(f"{table.path} has no clips in the split '{split}': {fix}")
    return [clip for clip in references if clip.split == wanted]


def _match(
    path: Path, predictions: Mapping[str, str], references: Sequence[Reference]
) -> tuple[dict[str, str], list[str]]:
    """Captions by the references' names, and the predicted names that have no reference."""
    index = _index(references)
    closest = {name: index.find(name) for name in predictions}
    claimed: dict[int, str] = {}
    unmatched = []
    for name in sorted(closest, key=lambda name: closest[name][0]):  # closer matches claim first
        distance, clips = closest[name]
        if len(clips) > 1:
            options = some_of([references[clip].name for clip in sorted(clips)])
            raise SimtlError(
                f"{path}: {name} is ambiguous, it could be any of {options}; "
                "give more of its path, or choose a split with --split"
            )
        claimant = claimed.setdefault(min(clips), name) if clips else None
        if claimant is None or closest[claimant][0] < distance:
            unmatched.append(name)
        elif predictions[claimant] != predictions[name]:
            raise SimtlError(
                f"{path}: {references[min(clips)].name} is ambiguous, both {claimant} and {name} "
                "could be its prediction; keep one"
            )
    return {references[clip].name: predictions[name] for clip, name in claimed.items()}, unmatched


def _counted(names: Sequence[str]) -> str:
    return f"{counted(len(names), 'clip')} ({some_of(names)})"
