"""An audit as one HTML page that needs no other file, with its JSON beside it."""

import os
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from simtl.audit.cues import CUES, STATED
from simtl.audit.effects import TITLES
from simtl.audit.findings import span
from simtl.audit.results import Audit
from simtl.errors import SimtlError, counted
from simtl.files import check_output, expand, save_output
from simtl.progress import printable

MOST_ROWS = 200  # of a table; the JSON has them all


def report_html(audit: Audit) -> str:
    """Every value is escaped, and the page's own policy forbids scripts and requests."""
    pages = Environment(
        loader=PackageLoader("simtl.audit", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(CUES=CUES, STATED=STATED, TITLES=TITLES, MOST_ROWS=MOST_ROWS)
    pages.globals.update(counted=counted, span=span, Axis=Axis)
    return pages.get_template("report.html").render(audit=audit)


def report_files(path: str | os.PathLike[str], overwrite: bool = False) -> tuple[Path, Path]:
    """The page and its JSON, if both may be written."""
    page = expand(path)
    if page.suffix.lower() not in (".html", ".htm"):
        raise SimtlError(f"cannot write the report to {page}: give -o a name that ends in .html")
    return check_output(page, overwrite), check_output(page.with_suffix(".json"), overwrite)


def save_report(
    audit: Audit, path: str | os.PathLike[str], overwrite: bool = False
) -> tuple[Path, Path]:
    page, data = report_files(path, overwrite)
    save_output(page, report_html(audit), overwrite)
    save_output(data, audit.as_json(), overwrite)
    return page, data


class Axis:
    """Places values along a plot that has room for all of `values`."""

    def __init__(self, values: Iterable[float]) -> None:
        self.low, *_, self.high = sorted([*values] * 2 or [0, 0])

    def __call__(self, value: float) -> str:
        width = self.high - self.low
        return f"{100 * (value - self.low) / width if width else 50:.1f}%"
