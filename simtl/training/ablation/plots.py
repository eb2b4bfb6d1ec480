"""A study's pictures."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from simtl.evaluation.comparison import HEADLINE, Comparison, Row
from simtl.training.ablation.outcome import Outcome

CURVES = {
    "caption_loss": "caption loss",
    "val_cider_d": "validation CIDEr-D",
    "lr": "learning rate",
}
PANELS_ACROSS = 4
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # IEEE and ACM refuse the default, Type 3
}


def plots(
    comparison: Comparison,
    outcomes: Mapping[str, Sequence[Outcome]],
    logs: Mapping[str, Sequence[Path]],
) -> list[tuple[str, bytes]]:
    """Each file's name and content. The same study gives the same bytes."""
    files = []
    with rc_context(STYLE):
        figures = {"scores": _scores(comparison), "curves": _curves(logs)}
        if first_seeds := {name: runs[0] for name, runs in outcomes.items() if runs[0].points}:
            figures["embeddings"] = _embeddings(first_seeds)
        for name, figure in figures.items():
            for kind in ("png", "pdf"):
                content = io.BytesIO()
                figure.savefig(content, format=kind, dpi=120, metadata={"CreationDate": None})
                files.append((f"{name}.{kind}", content.getvalue()))
    return files


def _scores(comparison: Comparison) -> Figure:
    rows = sorted(comparison.rows, key=_by_setting, reverse=True)
    figure = Figure((7, 1.6 + 0.4 * len(rows)))
    axes, names = figure.subplots(), [row.name + " ‡" * bool(row.warnings) for row in rows]
    axes.hlines(names, *zip(*(row.intervals[HEADLINE] for row in rows), strict=True))
    axes.plot([row.scores[HEADLINE] for row in rows], names, "o")
    for row in comparison.yardsticks:
        axes.axvline(row.scores[HEADLINE], color="grey", linestyle=":", label=row.name)
        figure.legend(loc="outside upper right", frameon=False)
    axes.set(xlabel="CIDEr-D: mean over seeds, 95% interval over clips", ylabel="variant")
    axes.set_ylim(-0.5, len(rows) - 0.5)
    return figure


def _by_setting(row: Row) -> tuple[float, str]:
    try:
        return float(row.name.partition("=")[2]), row.name
    except ValueError:
        return 0, row.name


def _curves(logs: Mapping[str, Sequence[Path]]) -> Figure:
    figure = Figure((14, 4))
    panels = dict(zip(CURVES, figure.subplots(1, len(CURVES)), strict=True))
    for variant, files in logs.items():
        seeds: dict[str, dict[float, list[float]]] = {name: defaultdict(list) for name in CURVES}
        for file in filter(Path.exists, files):
            for line in csv.DictReader(file.read_text().splitlines()):
                for name in filter(line.get, CURVES):
                    seeds[name][float(line["epoch"])].append(float(line[name]))
        for name, values in seeds.items():
            panels[name].plot(list(values), list(map(fmean, values.values())), label=variant)
    for name, axes in panels.items():
        axes.set(xlabel="epoch", ylabel=CURVES[name])
    figure.legend(*panels["lr"].get_legend_handles_labels(), loc="outside right center")
    return figure


def _embeddings(outcomes: Mapping[str, Outcome]) -> Figure:
    across, down = min(len(outcomes), PANELS_ACROSS), -(-len(outcomes) // PANELS_ACROSS)
    figure = Figure((3.5 * across, 3.5 * down))
    for place, (variant, outcome) in enumerate(outcomes.items(), 1):
        axes = figure.add_subplot(down, across, place, title=variant, aspect="equal")
        axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2))
        for modality in ("text", "audio"):
            axes.plot(*zip(*outcome.points[modality], strict=True), ".", label=modality, alpha=0.6)
        axes.set(xlabel="first principal axis", ylabel="second principal axis")
        axes.legend()
    return figure
