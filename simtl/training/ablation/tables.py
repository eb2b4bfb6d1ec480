"""A study's table in Markdown, CSV and LaTeX."""

import re
from collections.abc import Sequence
from pathlib import Path

from simtl.files import save_text
from simtl.manifest.writing import inert_text, save_rows
from simtl.metrics import METRICS
from simtl.progress import printable
from simtl.training.ablation.summary import TESTED, Row

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
Cell = str | int | float | None


def cells(rows: Sequence[Row]) -> list[list[Cell]]:
    """The header, then the rows. Columns that no row fills are left out."""
    records = [_record(row) for row in rows]
    columns = dict.fromkeys(name for record in records for name in record)
    kept = [name for name in columns if any(record.get(name) is not None for record in records)]
    return [list(kept), *([record.get(name) for name in kept] for record in records)]


def rounded(table: Sequence[Sequence[Cell]]) -> list[list[str]]:
    def text(cell: Cell) -> str:
        return f"{cell:.3f}" if isinstance(cell, float) else printable("" if cell is None else cell)

    return [list(map(text, line)) for line in table]


def save_tables(rows: Sequence[Row], notes: Sequence[str], folder: Path) -> None:
    table = cells(rows)
    save_rows(([inert_text(str(name)), *rest] for name, *rest in table), folder / "table.csv")

    header, *body = ([_markdown(cell) for cell in line] for line in rounded(table))
    lines = [f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *body)]
    remarks = (f"- {_markdown(printable(note))}" for note in notes)
    save_text(folder / "table.md", "\n".join([*lines, "", *remarks, ""]))

    top, *rest = (" & ".join(map(_latex, line)) + r" \\" for line in rounded(table))
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline", top, r"\hline", *rest]
    remarks = (f"% {printable(note)}" for note in notes)
    save_text(folder / "table.tex", "\n".join([*lines, r"\hline", r"\end{tabular}", *remarks, ""]))


def _record(row: Row) -> dict[str, Cell]:
    record: dict[str, Cell] = {"variant": row.name, "seeds": row.seeds, "clips": row.clips}
    for name in sorted(row.scores, key=TESTED.__eq__):  # the tested one stands by its interval
        record[METRICS[name].title] = row.scores[name]
    record |= {"low": row.interval[0], "high": row.interval[1], "seed SD": row.seed_deviation}
    change = row.difference
    values = (change.value, *change.interval, change.p_value) if change else (None,) * 4
    record |= zip(("gain", "gain low", "gain high", "p"), values, strict=True)
    return record | {name.replace("_", " "): value for name, value in row.gap.items()}


def _markdown(text: str) -> str:
    return re.sub(r"[\\|`*_<>\[\]&$~]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    escaped = re.sub(r"[\\~^&%$#_{}]", lambda mark: LATEX.get(mark[0], "\\" + mark[0]), text)
    return re.sub(r"^[\[*]", r"{\g<0>}", escaped)  # or the line break before would swallow it
