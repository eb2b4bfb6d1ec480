"""`simtl probe`: what an encoder or a front end hears, measured by classification."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simtl.cli import options
from simtl.cli.check import MANIFEST_HELP
from simtl.cli.scores import JsonOption, figure, print_notes, print_table, span
from simtl.errors import SimtlError
from simtl.progress import note

if TYPE_CHECKING:
    from simtl.probe import Comparison

TITLES = {"accuracy": "accuracy", "macro_f1": "macro-F1", "map": "mAP"}
METHODS = ("cnn", "tensor")
Names = list[str] | None


def _names(help_text: str, flag: str) -> Any:
    return typer.Option(flag, help=help_text, metavar="NAMES")


def probe(
    manifest: Annotated[Path, typer.Argument(help=MANIFEST_HELP)],
    encoders: Annotated[
        Names,
        _names("Frozen encoders: names, hub ids or folders. [A,B] fuses two.", "--encoder"),
    ] = None,
    layers: Annotated[
        Names,
        _names("The encoders' layers to compare: numbers, or mix for all.", "--encoder-layer"),
    ] = None,
    poolings: Annotated[
        Names,
        _names(
            "For each encoder: mean and mean-std (the default), deltas, attention, tensor, "
            "tensor-residual, tensor-averaged, tensor-averaged-residual.",
            "--pooling",
        ),
    ] = None,
    methods: Annotated[
        Names, _names("cnn, a small one on log-mel; tensor, with its variants.", "--method")
    ] = None,
    front_ends: Annotated[Names, _names("mel, sinc, orthsinc.", "--front-end")] = None,
    back_ends: Annotated[
        Names, _names("cnn, lenet, alexnet, vgg, mobilenetv3, seresnext, aasist.", "--back-end")
    ] = None,
    experiment: Annotated[
        str | None, typer.Option(help="A network's settings: small, urbansound8k or a YAML file.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", help="Such as epochs=10 or mel.bands=40.", metavar="NAME=VALUE"),
    ] = None,
    window: Annotated[
        float | None, typer.Option(help="Train on random windows of this many seconds.")
    ] = None,
    join: Annotated[str, typer.Option(help="Sliding windows' mean, max or vote.")] = "mean",
    class_weights: Annotated[
        bool, typer.Option("--class-weights", help="Give each class the same weight.")
    ] = False,
    augment: Annotated[
        int, typer.Option(help="Train frozen features' heads on this many SpecAugment views too.")
    ] = 0,
    split: Annotated[str | None, typer.Option(help="Score this split: val or test.")] = None,
    fold: Annotated[str | None, typer.Option(help="Score this fold alone.")] = None,
    seed: Annotated[int | None, typer.Option(help="By default, 0.")] = None,
    drop_unreadable: Annotated[
        bool, typer.Option("--drop-unreadable", help="Leave out missing and damaged audio.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A folder for recall, pictures, vectors and a model."),
    ] = None,
    overwrite: options.OverwriteOption = False,
    clip_column: options.ClipColumnOption = None,
    as_json: JsonOption = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    encoder_weights: options.WeightsOption = None,
) -> None:
    """Classify labelled clips, to find out what an encoder or a front end hears."""
    from simtl.files import expand
    from simtl.hardware import choose_hardware
    from simtl.probe import Comparison, ProbeSettings, encoder_recipes, net_recipes, read_task
    from simtl.probe.nets import read_experiment
    from simtl.probe.recipes import LOG_MEL, SPECTRAL, TENSOR_HEADS
    from simtl.probe.results import check_folder, save_results, summary
    from simtl.probe.settings import SECTIONS, parse_overrides

    hardware, methods = choose_hardware(device, precision), _listed(methods)
    if unknown := [name for name in methods if name not in METHODS]:
        raise SimtlError(f"unknown method '{unknown[0]}': choose {' or '.join(METHODS)}")
    for_heads = [override for override in overrides or [] if override.startswith(SECTIONS)]
    for_net = [override for override in overrides or [] if override not in for_heads]
    shared = options.given(window=window, seed=seed)
    values = {"join": join.lower(), "class_weights": class_weights, "augment": augment}
    settings = ProbeSettings.from_dict(shared | values | parse_overrides(for_heads))

    encoders = _listed(encoders) or ([LOG_MEL] if poolings else [])
    chosen: list[Any] = [int(x) if re.fullmatch(r"-?\d+", x) else x for x in _listed(layers)]
    recipes = encoder_recipes(encoders, _listed(poolings), encoder_weights, chosen)
    if "tensor" in methods:
        recipes += encoder_recipes([SPECTRAL], TENSOR_HEADS)
    named_net = experiment or front_ends or back_ends
    if named_net or "cnn" in methods:
        net = read_experiment(experiment, [*(f"{k}={v}" for k, v in shared.items()), *for_net])
        recipes += net_recipes(net, ["mel"], ["cnn"]) if "cnn" in methods else []
        recipes += net_recipes(net, _listed(front_ends), _listed(back_ends)) if named_net else []
    elif for_net:
        raise SimtlError(
            f"{for_net[0]} is not in {', '.join(SECTIONS)}, and no network was asked for: "
            "add --method cnn, --front-end, --back-end or --experiment"
        )

    output, manifest = output and expand(output), expand(manifest)
    request = {
        "manifest": str(manifest.resolve()),
        "scored": {"split": split, "fold": fold},
        "settings": asdict(settings),
        "methods": [asdict(recipe) for recipe in recipes],
    }
    if output:
        check_folder(output, recipes, overwrite)
    task = read_task(manifest, split, fold, settings.seed, drop_unreadable, clip_column)
    comparison = Comparison(task, recipes, settings, hardware)
    if as_json:
        print(json.dumps(summary(comparison), indent=2), flush=True)
    else:
        _show(comparison)
    if output:
        save_results(comparison, output, request, overwrite)
        note(f"{output / 'model'} holds {comparison.best.recipe.name}: `simtl label` uses it")


def _listed(values: Names) -> list[str]:
    """An option may be repeated, or hold names with commas between them. [A,B] is one name."""
    names = (name for value in values or [] for name in re.split(r",(?![^[]*\])", value))
    return [name.strip() for name in names if name.strip()]


def _show(comparison: "Comparison") -> None:
    task = comparison.task
    metrics = comparison.best.scores.values
    rows = [["method", *(cell for name in metrics for cell in (TITLES[name], "95% interval"))]]
    for name, outcome in comparison.outcomes.items():
        values, intervals = outcome.scores.values, outcome.scores.intervals
        rows.append([name, *(x for m in metrics for x in (figure(values[m]), span(intervals[m])))])
    print_table(rows)
    lines = [f"{len(task.scored):,} clips in {len(task.classes)} classes, on {task.protocol}."]
    if task.labels.multi_label:
        several = int((task.labels.targets.sum(1) > 1).sum())
        lines.append(f"Multi-label ({several:,} clips have several): accuracy needs all right.")
    print_notes([*lines, *task.notes], {})
