"""`simtl train`."""

from typing import Annotated

import typer

from simtl.cli.failures import Failures
from simtl.errors import SimtlError
from simtl.progress import printable


def train(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(help="Such as experiment=small data.manifest=FILE.csv out=DIR seed=1."),
    ] = None,
    multirun: Annotated[
        bool, typer.Option("--multirun", "-m", help="Run every combination, as in seed=1,2,3.")
    ] = False,
    show: Annotated[bool, typer.Option("--show", help="Print the settings and stop.")] = False,
) -> None:
    """Train a model and score its test split. The same command resumes a stopped run."""
    from omegaconf import OmegaConf

    from simtl import training
    from simtl.cli.overrides import read_settings
    from simtl.cli.test import show_report

    failures = Failures()
    for settings in read_settings(overrides or [], multirun):
        if show:
            print(OmegaConf.to_yaml(settings))
            continue
        try:
            result = training.train(settings)
        except SimtlError as error:  # the rest of a sweep still runs
            failures.add(error)
            continue
        print(printable(f"{result.model}: validation CIDEr-D {result.validation['cider_d']:.4f}"))
        if result.test:
            excused = settings.data.drop_unreadable  # then they are named, but cost no status
            show_report(result.test, Failures() if excused else failures)
    raise typer.Exit(bool(failures.count))
