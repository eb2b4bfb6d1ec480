"""A manifest as a classification task: checked, with the clips that train and those that score."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simtl.data.identity import decoding_errors
from simtl.data.leaks import SAME_RECORDING, leaks_across, sound_numbers
from simtl.errors import SimtlError, some_of
from simtl.extras import require_extra
from simtl.manifest import (
    Clip,
    fold_order,
    groups_across_folds,
    groups_across_splits,
    missing_audio,
    read_manifest,
)
from simtl.manifest.folds import group_numbers, stratified_group_folds
from simtl.manifest.labels import misspelt_classes
from simtl.metrics.intervals import FEWEST_GROUPS
from simtl.metrics.measure import Integers
from simtl.probe.fitting import Labels

OWN_FOLDS = 5
MOST_CLIPS, MOST_CLASSES, MOST_FOLDS = 200_000, 1000, 1000  # FSD50K has 51,197 in 200 classes


@dataclass(frozen=True, eq=False)
class Round:
    name: str  # a fold, or the split that is scored
    train: Integers  # rows of the task
    scored: Integers


@dataclass(frozen=True, eq=False)
class Task:
    clips: list[Clip]
    classes: list[str]
    labels: Labels
    rounds: list[Round]
    protocol: str  # in words
    notes: list[str]

    @property
    def scored(self) -> Integers:
        return np.concatenate([round_.scored for round_ in self.rounds])


def read_task(
    manifest: str | Path,
    split: str | None = None,
    fold: str | None = None,
    seed: int = 0,
    drop_unreadable: bool = False,
    clip_column: str | None = None,
) -> Task:
    """Every check that needs no model. `split` or `fold` names the only part to score."""
    require_extra("probe", "librosa", "matplotlib", "scipy", "threadpoolctl", "tensorly")
    listed = read_manifest(manifest, clip_column)
    try:
        return _task(listed, split, fold, seed, drop_unreadable)
    except SimtlError as error:
        raise SimtlError(f"{manifest}: {error}") from None


def _task(listed: list[Clip], split: str | None, fold: str | None, seed: int, drop: bool) -> Task:
    if split and fold:
        raise SimtlError("a split and a fold cannot both be scored: leave one out")
    split = split.lower() if split else None if fold else _usual_split(listed)
    wanted = _with_split(listed, split) if split else [c for c in listed if c.split != "test"]
    multi_label = any(len(clip.labels) > 1 for clip in wanted)
    _check_labels(wanted, multi_label)
    if not split and (folds := len({clip.fold for clip in wanted})) > MOST_FOLDS:
        raise SimtlError(
            f"{folds:,} folds are too many: give at most {MOST_FOLDS:,}, or name that column group"
        )
    clips = _readable(wanted, drop)
    notes = []
    if len(clips) < len(wanted):
        notes.append(f"{len(wanted) - len(clips):,} missing or unreadable clips were left out.")
    if not split and (untouched := len(listed) - len(wanted)):
        notes.append(f"The {untouched:,} clips of the test split were not used.")

    classes = sorted({label for clip in clips for label in clip.labels})
    columns = {label: column for column, label in enumerate(classes)}
    targets = np.zeros((len(clips), len(classes)), bool)
    for row, clip in enumerate(clips):
        targets[row, [columns[label] for label in clip.labels]] = True
    sounds = sound_numbers(clips)
    labels = Labels(
        targets, group_numbers(clips, sounds.tolist()), np.ones(len(clips)), multi_label
    )

    if split:
        parts, protocol = [clip.split or "" for clip in clips], f"the {split} split"
    elif len({clip.fold for clip in clips if clip.fold}) > 1:
        parts = _given_folds(clips, notes)
        protocol = f"the manifest's {len(set(parts))} folds"
    else:
        parts = [
            str(number + 1)
            for number in stratified_group_folds(targets, labels.groups, OWN_FOLDS, seed)
        ]
        protocol = f"{len(set(parts))} seeded folds of whole groups"
    names = [split] if split else fold_order(set(parts))
    if fold:
        if fold not in names:
            raise SimtlError(f"there is no fold '{fold}': choose from {some_of(names, 10)}")
        names, protocol = [fold], f"fold {fold} of {protocol}"
    rounds = _rounds(names, parts, sounds, notes)
    _check_rounds(rounds, labels, classes, notes)
    sides = [part if split else f"fold {part}" for part in parts]
    if copies := [leak for leak in leaks_across(clips, sides) if leak.kind == SAME_RECORDING]:
        notes.append(f"Pairs that share a recording, left as they are: {some_of(copies, 2)}.")
    task = Task(clips, classes, labels, rounds, protocol, notes)
    if len(np.unique(labels.groups[task.scored])) < FEWEST_GROUPS:
        notes.append(f"Under {FEWEST_GROUPS} groups were scored, so there are no intervals.")
    return task


def _usual_split(clips: Sequence[Clip]) -> str | None:
    """None where there are folds to use or to make. Choosing a method spares the test split."""
    if len({clip.fold for clip in clips if clip.fold and clip.split != "test"}) > 1:
        return None
    labelled = {clip.split for clip in clips if clip.labels}
    return next((split for split in ("val", "test") if {"train", split} <= labelled), None)


def _with_split(clips: Sequence[Clip], split: str) -> list[Clip]:
    used = [clip for clip in clips if clip.split in ("train", split)]
    if split not in ("val", "test") or len({clip.split for clip in used}) < 2:
        raise SimtlError(f"it needs train clips and held-out '{split}' clips: leave out --split")
    if spanning := groups_across_splits(used):
        raise SimtlError(
            f"the group {some_of(list(spanning))} is in both train and {split}: keep each group "
            "in one split, or delete the split column"
        )
    return used


def _check_labels(clips: Sequence[Clip], multi_label: bool) -> None:
    classes = len({label for clip in clips for label in clip.labels})
    if classes < 2:
        raise SimtlError("its clips outside the test split need 2 classes: fill a label column")
    if len(clips) > MOST_CLIPS or classes > MOST_CLASSES:
        raise SimtlError(
            f"{len(clips):,} clips in {classes:,} classes are too many: "
            f"give at most {MOST_CLIPS:,} in {MOST_CLASSES:,}"
        )
    if misspelt := misspelt_classes(clips):
        raise SimtlError(f"the labels {misspelt[0]} are almost alike: spell each class one way")
    if not multi_label and (bare := [clip.name for clip in clips if not clip.labels]):
        raise SimtlError(f"there is no label for {some_of(bare)}: write one or delete the row")


def _readable(clips: Sequence[Clip], drop: bool) -> list[Clip]:
    fix = "`simtl check` lists them, and --drop-unreadable leaves them out"
    missing = missing_audio(clips)
    if missing and not drop:
        names = some_of([clip.name for clip in missing], 3)
        raise SimtlError(f"{len(missing):,} of {len(clips):,} files are missing ({names}): {fix}")
    absent = set(missing)
    clips = [clip for clip in clips if clip not in absent]
    errors = decoding_errors(clips)
    if (bad := [error for error in errors if error]) and not drop:
        raise SimtlError(f"{len(bad):,} unreadable, such as {bad[0]}; {fix}")
    good = [clip for clip, error in zip(clips, errors, strict=True) if not error]
    if not good:
        raise SimtlError("none of its audio can be read: paths are relative to the CSV file")
    return good


def _given_folds(clips: Sequence[Clip], notes: list[str]) -> list[str]:
    if loose := [clip.name for clip in clips if not clip.fold]:
        raise SimtlError(f"there is no fold for {some_of(loose)}: give every clip one, or none")
    if spanning := list(groups_across_folds(clips)):
        notes.append(f"Groups in more than one fold, left as given: {some_of(spanning)}.")
    return [clip.fold or "" for clip in clips]


def _rounds(names: list[str], parts: list[str], sounds: Integers, notes: list[str]) -> list[Round]:
    rounds, copies, part = [], np.zeros(len(parts), bool), np.array(parts)
    for name in names:
        scored = part == name
        held_out = np.isin(sounds, sounds[scored])
        copies |= held_out & ~scored
        rounds.append(Round(name, np.flatnonzero(~held_out), np.flatnonzero(scored)))
    if copies.any():
        notes.append(f"Copies of scored audio were left out of training: {copies.sum():,}.")
    return rounds


def _check_rounds(
    rounds: list[Round], labels: Labels, classes: list[str], notes: list[str]
) -> None:
    unlearned = np.zeros(len(classes), bool)
    for round_ in rounds:
        learned = labels.targets[round_.train].any(0)
        if learned.sum() < 2 or not len(round_.scored):
            raise SimtlError(
                "too few clips or groups to train on 2 classes and score others: "
                "give each class at least two groups, on different sides"
            )
        unlearned |= labels.targets[round_.scored].any(0) & ~learned
    if names := [classes[column] for column in np.flatnonzero(unlearned)]:
        notes.append(f"Classes that were scored with no clip to train on: {some_of(names)}.")
