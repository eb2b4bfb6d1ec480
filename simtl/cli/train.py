"""`simtl train` and `simtl average`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli import Failures
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.progress import printable

if TYPE_CHECKING:
    from simtl.settings import Checked


def train(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            help="Such as experiment=small data.manifest=FILE.csv out=DIR seed=1. "
            "A FILE.yaml or a RUN/run.json may be among them."
        ),
    ] = None,
    multirun: Annotated[
        bool, typer.Option("--multirun", "-m", help="Run every combination, as in seed=1,2,3.")
    ] = False,
    config_dir: Annotated[
        str | None,
        typer.Option(
            "--config-dir", "-cd", metavar="DIR", help="Also find experiment/*.yaml and so on here."
        ),
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Describe the settings and stop.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a finished run's predictions and scores.")
    ] = False,
) -> None:
    """Train a model and score its test split. The same command resumes a stopped run."""
    from simtl import training
    from simtl.cli.test import show_report, too_few_clips
    from simtl.fast.allocator import keep_freed_memory
    from simtl.training.arguments import read_settings, read_sweep
    from simtl.training.resolving import absolute_paths, resolve

    failures, arguments = Failures(), (overrides or [], config_dir)
    for settings in read_sweep(*arguments) if multirun else [read_settings(*arguments)]:
        if show:
            print(described(absolute_paths(resolve(settings))))
            continue
        keep_freed_memory()
        try:
            result = training.train(settings, overwrite=overwrite)
        except SimtlError as error:  # the rest of a sweep still runs
            failures.add(error)
            continue
        print(printable(f"{result.model}: validation CIDEr-D {result.validation['cider_d']:.4f}"))
        if result.test:
            data, lost = settings.data, result.test.listed - len(result.test.clips)
            excused = data.partial or (data.drop_unreadable and lost == len(result.test.errors))
            show_report(result.test, failures, partial=excused, fix="data.partial=true")
        elif settings.score_test and not settings.data.partial:
            tested = [clip for clip in result.held_out if clip.split == "test" and clip.captions]
            if tested and len(result.captioner.encoder.missing(tested)) == len(tested):
                failures.add(too_few_clips(0, len(tested), "data.partial=true"))
    raise typer.Exit(failures.status)


def described(settings: "Checked") -> str:
    """As YAML that `simtl train` reads, with what each setting means."""
    import yaml

    from simtl.training.arguments import escaped

    lines: list[str] = []
    section: list[str] = []
    for name, value, declared in settings.walk():
        *parents, last = name.split(".")
        for depth in range(len(parents)):
            if parents[: depth + 1] != section[: depth + 1]:
                lines.append(f"{'  ' * depth}{parents[depth]}:")
        section = parents
        text = escaped(yaml.safe_dump([value], default_flow_style=True, width=1e9)[1:-2])
        lines.append(
            f"{'  ' * len(parents)}{last}: {text}".ljust(34)
            + f" # {declared.metadata['description']}"
        )
    return "\n".join(lines)


def average(
    models: Annotated[
        list[str], typer.Argument(help="Checkpoints of one run, such as RUN/best/*.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder for the new model.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model there.")] = False,
) -> None:
    """Make one model from the mean of several checkpoints' weights."""
    from simtl.checkpoint import average_checkpoints, open_checkpoint, save_checkpoint
    from simtl.checkpoint.folder import FILES
    from simtl.files import check_output

    for name in FILES:
        check_output(output / name, overwrite)
    if len(models) < 2:
        raise SimtlError("an average needs two models or more: train with train.keep=5, say")
    averaged = average_checkpoints((name, open_checkpoint(name)) for name in models)
    save_checkpoint(averaged, expand(output))
    print(printable(f"{output}: the mean of {len(models)} checkpoints"))
