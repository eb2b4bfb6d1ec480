"""A manifest's rows, gathered into clips."""

import os
from pathlib import Path

from simtl.errors import SimtlError
from simtl.files import expand
from simtl.manifest.clip import Clip
from simtl.manifest.columns import (
    PATH_COLUMNS,
    audiocaps_name,
    caption_columns,
    identifier,
    row_captions,
)
from simtl.manifest.labels import LABEL_COLUMNS, split_labels
from simtl.manifest.layouts import FILE_COLUMNS, as_manifest, find_table
from simtl.manifest.splits import split_names
from simtl.manifest.table import Row, Table, no_such_column, read_table


def read_manifest(path: str | Path) -> list[Clip]:
    """One clip per audio file, in the file's order. No audio is touched."""
    clips, faults = scan_manifest(path)
    if faults:
        more = f" (`simtl check` finds {len(faults) - 1} more)" if faults[1:] else ""
        raise SimtlError(faults[0] + more)
    return clips


def scan_manifest(path: str | Path) -> tuple[list[Clip], list[str]]:
    """The clips, and one line for each faulty row."""
    gatherer = _gather(path)
    return gatherer.clips(), gatherer.faults


def duplicate_ids(path: str | Path) -> list[str]:
    """Without captions: rows that add nothing to an earlier one, and an `id` that two files use."""
    return _gather(path).duplicates


def _gather(path: str | Path) -> "_Gatherer":
    table = read_table(find_table(path), (*PATH_COLUMNS, "youtube_id", *FILE_COLUMNS))
    table.require_rows()
    table = as_manifest(table)
    if not table.first_of((*PATH_COLUMNS, "youtube_id")):
        raise no_such_column(table.path, PATH_COLUMNS)
    gatherer = _Gatherer(table)
    for row in table.rows:
        gatherer.add(row)
    return gatherer


class _Gatherer:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.folder = str(table.path.parent.resolve())
        self.path_column = table.first_of(PATH_COLUMNS)
        self.caption_columns = caption_columns(table)
        self.splits = split_names({row.cells.get("split", "").strip() for row in table.rows})
        self.label_column = table.first_of(LABEL_COLUMNS)
        self.labels = split_labels(map(self._label_cell, table.rows), self.label_column)
        self.faults: list[str] = []
        self.duplicates: list[str] = []
        self.owners: dict[str, str] = {}  # the first path of each id
        # By absolute path: the name as written; split, fold and group; captions; labels.
        self.found: dict[str, tuple[str, dict[str, str], list[str], list[str]]] = {}

    def add(self, row: Row) -> None:
        name = row.cells[self.path_column] if self.path_column else f"{audiocaps_name(row)}.wav"
        if not name.strip():
            return self._fault(row, "the path is empty; name the audio file or delete the row")
        path = self._locate(name)
        repeated = path in self.found
        _, facts, captions, labels = self.found.setdefault(path, (name, {}, [], []))

        for column, value in self._facts(row).items():
            if value and facts.setdefault(column, value) != value:
                both = f"{column} {facts[column]} and {column} {value}"
                self._fault(row, f"{name} is in both {both}; keep it in one")

        listed = dict.fromkeys(self.labels[self._label_cell(row)])
        new_labels = [label for label in listed if label not in labels]
        labels.extend(new_labels)
        if not self.caption_columns:
            self._note_duplicate(row, path, repeated and not new_labels)
        written = row_captions(row, self.caption_columns)
        if written is not None:
            captions.extend(written)
        elif not (captions and new_labels):  # a clip may have more labels than captions
            self._fault(row, f"a caption of {name} is empty; write one or delete the row")
        return None

    def clips(self) -> list[Clip]:
        return [
            Clip(Path(path), tuple(captions), tuple(labels), name=name, **facts)
            for path, (name, facts, captions, labels) in self.found.items()
        ]

    def _label_cell(self, row: Row) -> str:
        return row.cells[self.label_column] if self.label_column else ""

    def _note_duplicate(self, row: Row, path: str, adds_nothing: bool) -> None:
        key = identifier(row.cells.get("id", ""))
        if adds_nothing:
            self.duplicates.append(f"{self.table.at(row)}: {self.found[path][0]} is listed again")
        elif key and (owner := self.owners.setdefault(key, path)) != path:
            self.duplicates.append(f"{self.table.at(row)}: {self.found[owner][0]} has id {key} too")

    def _locate(self, name: str) -> str:
        # Strings, because pathlib would take most of the time on a large manifest.
        path = name.rstrip().replace("\\", "/")
        if path.startswith("~/"):
            path = str(expand(path))
        return os.path.normpath(os.path.join(self.folder, path))  # noqa: PTH118

    def _facts(self, row: Row) -> dict[str, str]:
        split = row.cells.get("split", "").strip()
        if split not in self.splits:
            self._fault(row, f"the split is '{split}'; write train, val or test")
        group = identifier(row.cells.get("group" if self.path_column else "youtube_id", ""))
        fold = identifier(row.cells.get("fold", ""))
        if fold.lower() in ("na", "nan", "#n/a"):  # an empty cell, to R, pandas and spreadsheets
            fold = ""
        return {"split": self.splits.get(split, ""), "fold": fold, "group": group}

    def _fault(self, row: Row, cause: str) -> None:
        self.faults.append(f"{self.table.at(row)}: {cause}")
