"""The one CSV reader: any separator, any header case, title, empty and total rows."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from simtl.clip import ParquetCell, TarMember
from simtl.errors import SimtlError, some_of
from simtl.files import expand, protect

SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 50
MOST_BYTES = 2**30  # AudioCaps' training file is 4 MB
TOTALS = re.compile(r"(grand )?totals?:?[-+%.,\d\s]*", re.IGNORECASE)  # a row's cells, joined
NUMBER = re.compile(r"\s*\d[\d.,E+]*\s*")
GZIP, AS_CSV = b"\x1f\x8b", "save it as CSV ('CSV UTF-8' in Excel)"
OTHER_FORMATS = (  # how a file begins, what it is, and the fix
    (rb"PK\x03\x04.{26}(\[Content_Types|_rels/|xl/|docProps/)", "an Excel workbook", AS_CSV),
    (rb"\xd0\xcf\x11\xe0", "an Excel workbook", AS_CSV),
    (rb"PK\x03\x04.{26}mimetype", "an OpenDocument file", AS_CSV),
    (rb"PK[\x03\x07]|7z\xbc\xaf", "a zip or 7z archive", "unpack it"),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd", "a bzip2, xz or zstd file", "decompress it"),
    (rb"PAR1\x15", "Parquet under another name", "end its name with .parquet"),
    (rb".{257}ustar[\0 ][0 ]", "a tar under another name", "end its name with .tar"),
    (rb"ARROW1|\xff{4}", "an Arrow file", "save it as Parquet, as `to_parquet` does"),
    (rb"SQLite format 3", "an SQLite database", "export its table as CSV"),
    (rb"\x89HDF", "an HDF5 file", "save its table as CSV"),
    (rb"\x80[\x02-\x05]", "a pickle", "save its table as CSV"),
    (rb"RIFF.{4}WAVE|fLaC|OggS\0|ID3[\x02-\x04]", "audio", "give the CSV file that lists it"),
)


class Row(NamedTuple):
    line: int  # where the row starts, counted from 1
    cells: dict[str, str]  # by column name, as written: a leading space may belong to a file name


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]  # lower case, with underscores
    rows: list[Row]
    unit: str = "line"  # what `Row.line` counts
    # Of audio inside shards, by the absolute path that its name stands for.
    members: dict[str, tuple[Path, TarMember | ParquetCell]] = field(default_factory=dict)

    def first_of(self, names: Sequence[str]) -> str | None:
        return next((name for name in names if name in self.columns), None)

    def require_rows(self) -> None:
        if not self.rows:
            raise SimtlError(f"{self.path} has no rows: list at least one clip")

    def at(self, row: Row) -> str:
        if self.members:  # a row's number would not say which shard
            return f"{self.path}, {row.cells['path']}"
        return f"{self.path}, {self.unit} {row.line}"


def column_name(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    """Of a plain or gzipped file."""
    protect([path])
    try:
        with path.open("rb") as file:
            refuse_other_formats(path, head := file.peek(512))
            size = path.stat().st_size
            if head.startswith(GZIP):
                data = gzip.GzipFile(fileobj=file).read(MOST_BYTES + 1)
            else:
                data = file.read() if size <= MOST_BYTES else b""
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SimtlError(f"{path} is damaged or cut short: download it again") from error
    except OSError as error:
        raise SimtlError(f"cannot read {path}: {error.strerror}; check the path") from error
    if max(size, len(data)) > MOST_BYTES:
        raise SimtlError(f"{path} is larger than 1 GiB: split it into smaller files")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode(encoding)):
            return text
    raise SimtlError(f"{path} is not UTF-8 text: save it again as UTF-8 ('CSV UTF-8' in Excel)")


def refuse_other_formats(path: Path, head: bytes, tar: bool = False) -> None:
    """Name what a file is, by its first bytes."""
    if head.startswith(GZIP):
        with suppress(zlib.error):
            inner = zlib.decompressobj(31).decompress(head, 512)
            if tar or inner[257:262] == b"ustar":
                raise SimtlError(
                    f"{path} is a compressed tar, which cannot be read in place: gunzip it"
                )
    for mark, kind, fix in OTHER_FORMATS:
        if re.match(mark, head, re.DOTALL) and not (tar and b"ustar" in mark):
            raise SimtlError(f"{path} is {kind}, not a table that simtl reads: {fix}")


def read_table(
    path: str | Path,
    key_columns: Collection[str],
    encoding: str = "utf-8-sig",
    spilling: str | None = None,
) -> Table:
    """Read the table whose header is the first line that names one of `key_columns`.

    `spilling` names a column whose text is known to run on to a line of its own, unquoted.
    """
    path = expand(path)
    table = parse_table(path, read_text(path, encoding), key_columns, spilling)
    if not table.first_of(list(key_columns)):
        raise no_such_column(table, key_columns)
    return table


def keyed_lines(path: Path, text: str) -> Table | None:
    """SLAM-AAC's output has no header. A line is `CLIP_1`, a tab and a caption."""
    rows = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if keyed := re.fullmatch(r"([^\t]+)_\d\t([^\t]*)", line):
            rows.append(Row(number, {"key": keyed[1], "caption": keyed[2]}))
        elif line.strip():
            return None
    return Table(path, ("key", "caption"), rows) if rows else None


