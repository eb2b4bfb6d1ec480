"""What the columns of a manifest or a dataset's caption file mean."""

import re
import unicodedata
from collections.abc import Sequence

from simtl.manifest.table import Row, Table

PATH_COLUMNS = ("path", "file_name", "filename", "file_path", "filepath", "fname", "file")
CAPTION_COLUMN = re.compile(r"captions?|caption_?(\d{1,9})")
WORD = re.compile(r"[^\W_]")


def caption_columns(table: Table) -> list[str]:
    """`caption`, or Clotho's `caption_1` to `caption_n` in the order of their numbers."""
    matches = filter(None, map(CAPTION_COLUMN.fullmatch, table.columns))
    return [match[0] for match in sorted(matches, key=lambda match: int(match[1] or 0))]


def row_captions(row: Row, columns: Sequence[str]) -> list[str] | None:
    """None if a caption is empty. Only the last of several caption columns may stay unused."""
    captions = [" ".join(row.cells[column].split()) for column in columns]
    while len(captions) > 1 and not captions[-1]:
        captions.pop()
    return captions if all(map(WORD.search, captions)) else None


def audiocaps_name(row: Row) -> str:
    """AudioCaps' files have no path column: a clip is a video and a start time."""
    video, start = row.cells["youtube_id"].strip(), identifier(row.cells.get("start_time", ""))
    return f"{video}_{start}" if start else video


def identifier(cell: str) -> str:
    """An id as it was before pandas or a spreadsheet made it 30.0 or 3.0E+01."""
    cell = unicodedata.normalize("NFC", cell).strip()  # two spellings of a group would leak
    if re.fullmatch(r"\d{1,15}(\.\d+|(\.\d+)?E\+0\d)", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return cell
