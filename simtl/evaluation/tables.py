"""A comparison as a table, in text, Markdown, CSV or LaTeX."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from simtl.evaluation.comparison import LEVEL, UNRANKED, Comparison, Row
from simtl.manifest.writing import inert_text, write_rows
from simtl.metrics import METRICS
from simtl.progress import printable

GAP_COLUMNS = {  # the CSV has the rest
    "text_to_audio_r1": "T2A R@1",
    "audio_to_text_r1": "A2T R@1",
    "centroid_distance": "Gap",
}
YARDSTICKS = {
    "constant caption": "The constant caption is the one reference that does best on all clips.",
    "human caption": "The human caption is each clip's first reference, scored against its others.",
}
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "-": "-{}",  # two in a row would become a dash
}


@dataclass(frozen=True)
class Style:
    """How a format writes the parts of a cell."""

    escape: Callable[[str], str]
    digits: int = 3
    bold: str = "{}"
    spread: str = " ± {}"
    mark: str = "†"
    warned: str = " ‡"
    no_mark: str = ""  # keeps the digits of a column in line


def cells(comparison: Comparison, style: Style) -> list[list[str]]:
    """The header, the systems, then the yardsticks."""
    rows = comparison.rows + comparison.yardsticks
    counts = [name for name in ("seeds", "clips") if _varies(comparison.rows, name)]
    extras = [name for name in GAP_COLUMNS if any(name in row.gap for row in rows)]
    titles = [METRICS[metric].title for metric in comparison.metrics]
    titles += [GAP_COLUMNS[name] for name in extras]
    table = [[style.escape(name) for name in ("System", *counts, *titles)]]
    best = {metric: comparison.best(metric, style.digits) for metric in comparison.metrics}
    for place, row in enumerate(rows):
        competes = place < len(comparison.rows)
        table.append(
            [
                style.escape(printable(row.name)) + style.warned * bool(row.warnings),
                *(f"{getattr(row, name):,}" if competes else "" for name in counts),
                *(
                    _cell(row, metric, best[metric] if competes else None, style)
                    for metric in comparison.metrics
                ),
                *(f"{row.gap[name]:.3f}" if name in row.gap else "" for name in extras),
            ]
        )
    return table


def legend(comparison: Comparison, style: Style) -> str:
    """What a reader needs in order to read the cells."""
    first, tests = comparison.rows[0], comparison.tests
    of = f" of {comparison.listed:,}" if comparison.listed != first.clips else ""
    text = (
        f"Scores on {first.clips:,}{of} clips"
        if not _varies(comparison.rows, "clips")
        else "Scores"
    )
    if any(row.seeds > 1 for row in comparison.rows):
        seeds = "" if _varies(comparison.rows, "seeds") else f"{first.seeds} "
        text += f", as the mean and standard deviation of {seeds}seeds"
    text += ", with the best in bold." if style.bold != "{}" and len(comparison.rows) > 1 else "."
    if any(row.gap for row in comparison.rows):
        text += (
            " T2A and A2T are text-to-audio and audio-to-text retrieval, and the gap is the"
            " distance between the mean audio and text embeddings."
        )
    if tests:
        corrected = f", Holm-corrected for {tests} tests" if tests > 1 else ""
        baseline = style.escape(printable(first.name))
        text += (
            f" {style.mark} marks a significant difference from {baseline}"
            f" (paired randomisation test over clips at the {LEVEL} level{corrected})."
        )
    return " ".join([text, *(YARDSTICKS[row.name] for row in comparison.yardsticks)])


def footnotes(comparison: Comparison, notes: Sequence[str]) -> list[str]:
    """The rows' warnings, and then those `notes` that say something else."""
    warnings = comparison.warnings
    marked = [f"‡ {', '.join(names)}: {warning}" for warning, names in warnings.items()]
    return marked + [note for note in notes if note not in warnings]


def as_text(comparison: Comparison, notes: Sequence[str]) -> tuple[list[list[str]], list[str]]:
    """The cells and the lines below them, for a terminal or a page."""
    style = Style(str, digits=4, mark="*", no_mark=" ")
    return cells(comparison, style), [legend(comparison, style), *footnotes(comparison, notes)]


