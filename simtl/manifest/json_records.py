"""JSON and JSON Lines, in the shapes that people keep captions in, laid out as a table."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from simtl.errors import SimtlError
from simtl.manifest.table import Row, Table, column_name

WRAPPERS = ("data", "items", "clips", "audios", "images", "predictions", "results")
INNER_KEYS = ("caption", "raw", "sentence", "text", "path")  # of an object that stands for a string


def is_json(path: Path, text: str) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl")) or bool(
        re.match(r'[\s\[]*\{\s*"', text)
    )


def json_table(path: Path, text: str, clip_columns: Collection[str]) -> Table:
    values = list(_values(path, text))
    whole = _records(values[0][1], clip_columns) if len(values) == 1 else None
    unit = "line" if whole is None else "entry"
    rows = []
    for number, record in values if whole is None else enumerate(whole, 1):
        if not isinstance(record, dict):
            raise SimtlError(
                f"{path}, {unit} {number}: expected an object such as "
                '{"file_name": "dog.wav", "caption": "a dog barks"}'
            )
        rows.append(Row(number, record_cells(record)))
    columns = tuple(dict.fromkeys(column for row in rows for column in row.cells))
    if "supervisions" in columns or {"tracks", "type"} <= set(columns):
        raise SimtlError(
            f"{path} holds Lhotse's cuts, which simtl does not read: "
            "write each supervision's path, start, end and caption to a CSV file"
        )
    return Table(path, columns, rows, unit)


def record_cells(record: dict[str, Any]) -> dict[str, str]:
    return defaultdict(str, {_column(key): _cell(value) for key, value in record.items()})


def _values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line: one for a JSON document, many for JSON Lines."""
    decoder, start = json.JSONDecoder(strict=False, object_pairs_hook=_object), re.compile(r"\S")
    line, counted, end = 1, 0, 0
    while first := start.search(text, end):
        line, counted = line + text.count("\n", counted, first.start()), first.start()
        try:
            value, end = decoder.raw_decode(text, first.start())
        except KeyError as error:
            raise SimtlError(f"{path}: {error} has two different values; keep one") from error
        except (ValueError, RecursionError) as error:
            where, cause = getattr(error, "lineno", line), getattr(error, "msg", "too large")
            raise SimtlError(f"{path}, line {where}: not valid JSON ({cause}); mend it") from error
        yield line, value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):  # JSON's readers would silently keep the last
        for key, value in pairs:
            if merged[key] != value:
                raise KeyError(key)
    return merged


def _records(document: Any, clip_columns: Collection[str]) -> list[Any] | None:
    """The records of a whole document, or None if it is itself one record."""
    match document:
        case list():
            return document
        case {"columns": list(columns), "data": [list(), *_] as rows}:  # pandas' orient="split"
            return [_zipped(columns, row) for row in rows]
        case {"annotations": list(annotations)}:  # COCO's references
            clips = document.get("images") or document.get("audios")
            names = {
                str(clip.get("id")): clip.get("file_name")
                for clip in (clips if isinstance(clips, list) else ())
                if isinstance(clip, dict)
            }
            return [_named(annotation, names) for annotation in annotations]
        case dict():
            for key in WRAPPERS:
                match document.get(key):
                    case [dict(), *_] | dict() if not _has_columns(document, clip_columns):
                        return _records(document[key], clip_columns)
            if _has_columns(document, clip_columns):
                return _transposed(document)
            if any(_column(key) in clip_columns for key in document):
                return None
            return [_keyed(clip, value) for clip, value in document.items()]
    return None


def _has_columns(document: dict[str, Any], clip_columns: Collection[str]) -> bool:
    """Whether it has a list, or an object by row number, for each column."""
    several = all(isinstance(cells, list | dict) for cells in document.values())
    return several and any(_column(key) in clip_columns for key in document)


def _transposed(columns: dict[str, Any]) -> list[Any]:
    rows: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for column, cells in columns.items():
        for number, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows[str(number)][column] = cell
    return list(rows.values())


def _zipped(columns: list[Any], row: Any) -> Any:
    fits = isinstance(row, list) and len(row) == len(columns)
    return dict(zip(map(str, columns), row, strict=True)) if fits else None


def _keyed(clip: str, value: Any) -> dict[str, Any]:
    return {"key": clip, **(value if isinstance(value, dict) else {"caption": value})}


def _named(annotation: Any, names: dict[str, Any]) -> Any:
    if not isinstance(annotation, dict):
        return annotation
    clip = annotation.get("image_id", annotation.get("audio_id"))
    return {"file_name": names.get(str(clip)) or clip, **annotation}


_column = lru_cache(1024)(column_name)  # every record repeats the same keys


def _cell(value: Any) -> str:
    """A list is written as a CSV file's cell would hold it."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return json.dumps([_text(item) for item in value], ensure_ascii=False)
    return _text(value)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        value = next((value[key] for key in INNER_KEYS if key in value), None)
    return str(value) if isinstance(value, str | int | float) else ""