def parse_table(
    path: Path,
    text: str,
    key_columns: Collection[str],
    spilling: str | None = None,
    hints: Collection[str] = (),
) -> Table:
    """Where no line names a key column, the header is the line that names most of the `hints`."""
    lines = io.StringIO(text, newline="").readlines()
    start, separator = _find_header(path, lines, key_columns, hints)
    records = _records(path, lines, start, separator)
    header = [column_name(heading) for heading in next(records, (0, [""]))[1]]
    while header and not header[-1]:
        header.pop()
    for name, uses in Counter(header).items():
        if name and uses > 1:
            raise SimtlError(f"{path}, line {start + 1}: two columns are called {name}; rename one")

    rows: list[Row] = []
    for line, cells in records:
        if spilling in header and rows and _is_spill(cells, rows[-1], spilling == header[-1]):
            rows[-1].cells[spilling] += " " + separator.join(filter(None, cells))
        elif len(cells) >= len(header) and not "".join(cells[len(header) :]).strip():
            rows.append(Row(line, dict(zip(header, cells, strict=False))))
        elif not any(name in key_columns or name in hints for name in header):
            raise no_such_column(Table(path, tuple(filter(None, header)), []), key_columns)
        else:
            raise SimtlError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}; "
                f"give it every cell, and quote text that holds {separator!r} or a line break"
            )
    if rows and TOTALS.fullmatch(" ".join(rows[-1].cells.values()).strip()):
        rows.pop()
    return Table(path, tuple(name for name in header if name), rows)


def _is_spill(cells: list[str], previous: Row, last_column: bool) -> bool:
    """A row has a number, even one that was cut off, and a caption's second line has only words."""
    if any(map(NUMBER.fullmatch, cells)) or not any(map(str.isalpha, "".join(cells))):
        return False
    whole = last_column or sum(map(bool, cells)) == 1  # else a cell may be another column's
    return whole and any(map(NUMBER.fullmatch, previous.cells.values()))


def _find_header(
    path: Path, lines: list[str], key_columns: Collection[str], hints: Collection[str]
) -> tuple[int, str]:
    guesses = []
    for number, line in enumerate(lines[:MOST_TITLE_LINES]):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            headings = {column_name(cell.strip().strip('"')) for cell in line.split(separator)}
            if not headings.isdisjoint(key_columns) or len(headings.intersection(hints)) > 1:
                return number, separator
            filled = min(len(headings - {""}), 2)  # a title is one cell
            guesses.append(((len(headings.intersection(hints)), filled), number, separator))
    if not "".join(lines).strip():
        raise SimtlError(f"{path} is empty: it needs a header and one row per clip")
    return max(guesses, key=lambda guess: guess[0])[1:]


def no_such_column(table: Table, names: Collection[str], option: str = "") -> SimtlError:
    wanted = " or ".join(list(names)[:2])
    columns = some_of([column[:40] for column in table.columns], 50) or "unnamed ones"
    fix = f"name the right one with {option}" if option else "give it one, named in the header"
    return SimtlError(f"{table.path} has no column called {wanted}, only {columns}: {fix}")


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
