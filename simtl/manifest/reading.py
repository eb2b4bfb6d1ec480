"""A manifest's rows, gathered into clips."""

import os
from functools import cached_property
from pathlib import Path

from simtl.errors import SimtlError, some_of
from simtl.files import expand
from simtl.manifest.cells import identifier, unless_na
from simtl.manifest.clip import Clip
from simtl.manifest.columns import LABEL_COLUMNS, VIDEO_COLUMNS, ClipTable
from simtl.manifest.labels import split_labels
from simtl.manifest.names import EXTENSION, NameIndex
from simtl.manifest.table import Row, column_name


def read_manifest(
    path: str | Path,
    clip_column: str | None = None,
    caption_column: str | None = None,
    need_captions: bool = False,
) -> list[Clip]:
    """One clip per audio file, in the file's order. No audio is opened."""
    scan = Scan(path, clip_column, caption_column)
    if need_captions:
        scan.table.require_captions()
    if scan.faults:
        more = f" (`simtl check` finds {len(scan.faults) - 1} more)" if scan.faults[1:] else ""
        raise SimtlError(scan.faults[0] + more)
    return scan.clips()


def read_column(
    path: str | Path,
    column: str,
    required: bool = True,
    clip_column: str | None = None,
    caption_column: str | None = None,
) -> dict[Path, str]:
    """Each clip's cell in any column, by the clip's path. Empty cells are left out."""
    scan, wanted = Scan(path, clip_column, caption_column), column_name(column)
    table = scan.table
    if wanted not in table.table.columns and required:
        found = some_of(table.table.columns, 12)
        raise SimtlError(f"{table.path} has no column {column}: choose {found}")
    cells: dict[str, str] = {}
    for row in table.rows:
        name, cell = table.name(row), row.cells.get(wanted, "").strip()
        if cell and (first := cells.setdefault(scan.locate(name), cell)) != cell:
            both = f"{wanted} {first} and {wanted} {cell}"
            raise table.fault(row, f"{name} is in both {both}; keep it in one")
    return {Path(clip): cell for clip, cell in cells.items()}


class Scan:
    """A manifest read to its end, with one line for each faulty row."""

    def __init__(
        self, path: str | Path, clip_column: str | None = None, caption_column: str | None = None
    ) -> None:
        self.table = table = ClipTable(path, clip_column, caption_column)
        table.require_chosen_clips()
        self.faults: list[str] = []
        # Without captions: rows that add nothing to an earlier one, and an id that two files use.
        self.duplicates: list[str] = []
        self._by_video = table.clip_column in VIDEO_COLUMNS
        self._folder = str(table.path.parent.resolve())
        self._label_column = table.table.first_of(LABEL_COLUMNS)
        self._labels = split_labels(map(self._label_cell, table.rows), self._label_column)
        self._owners: dict[str, str] = {}  # the first path of each id
        # By absolute path: the name as written; split, fold and group; captions; labels.
        self._found: dict[str, tuple[str, dict[str, str], list[str], list[str]]] = {}
        table.separator  # noqa: B018 (a doubt about the whole column is no fault of one row)
        for row in table.rows:
            try:
                self._add(row)
            except SimtlError as fault:
                self.faults.append(str(fault))

    def clips(self) -> list[Clip]:
        return [
            Clip(Path(path), tuple(captions), tuple(labels), name=name, **facts)
            for path, (name, facts, captions, labels) in self._found.items()
        ]

    def locate(self, name: str) -> str:
        """A clip's absolute path. An id means the audio beside the table that is named after it."""
        if not self.table.path_column:
            files, index = self._audio_beside
            found = index.find(name)[1] if files else ()
            name = files[min(found)] if len(found) == 1 else name + ".wav" * self._by_video
        # Strings, because pathlib would take most of the time on a large manifest.
        path = name.rstrip().replace("\\", "/")
        if path.startswith("~/"):
            path = str(expand(path))
        return os.path.normpath(os.path.join(self._folder, path))  # noqa: PTH118

    @cached_property
    def _audio_beside(self) -> tuple[list[str], NameIndex]:
        folder = Path(self._folder)
        names = (str(file.relative_to(folder)) for p in ("*", "audio/*") for file in folder.glob(p))
        files = sorted(filter(EXTENSION.search, names))
        return files, NameIndex((file, ()) for file in files)

    def _add(self, row: Row) -> None:
        name = self.table.name(row)
        path = self.locate(name)
        name += ".wav" * self._by_video
        repeated = path in self._found
        _, facts, captions, labels = self._found.setdefault(path, (name, {}, [], []))

        for column, value in self._facts(row).items():
            if value and facts.setdefault(column, value) != value:
                both = f"{column} {facts[column]} and {column} {value}"
                self._fault(row, f"{name} is in both {both}; keep it in one")

        listed = dict.fromkeys(self._labels[self._label_cell(row)])
        new_labels = [label for label in listed if label not in labels]
        labels.extend(new_labels)
        if not self.table.caption_columns:
            self._note_duplicate(row, path, repeated and not new_labels)
        elif (written := self.table.captions(row)) is not None:
            captions.extend(written)
        elif not (captions and new_labels):  # a clip may have more labels than captions
            self._fault(row, f"a caption of {name} is empty; write one or delete the row")

    def _label_cell(self, row: Row) -> str:
        return unless_na(row.cells[self._label_column]) if self._label_column else ""

    def _note_duplicate(self, row: Row, path: str, adds_nothing: bool) -> None:
        key, where = identifier(row.cells.get("id", "")), self.table.table.at(row)
        if adds_nothing:
            self.duplicates.append(f"{where}: {self._found[path][0]} is listed again")
        elif key and (owner := self._owners.setdefault(key, path)) != path:
            self.duplicates.append(f"{where}: {self._found[owner][0]} has id {key} too")

    def _facts(self, row: Row) -> dict[str, str]:
        split = row.cells.get("split", "").strip()
        if split not in self.table.splits:
            self._fault(row, f"the split is '{split}'; write train, val or test")
        group = identifier(row.cells.get(self.table.clip_column if self._by_video else "group", ""))
        fold = identifier(unless_na(row.cells.get("fold", "")))
        return {"split": self.table.splits.get(split, ""), "fold": fold, "group": group}

    def _fault(self, row: Row, cause: str) -> None:
        self.faults.append(str(self.table.fault(row, cause)))
