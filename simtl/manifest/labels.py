"""The labels in a cell, and the faults of a labelled manifest."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from simtl.clip import SPLITS, Clip
from simtl.errors import some_of
from simtl.manifest.cells import identifier, listed
from simtl.manifest.splits import fold_order, places


def split_labels(cells: Iterable[str], column: str | None) -> dict[str, list[str]]:
    """The labels in each of a column's cells. A comma may be part of a name: `Boat, ship`."""
    parts = {cell: _parts(cell, "[;|]") for cell in set(cells)}
    if any(len(labels) > 1 for labels in parts.values()):
        return parts
    alone = {label for labels in parts.values() for label in labels}
    at_commas = {cell: _parts(cell, ",") for cell in parts}
    known = (len(labels) > 1 and alone.issuperset(labels) for labels in at_commas.values())
    return at_commas if column == "labels" or any(known) else parts


def _parts(cell: str, separator: str) -> list[str]:
    parts = items if (items := listed(cell)) is not None else re.split(separator, cell)
    return [identifier(part) for part in parts if part.strip()]


def misspelt_classes(clips: Iterable[Clip]) -> list[str]:
    """Such as `Dog` and `dog.`: one class or two, and only their author knows which."""
    spellings = defaultdict(list)
    for label in sorted({label for clip in clips for label in clip.labels}):
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(label)
    return [" and ".join(names) for names in spellings.values() if len(names) > 1]


def classes_absent_from_splits(clips: Sequence[Clip]) -> list[str]:
    """A split with no labels at all is a hidden test set, and lacks nothing."""
    splits = places((label, clip.split) for clip in clips for label in clip.labels)
    labelled = [split for split in SPLITS if any(split in present for present in splits.values())]
    return [
        f"{label}: not in {' or '.join(lacking)}"
        for label, present in splits.items()
        if (lacking := [split for split in labelled if split not in present])
    ]


def classes_absent_from_folds(clips: Sequence[Clip]) -> tuple[list[str], list[str]]:
    """Classes that lie in one fold, and so are never learned when scored; the others with gaps."""
    folds = places((label, clip.fold) for clip in clips for label in clip.labels)
    every = fold_order({fold for present in folds.values() for fold in present})
    lone, patchy = [], []
    for label, present in folds.items():
        if len(present) == 1 < len(every):
            lone.append(f"{label}: only in fold {min(present)}")
        elif lacking := [fold for fold in every if fold not in present]:
            patchy.append(f"{label}: not in fold {some_of(lacking)}")
    return lone, patchy