def as_markdown(comparison: Comparison, notes: Sequence[str]) -> str:
    style = Style(_markdown, bold="**{}**")
    header, *body = cells(comparison, style)
    alignment = [":--", *["--:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(line)} |" for line in (header, alignment, *body)]
    remarks = [f"- {_markdown(printable(note))}" for note in footnotes(comparison, notes)]
    return "\n".join([*lines, "", legend(comparison, style), "", *remarks]).rstrip() + "\n"


def as_latex(comparison: Comparison, notes: Sequence[str]) -> str:
    style = Style(_latex, bold=r"\textbf{{{}}}", spread=r"\,{{\tiny$\pm${}}}", mark=r"$^\dagger$")
    style = replace(style, warned=r"$^\ddagger$")
    caption = legend(comparison, style)
    for warning, names in comparison.warnings.items():  # only the comments list the clips
        brief = f"{', '.join(names)}: {warning.partition(' (')[0].rstrip('.')}."
        caption += f" {style.warned}{_latex(printable(brief))}"
    # A mark hangs into the gap between columns, so that the digits stay in line.
    table = cells(comparison, replace(style, mark=rf"\rlap{{{style.mark}}}"))
    header, *body = (f"  {' & '.join(line)} \\\\" for line in table)
    systems, yardsticks = body[: len(comparison.rows)], body[len(comparison.rows) :]
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx too, a table that is too wide shrinks.",
        *(f"% {printable(note)}" for note in footnotes(comparison, notes)),
        r"\begin{table*}",
        r"\centering",
        r"\setlength{\belowcaptionskip}{4pt}",
        rf"\caption{{{caption}}}",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}",
        *(r"  \toprule", header, r"  \midrule", *systems),
        *([r"  \midrule", *yardsticks] if yardsticks else []),
        r"  \bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(comparison: Comparison, notes: Sequence[str] = ()) -> str:
    """Every figure in full: the scores, then their intervals and tests, then the warnings."""
    records = [_record(row, comparison.metrics) for row in comparison.rows + comparison.yardsticks]
    columns = list(dict.fromkeys(name for record in records for name in record))
    columns.sort(key=lambda name: name in ("models", "warnings"))
    table = io.StringIO()
    write_rows(
        [columns, *([record.get(name, "") for name in columns] for record in records)], table
    )
    return table.getvalue()


FORMATS = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def _varies(rows: Sequence[Row], count: str) -> bool:
    return len({getattr(row, count) for row in rows}) > 1


def _cell(row: Row, metric: str, best: float | None, style: Style) -> str:
    if metric not in row.scores:
        return ""
    number = f"{{:,.{0 if metric in UNRANKED else style.digits}f}}".format
    text = number(row.scores[metric])
    if round(row.scores[metric], style.digits) == best:
        text = style.bold.format(text)
    if metric in row.seed_deviations:
        text += style.spread.format(number(row.seed_deviations[metric]))
    return text + (style.mark if row.differs(metric) else style.no_mark)


def _record(row: Row, metrics: Sequence[str]) -> dict[str, object]:
    record: dict[str, object] = {"system": inert_text(row.name), "seeds": row.seeds}
    record |= {"clips": row.clips} | {m: row.scores[m] for m in metrics if m in row.scores}
    record |= row.gap
    for metric, (low, high) in row.intervals.items():
        record |= {f"{metric}_low": low, f"{metric}_high": high}
    record |= {f"{metric}_seed_sd": value for metric, value in row.seed_deviations.items()}
    for metric, gain in row.differences.items():
        names = ("gain", "gain_low", "gain_high", "p", "p_corrected")
        values = (gain.value, *gain.interval, gain.p_value, gain.corrected_p_value)
        record |= {f"{metric}_{name}": value for name, value in zip(names, values, strict=True)}
    texts = {"models": " ".join(row.models), "warnings": "; ".join(row.warnings)}
    return record | {name: inert_text(text) for name, text in texts.items() if text}


def _markdown(text: str) -> str:
    return re.sub(r"[\\|`*_<>\[\]&$~]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    escaped = re.sub(r"[\\~^<>|&%$#_{}]|-(?=-)", lambda m: LATEX.get(m[0], "\\" + m[0]), text)
    return re.sub(r"^[\[*(]", r"{\g<0>}", escaped)  # or the command before would swallow it
