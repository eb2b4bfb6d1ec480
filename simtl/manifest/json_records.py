"""JSON Lines and COCO JSON, laid out as the table that a CSV would give."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simtl.errors import SimtlError
from simtl.manifest.table import Row, Table, column_name


def is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".json", ".jsonl") or bool(re.match(r'[\s\[]*\{\s*"', text))


def json_table(path: Path, text: str) -> Table:
    values = list(_values(path, text))
    whole = _records(values[0][1]) if len(values) == 1 else None
    unit = "line" if whole is None else "entry"
    rows = []
    for number, record in values if whole is None else enumerate(whole, 1):
        if not isinstance(record, dict):
            raise SimtlError(
                f"{path}, {unit} {number}: expected an object such as "
                '{"file_name": "dog.wav", "caption": "a dog barks"}'
            )
        rows.append(Row(number, defaultdict(str, _cells(record))))
    columns = tuple(dict.fromkeys(column for row in rows for column in row.cells))
    return Table(path, columns, rows, unit)


def _values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line: one for a JSON document, many for JSON Lines."""
    decoder, start = json.JSONDecoder(strict=False), re.compile(r"\S")
    line, counted, end = 1, 0, 0
    while found := start.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            where, cause = getattr(error, "lineno", line), getattr(error, "msg", "too large")
            raise SimtlError(f"{path}, line {where}: not valid JSON ({cause}); mend it") from error
        yield line, value


def _records(document: Any) -> list[Any] | None:
    """The records of a whole document, or None if it is itself one record."""
    match document:
        case list():
            return document
        case {"annotations": list(annotations)}:  # COCO's references
            clips = document.get("images") or document.get("audios")
            names = {
                str(clip.get("id")): clip.get("file_name")
                for clip in (clips if isinstance(clips, list) else ())
                if isinstance(clip, dict)
            }
            return [_named(annotation, names) for annotation in annotations]
    return None


def _named(annotation: Any, names: dict[str, Any]) -> Any:
    if not isinstance(annotation, dict):
        return annotation
    clip = annotation.get("image_id", annotation.get("audio_id"))
    return {"file_name": names.get(str(clip)) or clip, **annotation}


def _cells(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        column = column_name(key)
        if column in ("caption", "captions", "references"):
            captions = value if isinstance(value, list) else [value]
            yield from ((f"caption_{n}", _text(item)) for n, item in enumerate(captions, 1))
        else:
            yield column, _text(value)


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""
