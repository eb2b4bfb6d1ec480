"""The one CSV reader: any separator, any header case, title, empty and total rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from simtl.errors import SimtlError
from simtl.files import expand

SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 50
MOST_BYTES = 2**30  # AudioCaps' training file is 4 MB
TOTALS = re.compile(r"(grand )?totals?:?[-+%.,\d\s]*", re.IGNORECASE)  # a row's cells, joined


class Row(NamedTuple):
    line: int  # where the row starts, counted from 1
    cells: dict[str, str]  # by column name, as written: a leading space may belong to a file name


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]  # lower case, with underscores
    rows: list[Row]
    unit: str = "line"  # what `Row.line` counts

    def first_of(self, names: Sequence[str]) -> str | None:
        return next((name for name in names if name in self.columns), None)

    def require_rows(self) -> None:
        if not self.rows:
            raise SimtlError(f"{self.path} has no rows: list at least one clip")

    def at(self, row: Row) -> str:
        return f"{self.path}, {self.unit} {row.line}"


def column_name(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SimtlError(f"{path} is larger than 1 GiB: split it into smaller files")
        text = path.read_bytes().decode(encoding)
    except OSError as error:
        raise SimtlError(f"cannot read {path}: {error.strerror}; check the path") from error
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise SimtlError(f"{path} is not UTF-8 text: save it again as UTF-8 ('CSV UTF-8' in Excel)")
    return text


def read_table(
    path: str | Path,
    key_columns: Collection[str],
    encoding: str = "utf-8-sig",
    spilling: str | None = None,
) -> Table:
    """Read the table whose header is the first line that names one of `key_columns`.

    `spilling` names a last column whose text is known to run on to a line of its own, unquoted.
    """
    path = expand(path)
    return parse_table(path, read_text(path, encoding), key_columns, spilling)


def parse_table(
    path: Path, text: str, key_columns: Collection[str], spilling: str | None = None
) -> Table:
    lines = io.StringIO(text, newline="").readlines()
    start, separator = _find_header(path, lines, key_columns)
    records = _records(path, lines, start, separator)
    header = [column_name(heading) for heading in next(records)[1]]
    while not header[-1]:
        header.pop()
    for name, uses in Counter(header).items():
        if name and uses > 1:
            raise SimtlError(f"{path}, line {start + 1}: two columns are called {name}; rename one")

    rows: list[Row] = []
    for line, cells in records:
        if len(cells) >= len(header) and not "".join(cells[len(header) :]).strip():
            rows.append(Row(line, dict(zip(header, cells, strict=False))))
        elif rows and spilling == header[-1] and _is_spill(cells, header):
            rows[-1].cells[header[-1]] += " " + separator.join(cells)
        else:
            raise SimtlError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}; "
                f"give it every cell, and quote text that holds {separator!r} or a line break"
            )
    if rows and TOTALS.fullmatch(" ".join(rows[-1].cells.values()).strip()):
        rows.pop()
    return Table(path, tuple(name for name in header if name), rows)


def _is_spill(cells: list[str], header: list[str]) -> bool:
    return len(cells) < len(header) and not cells[0].isdigit()  # a cut-off row starts with its id


def _find_header(path: Path, lines: list[str], key_columns: Collection[str]) -> tuple[int, str]:
    for number, line in enumerate(lines[:MOST_TITLE_LINES]):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            headings = (column_name(cell.strip().strip('"')) for cell in line.split(separator))
            if any(heading in key_columns for heading in headings):
                return number, separator
    if not "".join(lines).strip():
        raise SimtlError(f"{path} is empty: it needs a header and one row per clip")
    raise no_such_column(path, key_columns)


def no_such_column(path: Path, names: Collection[str]) -> SimtlError:
    wanted = " or ".join(list(names)[:2])
    return SimtlError(f"{path} has no column called {wanted}: give it one, named in the header")


def _records(
    path: Path, lines: list[str], start: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with its first line's number."""
    # A space after the separator is layout only if the header has one too.
    spaced = f"{separator} " in lines[start]
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=spaced, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise SimtlError(
            f"{path}, line {line}: broken quoting ({error}); "
            "close the quote, and double any quote inside a quoted cell"
        ) from error
