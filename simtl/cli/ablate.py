"""`simtl ablate`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli.compare import FormatOption, check_format, show_comparison
from simtl.cli.options import OverwriteOption
from simtl.cli.scores import JsonOption, parse_metrics
from simtl.cli.test import too_few_clips
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.progress import note

if TYPE_CHECKING:
    from simtl.evaluation.comparison import Comparison
    from simtl.training.settings import Settings

LAUNCHER = ("hydra/launcher", "hydra.launcher")


def ablate(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            help="As for `simtl train`. Several values, as in train.lr=1e-4,1e-3, make a grid."
        ),
    ] = None,
    sweep: Annotated[str | None, typer.Option(help="alpha, beta, M, N or kernel.")] = None,
    rows: Annotated[
        str | None,
        typer.Option(help="Such as 3,7 or bart,momentum. With no sweep or grid, all by default."),
    ] = None,
    encoders: Annotated[
        str | None, typer.Option(help="Those of rows 1 and 2; by default, cnn14,convnext.")
    ] = None,
    seeds: Annotated[str, typer.Option(help="Each variant runs with each.")] = "1,2,3",
    split: Annotated[str, typer.Option(help="test or val. Choose settings on val.")] = "test",
    metrics: Annotated[str, typer.Option(help="The table's.")] = "bleu_4,rouge_l,cider_d",
    config_dir: Annotated[
        str | None,
        typer.Option(
            "--config-dir", "-cd", metavar="DIR", help="Also find rows in DIR/ablation/*.yaml."
        ),
    ] = None,
    form: FormatOption = "text",
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Train the paper's ablation rows, a sweep or a grid over several seeds, and compare them."""
    from simtl.cli.launching import launch
    from simtl.training.ablation import report, studies
    from simtl.training.ablation.outcome import saved_outcome

    if split not in ("test", "val"):
        raise SimtlError(f"cannot compare on the split '{split}': choose test or val")
    check_format(form, as_json)
    names = parse_metrics(metrics) or []
    hydra = [o for o in overrides or [] if o.lstrip("+~").startswith(LAUNCHER)]
    ours = [o for o in overrides or [] if o not in hydra]
    variants = studies.plan(ours, sweep, rows, encoders, config_dir)
    folder, runs = _runs(variants, _numbers("--seeds", seeds))
    saved = [(settings, saved_outcome(settings, split)) for _, settings in runs]
    waiting = [s for s, outcome in saved if not outcome or outcome.lacks_clips(s)]
    note(f"{len(runs) - len(waiting)} of {len(runs)} runs are already done")
    if waiting:
        report.check_report(folder, overwrite)
        launch(waiting, hydra, folder, split)

    done = [(n, s, outcome) for n, s in runs if (outcome := saved_outcome(s, split))]
    if not done:
        raise SimtlError("no run has finished: mend the errors above and run this again")
    outcomes = {name: [o for n, _, o in done if n == name] for name, _, _ in done}
    notes = [f"Scored on the {split} split."]
    notes += dict.fromkeys(remark for _, _, outcome in done for remark in outcome.notes)
    notes += _code_notes([settings for _, settings, _ in done])
    if failed := len(runs) - len(done):
        notes.append(
            f"{failed} of {len(runs)} runs failed, so {report.FOLDER}/ was not written. "
            "The same command tries them again."
        )
    comparison = report.summarise(outcomes, names)
    if as_json:
        print(json.dumps(_as_json(comparison, notes), indent=2))
    else:
        show_comparison(comparison, form, notes)
    if failed:
        raise typer.Exit(1)
    folders = {name: [Path(s.out) for n, s in runs if n == name] for name in outcomes}
    report.save_report(folder, comparison, notes, outcomes, folders, overwrite)
    for _, settings, outcome in done:
        if outcome.lacks_clips(settings):
            raise too_few_clips(len(outcome.clips), outcome.listed, "data.partial=true")


def _code_notes(runs: list["Settings"]) -> list[str]:
    """Runs by other code are fine together, but not beside runs by this code."""
    from simtl.training.run_folder import RunFolder

    remarks = [remark for settings in runs for remark in RunFolder(settings).code_notes()]
    if len(remarks) == len(runs):
        note(remarks[0])
    elif remarks:
        return [f"{len(remarks)} of {len(runs)} runs were trained by other code than the rest."]
    return []


def _runs(
    variants: dict[str, "Settings"], seeds: list[int]
) -> tuple[Path, list[tuple[str, "Settings"]]]:
    """The study's folder, and each run's variant and settings."""
    from simtl.training.arguments import check_run_count, subfolder

    check_run_count(len(variants) * len(seeds))
    folder = expand(next(iter(variants.values())).out).absolute()
    return folder, [
        (name, replace(settings, seed=seed, out=str(folder / subfolder(name) / f"seed={seed}")))
        for name, settings in variants.items()
        for seed in seeds
    ]


def _as_json(comparison: "Comparison", notes: list[str]) -> dict[str, object]:
    """Each row has CIDEr-D's figures at its top level too."""
    rows, metric = list(map(asdict, comparison.rows)), comparison.headline
    for row in rows:
        for name in ("interval", "seed_deviation", "difference"):
            row[name] = row[f"{name}s"].get(metric)
    return {"rows": rows, "yardsticks": list(map(asdict, comparison.yardsticks)), "notes": notes}


def _numbers(option: str, text: str) -> list[int]:
    try:
        return list(dict.fromkeys(int(number) for number in text.split(",")))
    except ValueError as error:
        raise SimtlError(
            f"cannot read {option} {text}: write whole numbers, as in 1,2,3"
        ) from error
