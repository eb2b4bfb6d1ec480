"""Manifests and predictions as CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import TextIO

from simtl.clip import Clip
from simtl.errors import SimtlError
from simtl.files import atomic, expand, protect, relative_path

# A leading "-" alone is left as it is: 2,406 AudioCaps clips have one, and it can call nothing.
FORMULA = re.compile(r"[=+@]|-.*[(|!]", re.DOTALL)


def inert_text(text: str) -> str:
    """A leading space stops a spreadsheet from running the cell; readers here strip it."""
    return f" {text}" if FORMULA.match(text) else text


def inert_path(path: str) -> str:
    return f"./{path}" if FORMULA.match(path) else path


def write_rows(rows: Iterable[Sequence[object]], stream: TextIO) -> None:
    plain = csv.writer(stream, lineterminator="\n")
    quoted = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        # Before Python 3.13, csv leaves a lone carriage return unquoted.
        (quoted if any("\r" in str(cell) for cell in row) else plain).writerow(row)


def save_rows(rows: Iterable[Sequence[object]], path: Path) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        write_rows(rows, stream)


def write_predictions(pairs: Iterable[tuple[str, str]], stream: TextIO) -> None:
    """DCASE's format, from (file name, caption) pairs. Names are written unchanged."""
    rows = ((name, inert_text(caption)) for name, caption in pairs)
    write_rows(chain([("file_name", "caption_predicted")], rows), stream)


def write_manifest(clips: Iterable[Clip], path: str | Path) -> None:
    """One row per caption, with paths relative to the file. Unused columns are left out."""
    path = expand(path)
    folder, clips = path.parent.resolve(), list(clips)
    protect(clip.path for clip in clips)
    rows = [row for clip in clips for row in _rows(clip, folder)]
    if not rows:
        raise SimtlError(f"there are no clips to write to {path}")
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    save_rows([columns, *([row[column] for column in columns] for row in rows)], path)


def _rows(clip: Clip, folder: Path) -> Iterator[dict[str, str]]:
    relative = relative_path(clip.file, folder) or clip.file.as_posix()
    # Where there are more captions than labels, the last label is repeated.
    labels = clip.labels + clip.labels[-1:] * (len(clip.captions) - len(clip.labels))
    captions, styles = clip.captions or ("",), clip.styles[: len(clip.captions)]
    for caption, label, style in zip_longest(captions, labels, styles, fillvalue=""):
        yield {
            "path": f"./{relative}" if relative.startswith("~/") else inert_path(relative),
            "start": str(clip.start) if clip.fragment else "",
            "end": str(clip.end or ""),
            "caption": inert_text(caption),
            "style": inert_text(style),
            "label": inert_text(label),
            "split": clip.split or "",
            "fold": inert_text(clip.fold or ""),
            "group": inert_text(clip.group or ""),
        }
