"""What a cell holds: an id, a time, a caption, or a list that some program wrote out as text."""

import ast
import json
import re
import unicodedata
import warnings
from contextlib import suppress

MISSING = {"NA", "N/A", "#N/A", "nan", "NaN", "None", "null", "NULL"}  # as programs write no value
QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# Python's list, tuple or set, JSON's and NumPy's array (which has no commas), and R's vector.
LIST = re.compile(rf"(?:[\[({{]|c\()\s*+(?:{QUOTED}[,\s]*+)*+[\])}}]", re.DOTALL)
TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?((?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)")
BROKEN_LIST = re.compile(r"""^\[[\s\[{]*['"]|\[['"][^\[]*['"],\s*['"]""")


def identifier(cell: str) -> str:
    """An id as it was before pandas or a spreadsheet made it 30.0 or 3.0E+01."""
    cell = unicodedata.normalize("NFC", cell).strip()  # two spellings of a group would leak
    if cell.isdecimal():
        return unicodedata.normalize("NFKC", cell)  # full-width digits
    if (
        cell[:1].isdigit()
        and re.fullmatch(r"\d{1,15}(\.\d+|(\.\d+)?E\+0\d)", cell)
        and float(cell).is_integer()
    ):
        return str(int(float(cell)))
    return cell


def unless_na(cell: str) -> str:
    """Empty where R, pandas or a spreadsheet wrote that there is no value. `None` may be a name."""
    return "" if cell.strip().lower() in ("na", "nan", "#n/a") else cell


def seconds(cell: str) -> float | None:
    """Of `90.5`, `90,5`, `1:30.5` or `00:01:30,500`. None for no time, and for `1,205`."""
    if not (time := TIME.fullmatch(cell)) or re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        return None
    total = 3600 * int(time[1] or 0) + 60 * int(time[2] or 0) + float(time[3].replace(",", "."))
    return round(total, 6) if total < 1e9 else None


def listed(cell: str) -> list[str] | None:
    """The items of `['a', 'b']`, or None if the cell is not a whole list of strings."""
    if not LIST.fullmatch(cell := cell.strip()):
        return None
    with suppress(ValueError, SyntaxError):
        return [_unquoted(item) for item in re.findall(QUOTED, cell, re.DOTALL)]
    return None


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    with suppress(ValueError):
        return str(json.loads(item))
    with warnings.catch_warnings(action="ignore"):  # of an unknown escape, which is kept
        return str(ast.literal_eval(item))
