"""Scores as a table or as JSON, and the options that the scoring commands share."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simtl.progress import printable

if TYPE_CHECKING:
    from simtl.metrics import Scores, Yardstick
    from simtl.metrics.measure import Measure

RETRIEVAL_TITLES = {"r1": "R@1", "r5": "R@5", "r10": "R@10", "map10": "mAP@10"}

MetricsOption = Annotated[
    str | None,
    typer.Option(
        "--metrics",
        help="Such as cider_d,meteor. By default, every metric that can run here.",
        metavar="NAMES",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def parse_metrics(names: str | None) -> list[str] | None:
    """Fails at once on a metric that is unknown or cannot run."""
    from simtl.metrics import runnable

    return None if names is None else runnable(names)


def show_scores(
    scores: "Scores",
    as_json: bool,
    yardsticks: Sequence["Yardstick"] = (),
    listed: int | None = None,
    notes: Sequence[str] = (),
    retrieval: Mapping[str, Mapping[str, "Measure"]] | None = None,
) -> None:
    """`listed` is how many clips there would be with none missing."""
    from simtl.metrics import METRICS

    intervals, remarks = scores.intervals(), list(dict.fromkeys([*scores.warnings, *notes]))
    if as_json:
        result = {
            "scores": scores.corpus,
            "intervals": intervals,
            "yardsticks": {stick.name: _yardstick_json(stick) for stick in yardsticks},
            "model": scores.model,
            "warnings": scores.warnings,
            **context_json(scores, listed, remarks),
        }
        print(json.dumps(result | (_retrieval_json(retrieval) if retrieval else {}), indent=2))
        return
    rows = [[clip_count(scores, listed), "score", "95% interval", *(y.name for y in yardsticks)]]
    for name, value in scores.corpus.items():
        others = (figure(stick.scores.corpus.get(name)) for stick in yardsticks)
        rows.append([METRICS[name].title, figure(value), span(intervals.get(name)), *others])
    print_table(rows)
    if retrieval:
        print()
        print_table(_retrieval_table(retrieval))
    print_notes([*(_legend(stick, scores) for stick in yardsticks), *remarks], scores.skipped)


def context_json(scores: "Scores", listed: int | None, notes: Sequence[str]) -> dict[str, object]:
    return {
        "clips": len(scores.clips),
        "clips_listed": listed or len(scores.clips),
        "tokenisation": "ptb",  # for every metric, the neural ones too
        "skipped": scores.skipped,
        "notes": list(notes),
    }


def clip_count(scores: "Scores", listed: int | None) -> str:
    count = len(scores.clips)
    if listed and listed != count:
        return f"{count:,} of {listed:,} clips"
    return "1 clip" if count == 1 else f"{count:,} clips"


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def span(interval: tuple[float, float] | None) -> str:
    return "{:.4f} to {:.4f}".format(*interval) if interval else ""


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column to the left, the others to the right."""
    texts = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for first, *others in texts:
        print("   ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]).rstrip())


def print_notes(notes: Sequence[str], skipped: Mapping[str, str]) -> None:
    from simtl.metrics import METRICS

    titles: dict[str, list[str]] = {}
    for name, reason in skipped.items():
        titles.setdefault(reason, []).append(METRICS[name].title)
    lines = [*notes, *(f"No {', '.join(names)}: {reason}" for reason, names in titles.items())]
    if lines:
        print("", *map(printable, lines), sep="\n")


def _legend(stick: "Yardstick", scores: "Scores") -> str:
    caption = f', "{stick.caption}"' if stick.caption is not None else ""
    count = len(stick.scores.clips)
    fewer = f", on the {count:,} clips that have several" if count != len(scores.clips) else ""
    return f"{stick.name}: {stick.description}{caption}{fewer}"


def _yardstick_json(stick: "Yardstick") -> dict[str, object]:
    caption = {} if stick.caption is None else {"caption": stick.caption}
    return {**caption, "clips": len(stick.scores.clips), "scores": stick.scores.corpus}


def _retrieval_json(retrieval: Mapping[str, Mapping[str, "Measure"]]) -> dict[str, Any]:
    from simtl.metrics.intervals import intervals

    return {
        "retrieval": {
            direction: {name: measure.corpus for name, measure in measures.items()}
            for direction, measures in retrieval.items()
        },
        "retrieval_intervals": {
            direction: dict(zip(measures, intervals([*measures.values()]), strict=True))
            for direction, measures in retrieval.items()
        },
    }


def _retrieval_table(retrieval: Mapping[str, Mapping[str, "Measure"]]) -> list[list[str]]:
    scores, spans = _retrieval_json(retrieval).values()
    rows = [["retrieval", *(c for way in scores for c in (way.replace("_", " "), "95% interval"))]]
    for name, title in RETRIEVAL_TITLES.items():
        cells = ((figure(scores[way][name]), span(spans[way][name])) for way in scores)
        rows.append([title, *chain(*cells)])
    return rows
