"""Predictions and references, from any of the files that people keep them in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from simtl.errors import SimtlError
from simtl.manifest.columns import LABEL_COLUMNS, PREDICTIONS, REFERENCES, ClipTable
from simtl.manifest.names import EXTENSION, path_parts
from simtl.manifest.table import column_name, no_such_column

MODEL_OUTPUTS = r"model_(output|caption|prediction|response|answer)s?|predicted|generat(ed|ion)|hyp"
ASK = "name the predictions' column with --prediction-column"


@dataclass
class Reference:
    name: str
    split: str | None
    captions: list[str] = field(default_factory=list)
    aliases: set[str] = field(default_factory=set)  # other names that a prediction may use


def read_predictions(
    path: str | Path, clip_column: str | None = None, prediction_column: str | None = None
) -> dict[str, str]:
    """One caption per clip name. Rows that repeat a clip must repeat its caption."""
    table = ClipTable(path, clip_column)
    table.require_chosen_clips()
    return predictions_in(table, prediction_columns(table, prediction_column))


def read_references(
    path: str | Path, clip_column: str | None = None, caption_column: str | None = None
) -> list[Reference]:
    table = ClipTable(path, clip_column, caption_column)
    table.require_chosen_clips()
    return references_in(table)


def named_predictions(table: ClipTable, chosen: str | None) -> list[str]:
    """The column that the user chose, or whose name says that a model wrote it, if there is one."""
    return table.matching([re.escape(column_name(chosen or "")), *PREDICTIONS, MODEL_OUTPUTS])[:1]


def prediction_columns(table: ClipTable, chosen: str | None, last: str | None = None) -> list[str]:
    """Failing that, a column such as `caption` or `last`, unless another could be the one."""
    if columns := named_predictions(table, chosen):
        return columns
    columns = table.matching(["captions?", "text", re.escape(column_name(last or ""))])[:1]
    if not (columns := columns or table.caption_columns or table.matching(REFERENCES)):
        raise no_such_column(table.table, ("caption_predicted", "caption"), "--prediction-column")
    chosen_references = (
        rf"{re.escape(column_name(name))}_?\d*" for name in (last or "").split(",")
    )
    references = re.compile("|".join([*REFERENCES, *chosen_references]))
    for rival in table.sentence_columns():
        cells = {row.cells.get(rival, "") for row in table.rows}
        is_prompt, is_path = len(cells) == 1, all(map(EXTENSION.search, cells))
        if not (rival in columns or is_prompt or is_path or references.fullmatch(rival)):
            raise SimtlError(f"{table.path} has sentences in {columns[0]} and in {rival}: {ASK}")
    return columns


def predictions_in(table: ClipTable, columns: Sequence[str]) -> dict[str, str]:
    predictions: dict[str, str] = {}
    for row in table.rows:
        name = table.name(row)
        for caption in table.texts(row, columns) or [""]:
            if predictions.setdefault(name, caption) != caption:
                raise table.fault(
                    row,
                    f"{name} has a second, different prediction; "
                    "keep one per clip, and name the predictions file before the references",
                )
    return predictions


def references_in(table: ClipTable) -> list[Reference]:
    table.require_captions()
    label = table.table.first_of(LABEL_COLUMNS)
    references: dict[tuple[str, ...], Reference] = {}
    for row in table.rows:
        name, written = table.name(row), row.cells.get("split", "").strip()
        split = table.splits.get(written, written) or None
        reference = references.setdefault(path_parts(name), Reference(name, split))
        if reference.split != split:
            fix = "keep it in one, or give different clips different paths"
            raise table.fault(row, f"{name} is in two splits; {fix}")
        captions = table.captions(row)
        if captions is None and not (reference.captions and label and row.cells[label]):
            raise table.fault(row, f"a caption of {name} is empty; write or delete it")
        reference.captions += captions or ()
        reference.aliases.update(table.aliases(row))
    return list(references.values())
