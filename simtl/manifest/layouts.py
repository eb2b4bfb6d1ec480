"""Classification datasets whose own CSV file is a manifest, given where its audio lies."""

from dataclasses import dataclass, replace
from pathlib import Path

from simtl.errors import SimtlError
from simtl.files import expand
from simtl.manifest.cells import identifier
from simtl.manifest.shards import find_shards
from simtl.manifest.table import Row, Table

AUDIO_FOLDERS = ("../audio", "audio", "audio/audio", ".")  # as published, then as repacked


@dataclass(frozen=True)
class Layout:
    csv: str  # in the dataset's folder
    file: str  # these three are columns
    label: str
    group: str  # the recording that a clip was cut from
    subfolder: str = ""


LAYOUTS = (
    Layout("meta/esc50.csv", "filename", "category", "src_file"),
    Layout("metadata/UrbanSound8K.csv", "slice_file_name", "class", "fsid", "fold{}/"),
)
FILE_COLUMNS = tuple(layout.file for layout in LAYOUTS)


def find_table(path: str | Path) -> Path:
    """The file itself, the CSV file of the dataset in that folder, or a folder of shards."""
    path = expand(path)
    if not path.is_dir():
        return path
    for layout in LAYOUTS:
        for table in (path / layout.csv, path / Path(layout.csv).name):
            if table.is_file():
                return table
    if find_shards(path):
        return path
    raise SimtlError(
        f"{path} has no Parquet or tar files, and is not ESC-50's or UrbanSound8K's folder: "
        "give a manifest's CSV file"
    )


def as_manifest(table: Table) -> Table:
    """A dataset's own table with `path`, `label` and `group` added. Any other is unchanged."""
    for layout in LAYOUTS:
        if {layout.file, layout.label, layout.group, "fold"} <= set(table.columns):
            if table.members or "path" not in table.columns:
                table = _translated(table, layout)
            # UrbanSound8K's times say where its files were cut from their recordings.
            columns = tuple(column for column in table.columns if column not in ("start", "end"))
            return replace(table, columns=columns)
    return table


def _translated(table: Table, layout: Layout) -> Table:
    names = [
        layout.subfolder.format(identifier(row.cells["fold"])) + row.cells[layout.file].strip()
        for row in table.rows
    ]
    beside = table.path.parent.resolve()
    holding = (f for f in AUDIO_FOLDERS if any((beside / f / name).is_file() for name in names))
    folder = next(holding, AUDIO_FOLDERS[0])
    rows = []
    for name, (line, cells) in zip(names, table.rows, strict=True):
        added = {"label": cells[layout.label], "group": identifier(cells[layout.group])}
        path = f"{folder}/{name}".removeprefix("./") if cells[layout.file].strip() else ""
        rows.append(Row(line, added | {"path": path} | cells))
    return replace(table, columns=tuple(rows[0].cells), rows=rows)
