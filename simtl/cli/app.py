"""The `simtl` command. Commands import what they need when they run, so `--help` is instant."""

import io
import sys

import typer

from simtl.cli.ablate import ablate
from simtl.cli.audit import audit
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
from simtl.cli.test import test
from simtl.cli.train import train
from simtl.errors import SimtlError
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
app.command()(caption)
app.command()(search)
app.command()(serve)
app.command()(test)
app.command()(evaluate)
app.command()(compare)
app.command()(check)
app.command()(probe)
app.command()(label)
app.command()(audit)
app.command()(doctor)
app.add_typer(data, name="data")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    try:
        app(prog_name="simtl")
    except (SimtlError, OSError) as error:
        note(f"error: {error}")
        sys.exit(1)
