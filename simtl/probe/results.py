"""A comparison as JSON, and as a folder of tables, pictures, vectors and a model."""

import json
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

import numpy as np

from simtl.files import atomic, check_output, save_text, write_output
from simtl.manifest.writing import inert_path, inert_text, save_rows
from simtl.metrics.measure import Floats
from simtl.probe.comparison import Comparison, Outcome
from simtl.probe.model import MODEL_FILES
from simtl.probe.nets import plot_filters
from simtl.probe.recipes import BASELINES, Recipe
from simtl.probe.windows import decide

REQUEST, SCORES = "request.json", "scores.json"
RECALL, PREDICTIONS = "recall.csv", "predictions.csv"
VECTORS, CONFUSION, FILTERS, MODEL = "vectors.npz", "confusion", "filters", "model"
MOST_NAMED_CLASSES, LONGEST_NAME = 100, 30  # in a picture


def summary(comparison: Comparison) -> dict[str, Any]:
    task = comparison.task
    return {
        "methods": {name: _figures(one, task.classes) for name, one in comparison.outcomes.items()},
        "best": comparison.best.recipe.name,
        "clips": len(task.scored),
        "classes": task.classes,
        "multi_label": task.labels.multi_label,
        "scored_on": task.protocol,
        "rounds": [round_.name for round_ in task.rounds],
        "notes": task.notes,
    }


def _figures(outcome: Outcome, classes: Sequence[str]) -> dict[str, Any]:
    recall = [None if np.isnan(value) else float(value) for value in outcome.scores.recall]
    return {
        **outcome.scores.values,
        "intervals": outcome.scores.intervals,
        "recall": dict(zip(classes, recall, strict=True)),
        "by_round": outcome.by_round,
    }


def check_folder(folder: Path, recipes: Sequence[Recipe], overwrite: bool) -> None:
    """Before any work, refuse a folder in which a file would be replaced."""
    names = [REQUEST, SCORES, RECALL, PREDICTIONS, VECTORS, *(f"{MODEL}/{n}" for n in MODEL_FILES)]
    names += [f"{CONFUSION}/{_picture(recipe)}" for recipe in (*BASELINES, *recipes)]
    names += [f"{FILTERS}/{_picture(recipe)}" for recipe in recipes if recipe.net]
    for name in names:
        check_output(folder / name, overwrite)


def save_results(
    comparison: Comparison, folder: Path, request: dict[str, Any], overwrite: bool = False
) -> None:
    """Nothing in the folder changes until every file is ready."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", ".", folder) as scratch:
        _write_results(comparison, Path(scratch), request)
        for file in [path for path in Path(scratch).rglob("*") if path.is_file()]:
            with write_output(folder / file.relative_to(scratch), overwrite) as destination:
                shutil.move(file, destination)


def _picture(recipe: Recipe) -> str:
    return f"{quote(recipe.name, safe='+')}.png"


def _write_results(comparison: Comparison, folder: Path, request: dict[str, Any]) -> None:
    task, outcomes = comparison.task, comparison.outcomes
    save_text(folder / REQUEST, _json(request))
    save_text(folder / SCORES, _json(summary(comparison)))
    comparison.model().save(folder / MODEL)
    _save_tables(comparison, folder)
    arrays: dict[str, Any] = {
        "paths": [clip.name for clip in task.clips],
        "classes": task.classes,
        "targets": task.labels.targets,
        "groups": task.labels.groups,
        **{name: one.vectors.numpy() for name, one in outcomes.items() if one.vectors is not None},
    }
    np.savez(folder / VECTORS, **arrays)
    sizes = task.labels.targets[task.scored].sum(0)
    for name, outcome in outcomes.items():
        picture = _picture(outcome.recipe)
        shares = outcome.scores.confusion / sizes.clip(1)[:, None]
        _plot_confusion(shares, task.classes, name, folder / CONFUSION / picture)
        if net := comparison.net(outcome.recipe, outcome.weights):
            plot_filters(net, folder / FILTERS / picture)


def _save_tables(comparison: Comparison, folder: Path) -> None:
    task, outcomes = comparison.task, comparison.outcomes
    truth = task.labels.targets[task.scored]
    recalls = np.transpose([outcome.scores.recall for outcome in outcomes.values()])
    rows = [
        [inert_text(name), size, *(f"{value:.4f}" if size else "" for value in values)]
        for name, size, values in zip(task.classes, truth.sum(0), recalls, strict=True)
    ]
    save_rows([["class", "clips", *outcomes], *rows], folder / RECALL)

    named = [truth, *(decide(one.posteriors, task.labels.multi_label) for one in outcomes.values())]
    names = np.array(task.classes, object)
    columns = [[inert_text(";".join(names[row])) for row in table] for table in named]
    paths = [inert_path(task.clips[row].name) for row in task.scored]
    parts = [inert_text(round_.name) for round_ in task.rounds for _ in round_.scored]
    header = ["path", "scored_in", "label", *outcomes]
    save_rows([header, *zip(paths, parts, *columns, strict=True)], folder / PREDICTIONS)


def _plot_confusion(shares: Floats, classes: Sequence[str], title: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    side = 4 + 0.14 * min(len(classes), MOST_NAMED_CLASSES)
    # A name that the font cannot draw warns once for each glyph; recall.csv has it in full.
    with rc_context({"text.parse_math": False}), warnings.catch_warnings(action="ignore"):
        figure = Figure((side + 1, side), layout="constrained")
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=title, xlabel="predicted", ylabel="true")
        if len(classes) <= MOST_NAMED_CLASSES:
            names = [name[:LONGEST_NAME] for name in classes]
            axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
            axes.set_yticks(range(len(names)), names, fontsize=8)
        figure.colorbar(image, shrink=0.6, label="share of the true class's clips")
        with atomic(path) as scratch:
            figure.savefig(scratch, format="png", dpi=110)


def _json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"
