"""`simtl compare`: several systems in one table, with paired tests against the first."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli import options
from simtl.cli import scores as show
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.progress import note, track

if TYPE_CHECKING:
    from simtl.evaluation.comparison import Comparison

FormatOption = Annotated[
    str, typer.Option("--format", help="text, markdown, csv or latex.", metavar="FORMAT")
]
ReportOption = Annotated[
    Path | None,
    typer.Option("--report", help="Write a page for error analysis.", metavar="PAGE.html"),
]


def compare(
    systems: Annotated[
        list[str],
        typer.Argument(
            help="Prediction files or run folders, each as PATH or NAME=PATH. "
            "The first is the baseline."
        ),
    ],
    references: options.ReferencesArgument,
    form: FormatOption = "text",
    report: ReportOption = None,
    audio: Annotated[
        Path | None,
        typer.Option(help="The report's audio, if not where the references say.", metavar="DIR"),
    ] = None,
    metrics: show.MetricsOption = None,
    split: options.SplitOption = None,
    partial: options.PartialOption = False,
    yardsticks: Annotated[
        bool, typer.Option("--yardsticks", help="Add rows for a constant caption and a person.")
    ] = False,
    as_json: show.JsonOption = False,
    overwrite: options.OverwriteOption = False,
    clip_column: options.ClipColumnOption = None,
    caption_column: options.CaptionColumnOption = None,
    prediction_column: options.PredictionColumnOption = None,
) -> None:
    """Compare systems on the same clips in one table, with paired tests against the first."""
    from simtl import manifest
    from simtl import metrics as scoring
    from simtl.evaluation.comparison import System, compare_systems
    from simtl.evaluation.error_report import Captions, audio_under, check_page, save_page
    from simtl.evaluation.systems import empty_predictions, find_predictions, read_origin
    from simtl.evaluation.tables import footnotes
    from simtl.manifest.reading import Scan, named_clip

    check_format(form, as_json)
    names, report = show.parse_metrics(metrics), report and check_page(report, overwrite)
    named, under = find_predictions(systems, split), audio and audio_under(expand(audio))
    files = [file for system in named for file in system.files]
    columns = clip_column, caption_column
    joined = manifest.join(files, references, split, partial, *columns, prediction_column)
    captions = dict(zip(files, joined.predictions, strict=True))
    scores = {}
    for file in track(captions, "Scoring"):
        origin = read_origin(file)
        scored = scoring.evaluate(captions[file], joined.references, names)
        scores[file] = scored.made_by(origin.model, origin.warnings)
    first = scores[files[0]]
    comparison = compare_systems(
        [System(system.name, [scores[file] for file in system.files]) for system in named],
        scoring.yardsticks(joined.references, None, list(first.corpus)) if yardsticks else [],
        joined.listed,
    )
    notes = [*joined.notes, *(n for f in captions for n in empty_predictions(f, captions[f]))]
    skipped = {name: why for one in scores.values() for name, why in one.skipped.items()}
    if as_json:
        context = show.context_json(first, joined.listed, footnotes(comparison, notes))
        print(json.dumps(_as_json(comparison) | context | {"skipped": skipped}, indent=2))
    else:
        show_comparison(comparison, form, notes, skipped)
    if report:
        locate = under or Scan(references, *columns).locate
        clips = [named_clip(name, locate, texts) for name, texts in joined.references.items()]
        shown = [Captions(list(captions[s.files[0]].values()), scores[s.files[0]]) for s in named]
        save_page(report, comparison, clips, shown, notes, overwrite)


def check_format(form: str, as_json: bool) -> None:
    from simtl.evaluation.tables import FORMATS

    if form != "text" and form not in FORMATS:
        raise SimtlError(f"there is no format '{form}': choose text, {', '.join(FORMATS)}")
    if form != "text" and as_json:
        raise SimtlError(f"--json and --format {form} are two formats: choose one")


def show_comparison(
    comparison: "Comparison",
    form: str,
    notes: Sequence[str],
    skipped: Mapping[str, str] | None = None,
) -> None:
    from simtl.evaluation.tables import FORMATS, as_text, footnotes

    if form in FORMATS:
        print(FORMATS[form](comparison, notes), end="")
        for line in footnotes(comparison, notes) if form == "csv" else ():
            note(line)
        return
    table, below = as_text(comparison, notes)
    show.print_table(table)
    if comparison.tests:
        print()
        show.print_table(_tests(comparison))
    show.print_notes(below, skipped or {})


def _tests(comparison: "Comparison") -> list[list[str]]:
    """Every metric's test where there are two systems, and otherwise the headline metric's."""
    from simtl.metrics import METRICS

    (baseline, *others), headline = comparison.rows, comparison.headline
    if len(others) == 1:
        corner = f"{others[0].name} minus {baseline.name}"
        gains = [(METRICS[name].title, gain) for name, gain in others[0].differences.items()]
    else:
        corner = f"{METRICS[headline].title} minus {baseline.name}'s"
        gains = [(row.name, row.differences[headline]) for row in others if row.differences]
    lines = [[corner, "gain", "95% interval", "p", "corrected p"]]
    for name, gain in gains:
        p_values = map(show.figure, (gain.p_value, gain.corrected_p_value))
        lines.append([name, f"{gain.value:+.4f}", show.span(gain.interval), *p_values])
    return lines


def _as_json(comparison: "Comparison") -> dict[str, object]:
    rows = list(map(asdict, comparison.rows))
    result: dict[str, object] = {
        "rows": rows,
        "yardsticks": list(map(asdict, comparison.yardsticks)),
    }
    if len(rows) != 2:
        return result
    a, b = rows
    return {"a": a["scores"], "b": b["scores"], "differences": b["differences"], **result}
