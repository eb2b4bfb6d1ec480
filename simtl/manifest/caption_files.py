"""Predictions and references, from any of the files that people keep them in."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from simtl.errors import SimtlError
from simtl.files import expand
from simtl.manifest.columns import (
    PATH_COLUMNS,
    audiocaps_name,
    caption_columns,
    identifier,
    row_captions,
)
from simtl.manifest.json_records import is_json, json_table
from simtl.manifest.names import path_parts
from simtl.manifest.splits import split_names
from simtl.manifest.table import Row, Table, no_such_column, parse_table, read_text

ID_COLUMNS = ("image_id", "audio_id", "audiocap_id")
NAME_COLUMNS = (*PATH_COLUMNS, "youtube_id", *ID_COLUMNS)
PREDICTION_COLUMNS = ("caption_predicted", "caption", "prediction", "candidate", "text")


@dataclass
class Reference:
    name: str
    split: str | None
    captions: list[str] = field(default_factory=list)
    aliases: set[str] = field(default_factory=set)  # other names that a prediction may use


def read_predictions(path: str | Path) -> dict[str, str]:
    """One caption per clip name. Rows that repeat a clip must repeat its caption."""
    table = _read(path)
    columns = [column] if (column := table.first_of(PREDICTION_COLUMNS)) else caption_columns(table)
    if not columns:
        raise no_such_column(table.path, PREDICTION_COLUMNS)
    predictions: dict[str, str] = {}
    for name, row in _named_rows(table):
        for caption in (row.cells[column].strip() for column in columns):
            if predictions.setdefault(name, caption) != caption:
                raise SimtlError(
                    f"{table.at(row)}: {name} has a second, different prediction; "
                    "keep one per clip, and name the predictions file before the references"
                )
    return predictions


def read_references(path: str | Path) -> list[Reference]:
    table = _read(path)
    columns = caption_columns(table)
    if not columns:
        raise no_such_column(table.path, ("caption", "caption_1"))
    splits = split_names({row.cells.get("split", "").strip() for row in table.rows})
    references: dict[tuple[str, ...], Reference] = {}
    for name, row in _named_rows(table):
        written = row.cells.get("split", "").strip()
        split = splits.get(written, written) or None
        reference = references.setdefault(path_parts(name), Reference(name, split))
        if reference.split != split:
            raise SimtlError(
                f"{table.at(row)}: {name} is in two splits; keep it in one, "
                "or give different clips different paths"
            )
        captions = row_captions(row, columns)
        if captions is None and not (reference.captions and row.cells.get("label")):
            raise SimtlError(f"{table.at(row)}: a caption of {name} is empty; write or delete it")
        reference.captions += captions or ()
        reference.aliases.update(
            filter(None, (identifier(row.cells.get(c, "")) for c in ID_COLUMNS))
        )
    return list(references.values())


def _read(path: str | Path) -> Table:
    path = expand(path)
    text = read_text(path)
    if is_json(path, text):
        table = json_table(path, text)
    else:
        spilling = "caption" if text.startswith("audiocap_id,") else None  # as version 2 does
        table = parse_table(path, text, NAME_COLUMNS, spilling)
    table.require_rows()
    return table


def _named_rows(table: Table) -> Iterator[tuple[str, Row]]:
    column = table.first_of(NAME_COLUMNS)
    if column is None:
        raise no_such_column(table.path, NAME_COLUMNS)
    for row in table.rows:
        name = row.cells[column]
        if not name.strip():
            raise SimtlError(f"{table.at(row)}: {column} is empty; name the clip or delete the row")
        if name == "#NAME?":  # left alone, it would merge different clips into one
            raise SimtlError(
                f"{table.at(row)}: a spreadsheet has replaced a name that began with '-' by "
                "#NAME?; use the original file"
            )
        yield audiocaps_name(row) if column == "youtube_id" else name, row
