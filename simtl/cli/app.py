"""The `simtl` command. Commands import what they need when they run, so `--help` is instant."""

import io
import os
import sys
from collections import Counter
from typing import Annotated, Any

import typer

from simtl.cli import describe
from simtl.cli.ablate import ablate
from simtl.cli.audit import audit
from simtl.cli.cache import cache
from simtl.cli.caption import caption
from simtl.cli.check import check
from simtl.cli.compare import compare
from simtl.cli.data import data
from simtl.cli.doctor import doctor
from simtl.cli.evaluate import evaluate
from simtl.cli.label import label
from simtl.cli.probe import probe
from simtl.cli.search import search
from simtl.cli.serve import serve
from simtl.cli.submit import submit
from simtl.cli.test import test
from simtl.cli.train import average, train
from simtl.errors import SimtlError
from simtl.files import sparing_inputs
from simtl.progress import note

app = typer.Typer(
    help="Audio captioning with SimTLNet: sound in, a sentence out.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(train)
app.command()(ablate)
app.command()(average)
app.command()(caption)
app.command()(search)
app.command()(serve)
app.command()(test)
app.command()(evaluate)
app.command()(compare)
app.command()(submit)
app.command()(check)
app.command()(probe)
app.command()(label)
app.command()(audit)
app.command()(cache)
app.command()(doctor)
app.add_typer(data, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"simtl {version('simtl')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and stop.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    try:
        command = typer.main.get_command(app)
        _refuse_repeats(command, sys.argv[1:])
        try:
            with sparing_inputs():
                command(prog_name="simtl")
        finally:
            _flush_results()
    except (SimtlError, OSError) as error:
        note(f"error: {describe(error)}")
        sys.exit(1)


def _refuse_repeats(command: Any, arguments: list[str]) -> None:
    """Left to itself, the parser keeps the last value of an option that takes one."""
    context = typer.Context(command, resilient_parsing=True)  # other mistakes are reported later
    _, rest, given = command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(given).items():
        if count > 1 and not (option.multiple or (option.is_flag and not option.secondary_opts)):
            name = "/".join(option.opts + option.secondary_opts)
            raise SimtlError(f"{name} is given {count} times, and takes one value: give it once")
    if rest and (subcommand := getattr(command, "commands", {}).get(rest[0])):
        _refuse_repeats(subcommand, rest[1:])


def _flush_results() -> None:
    """As in `simtl ... > FILE` on a full disk, whose error would name no file."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would try again
        if not isinstance(error, BrokenPipeError):  # the reader has all that it wants
            raise SimtlError(f"standard output: {error.strerror}") from error
