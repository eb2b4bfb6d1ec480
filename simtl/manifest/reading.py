"""A manifest's rows, gathered into clips."""

import os
from pathlib import Path

from simtl.errors import SimtlError
from simtl.manifest.clip import Clip
from simtl.manifest.columns import PATH_COLUMNS, audiocaps_name, caption_columns, row_captions
from simtl.manifest.splits import split_names
from simtl.manifest.table import Row, Table, read_table


def read_manifest(path: str | Path) -> list[Clip]:
    """One clip per audio file, in the file's order. No audio is touched."""
    clips, faults = scan_manifest(path)
    if faults:
        more = f" (`simtl check` finds {len(faults) - 1} more)" if faults[1:] else ""
        raise SimtlError(faults[0] + more)
    return clips


def scan_manifest(path: str | Path) -> tuple[list[Clip], list[str]]:
    """The clips, and one line for each faulty row."""
    table = read_table(path, (*PATH_COLUMNS, "youtube_id"))
    table.require_rows()
    gatherer = _Gatherer(table)
    for row in table.rows:
        gatherer.add(row)
    return gatherer.clips(), gatherer.faults


class _Gatherer:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.folder = str(table.path.parent.resolve())
        self.path_column = table.first_of(PATH_COLUMNS)
        self.caption_columns = caption_columns(table)
        self.splits = split_names({row.cells.get("split", "").strip() for row in table.rows})
        self.faults: list[str] = []
        # By absolute path: the name as written; split, fold and group; captions; labels.
        self.found: dict[str, tuple[str, dict[str, str], list[str], list[str]]] = {}

    def add(self, row: Row) -> None:
        name = row.cells[self.path_column] if self.path_column else f"{audiocaps_name(row)}.wav"
        if not name.strip():
            return self._fault(row, "the path is empty; name the audio file or delete the row")
        _, facts, captions, labels = self.found.setdefault(self._locate(name), (name, {}, [], []))

        for column, value in self._facts(row).items():
            if value and facts.setdefault(column, value) != value:
                both = f"{column} {facts[column]} and {column} {value}"
                self._fault(row, f"{name} is in both {both}; keep it in one")

        label = row.cells.get("label", "").strip()
        new_label = bool(label) and label not in labels
        if new_label:
            labels.append(label)
        written = row_captions(row, self.caption_columns)
        if written is not None:
            captions.extend(written)
        elif not (captions and new_label):  # a clip may have more labels than captions
            self._fault(row, f"a caption of {name} is empty; write one or delete the row")
        return None

    def clips(self) -> list[Clip]:
        return [
            Clip(Path(path), tuple(captions), tuple(labels), name=name, **facts)
            for path, (name, facts, captions, labels) in self.found.items()
        ]

    def _locate(self, name: str) -> str:
        # Strings, because pathlib would take most of the time on a large manifest.
        path = name.rstrip().replace("\\", "/")
        if path.startswith("~/"):
            path = str(Path(path).expanduser())
        return os.path.normpath(os.path.join(self.folder, path))  # noqa: PTH118

    def _facts(self, row: Row) -> dict[str, str]:
        split = row.cells.get("split", "").strip()
        if split not in self.splits:
            self._fault(row, f"the split is '{split}'; write train, val or test")
        group = row.cells.get("group" if self.path_column else "youtube_id", "")
        fold = row.cells.get("fold", "")
        return {"split": self.splits.get(split, ""), "fold": fold.strip(), "group": group.strip()}

    def _fault(self, row: Row, cause: str) -> None:
        self.faults.append(f"{self.table.at(row)}: {cause}")
