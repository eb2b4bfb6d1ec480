"""`simtl ablate`."""

import json
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli.scores import JsonOption, parse_metrics, print_notes, print_table
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.progress import note

if TYPE_CHECKING:
    from simtl.training.ablation.studies import Variant

REPORT = "ablation-report"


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
    as_json: JsonOption = False,
) -> None:
    """Train the paper's ablation rows, a sweep or a grid over several seeds, and compare them."""
    from simtl.cli.launching import launch
    from simtl.cli.overrides import check_run_count, literal, read_settings, subfolder
    from simtl.training.ablation.outcome import saved_outcome
    from simtl.training.ablation.summary import summarise
    from simtl.training.ablation.tables import cells, rounded, save_tables

    if split not in ("test", "val"):
        raise SimtlError(f"cannot compare on the split '{split}': choose test or val")
    names, seed_list = parse_metrics(metrics) or [], _numbers("--seeds", seeds)
    hydra = [o for o in overrides or [] if o.lstrip("+~").startswith(("hydra.", "hydra/"))]
    variants = _variants([o for o in overrides or [] if o not in hydra], sweep, rows, encoders)
    check_run_count(len(variants) * len(seed_list))
    folder = expand(read_settings(variants[0].overrides)[0].out).absolute()

    runs = []
    for variant, seed in ((variant, seed) for variant in variants for seed in seed_list):
        out = folder / subfolder(variant.name) / f"seed={seed}"
        job = [*variant.overrides, f"seed={seed}", f"out={literal(str(out))}"]
        runs.append((variant.name, job, read_settings(job)[0]))
    if any(settings.train.machines > 1 for _, _, settings in runs):
        raise SimtlError("a study gives each run one machine: leave out train.machines")
    waiting = [job for _, job, settings in runs if not saved_outcome(settings, split)]
    note(f"{len(runs) - len(waiting)} of {len(runs)} runs are already done")
    if waiting:
        launch(waiting, hydra, folder, split)

    done = [(n, s, outcome) for n, _, s in runs if (outcome := saved_outcome(s, split))]
    if not done:
        raise SimtlError("no run has finished: mend the errors above and run this again")
    outcomes = {name: [o for n, _, o in done if n == name] for name, _, _ in done}
    notes = [f"on the {split} split; gains in CIDEr-D over '{variants[0].name}'"]
    notes += dict.fromkeys(remark for _, _, outcome in done for remark in outcome.notes)
    if failed := len(runs) - len(done):
        notes.append(f"{failed} of {len(runs)} runs failed; the same command tries them again")
    table = summarise(outcomes, variants[0].name, names)
    save_tables(table, notes, folder / REPORT)
    if find_spec("matplotlib"):
        from simtl.training.ablation.plots import save_plots

        logs = {
            v: [Path(s.out, "logs", "metrics.csv") for n, s, _ in done if n == v] for v in outcomes
        }
        save_plots(table, outcomes, logs, folder / REPORT)
    else:
        note("the plots need matplotlib: install it, and run this again")
    if as_json:
        print(json.dumps({"rows": list(map(asdict, table)), "notes": notes}, indent=2))
    else:
        print_table(rounded(cells(table)))
        print_notes(notes, {})
    raise typer.Exit(bool(failed))


def _variants(
    overrides: list[str], sweep: str | None, rows: str | None, encoders: str | None
) -> list["Variant"]:
    from simtl.cli.overrides import CONFIGS, combinations
    from simtl.training.ablation import studies

    if sweep and sweep.lower() not in studies.SWEEPS:
        raise SimtlError(f"there is no sweep '{sweep}': choose alpha, beta, M, N or kernel")
    if any(override.startswith("seed=") for override in overrides):
        raise SimtlError("a study has several seeds: give them as --seeds 1,2,3")
    swept = [studies.SWEEPS[sweep.lower()]] if sweep else []
    grid = [studies.Variant(n, tuple(o)) for n, o in combinations([*overrides, *swept], sweep=True)]
    if len(grid) > 1 and rows is None:
        return grid
    known = studies.read_rows(CONFIGS / "ablation", encoders.split(",") if encoders else [])
    return [row.at(point) for row in studies.choose(known, rows) for point in grid]


def _numbers(option: str, text: str) -> list[int]:
    try:
        return list(dict.fromkeys(int(number) for number in text.split(",")))
    except ValueError as error:
        raise SimtlError(
            f"cannot read {option} {text}: write whole numbers, as in 1,2,3"
        ) from error
