"""`simtl compare`: is one system better than another on these clips?"""

import json
from pathlib import Path
from typing import Annotated

import typer

from simtl.cli import scores as show
from simtl.cli.evaluate import (
    IntersectionOption,
    ReferencesArgument,
    SplitOption,
    empty_predictions,
)


def compare(
    a: Annotated[Path, typer.Argument(help="The first system's predictions.")],
    b: Annotated[Path, typer.Argument(help="The second system's predictions.")],
    references: ReferencesArgument,
    metrics: show.MetricsOption = None,
    split: SplitOption = None,
    intersection: IntersectionOption = False,
    as_json: show.JsonOption = False,
) -> None:
    """Compare two systems on the same clips, with a paired test."""
    from dataclasses import asdict

    from simtl import manifest
    from simtl import metrics as scoring

    names = show.parse_metrics(metrics)
    joined = manifest.join([a, b], references, split, intersection)
    first, second = (scoring.evaluate(one, joined.references, names) for one in joined.predictions)
    leads = scoring.compare(first, second)
    skipped = first.skipped | second.skipped
    notes = list(joined.notes)
    for path, captions in zip((a, b), joined.predictions, strict=True):
        notes += empty_predictions(path, captions)

    if as_json:
        result = {
            "a": first.corpus,
            "b": second.corpus,
            "differences": {name: asdict(lead) for name, lead in leads.items()},
            **show.context_json(first, joined.listed, notes),
            "skipped": skipped,
        }
        print(json.dumps(result, indent=2))
        return
    rows = [[show.clip_count(first, joined.listed), "A", "B", "B - A", "95% interval", "p"]]
    for name, value in first.corpus.items():
        test = ["", "", ""]
        if lead := leads.get(name):
            test = [f"{lead.value:+.4f}", show.span(lead.interval), f"{lead.p_value:.4f}"]
        both = map(show.figure, (value, second.corpus.get(name)))
        rows.append([scoring.METRICS[name].title, *both, *test])
    show.print_table(rows)
    meaning = "p: how often chance alone gives two equal systems a gap this large"
    show.print_notes([f"A: {a}", f"B: {b}", meaning, *notes], skipped)
