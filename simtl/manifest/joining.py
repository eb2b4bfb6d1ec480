"""Predictions joined to references by clip, never by row order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from simtl.errors import SimtlError, counted, some_of
from simtl.manifest.caption_files import Reference, predictions_in, references_in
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
    intersection: bool = False,
    clip_column: str | None = None,
    caption_column: str | None = None,
    prediction_column: str | None = None,
) -> Joined:
    """Clips on one side only are an error, unless `intersection` is asked for.

    If the predictions lie in one split of a manifest, that split is the one scored. A named clip
    or prediction column is used in each file that has it, and one must.
    """
    tables = [ClipTable(path, clip_column) for path in prediction_files]
    truth = ClipTable(reference_file, clip_column, caption_column)
    if not any(table.table.first_of(table.chosen_clips) for table in tables):
        truth.require_chosen_clips()
    wanted = [column_name(prediction_column)] if prediction_column else []
    if wanted and not any(table.table.first_of(wanted) for table in tables):
        raise no_such_column(tables[0].table, wanted, "--prediction-column")
    systems = [predictions_in(table, prediction_column, caption_column) for table in tables]
    references = references_in(truth)
    notes = []
    if split is None and (split := _only_split(systems, references)):
        notes.append(f"Scored on the {split} split, where all the predictions lie.")
    if split is not None:
        references = _in_split(references, split, truth)

    matched = []
    for path, predictions in zip(prediction_files, systems, strict=True):
        captions, unmatched = _match(path, predictions, references)
        missing = [clip.name for clip in references if clip.name not in captions]
        gaps = [f"no prediction for {_counted(missing)}"] if missing else []
        gaps += [f"no reference for {_counted(unmatched)}"] if unmatched else []
        if gaps and not (intersection and captions):
            fix = (
                "add --partial (or --intersection) to score the rest"
                if captions
                else "check both files' names"
            )
            raise SimtlError(f"{path} against {reference_file}: {'; '.join(gaps)}; {fix}")
        notes += [f"{path.name}: {gap}." for gap in gaps]
        matched.append(captions)
    shared = {c.name: c.captions for c in references if all(c.name in one for one in matched)}
    if not shared:
        raise SimtlError(f"no clip of {reference_file} is in every file: compare fewer systems")
    predictions_by_file = [{name: captions[name] for name in shared} for captions in matched]
    return Joined(predictions_by_file, shared, len(references), notes)


def _index(references: Sequence[Reference]) -> NameIndex:
    return NameIndex((clip.name, clip.aliases) for clip in references)


def _only_split(systems: list[dict[str, str]], references: list[Reference]) -> str | None:
    if len({clip.split for clip in references}) < 2:
        return None
    index = _index(references)
    found = (index.find(name)[1] for predictions in systems for name in predictions)
    splits = {references[min(clips)].split for clips in found if len(clips) == 1}
    return splits.pop() if len(splits) == 1 else None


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
    found = {name: index.find(name) for name in predictions}
    claimed: dict[int, str] = {}
    unmatched = []
    for name in sorted(found, key=lambda name: found[name][0]):  # closer matches claim first
        distance, clips = found[name]
        if len(clips) > 1:
            options = some_of([references[clip].name for clip in sorted(clips)])
            raise SimtlError(
                f"{path}: {name} is ambiguous, it could be any of {options}; "
                "give more of its path, or choose a split with --split"
            )
        claimant = claimed.setdefault(min(clips), name) if clips else None
        if claimant is None or found[claimant][0] < distance:
            unmatched.append(name)
        elif predictions[claimant] != predictions[name]:
            raise SimtlError(
                f"{path}: {references[min(clips)].name} is ambiguous, both {claimant} and {name} "
                "could be its prediction; keep one"
            )
    return {references[clip].name: predictions[name] for clip, name in claimed.items()}, unmatched


def _counted(names: Sequence[str]) -> str:
    return f"{counted(len(names), 'clip')} ({some_of(names)})"
