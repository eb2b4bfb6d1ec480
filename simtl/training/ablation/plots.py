"""A study's pictures."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from matplotlib import rc_context
from matplotlib.figure import Figure

from simtl.files import atomic
from simtl.training.ablation.outcome import Outcome
from simtl.training.ablation.summary import TESTED, Row

CURVES = {
    "caption_loss": "caption loss",
    "val_cider_d": "validation CIDEr-D",
    "lr": "learning rate",
}
PANELS_ACROSS = 4


def save_plots(
    rows: Sequence[Row],
    outcomes: Mapping[str, Sequence[Outcome]],
    logs: Mapping[str, Sequence[Path]],
    folder: Path,
) -> None:
    with rc_context({"text.parse_math": False, "figure.constrained_layout.use": True}):
        figures = {"scores": _scores(rows), "curves": _curves(logs)}
        if first_seeds := {name: runs[0] for name, runs in outcomes.items() if runs[0].points}:
            figures["embeddings"] = _embeddings(first_seeds)
        for name, figure in figures.items():
            with atomic(folder / f"{name}.png") as scratch:
                figure.savefig(scratch, format="png", dpi=120)


def _scores(rows: Sequence[Row]) -> Figure:
    figure = Figure((7, 1.2 + 0.4 * len(rows)))
    axes, rows = figure.subplots(), sorted(rows, key=_by_setting, reverse=True)
    names = [row.name for row in rows]
    axes.hlines(names, *zip(*(row.interval for row in rows), strict=True))
    axes.plot([row.scores[TESTED] for row in rows], names, "o")
    axes.set_xlabel("CIDEr-D: mean over seeds, 95% interval over clips")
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
        axes.set(xlabel="epoch", title=CURVES[name])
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
        axes.legend()
    return figure
