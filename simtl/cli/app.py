"""The `simtl` command. Commands import what they need when they run, so `--help` is instant."""

import sys

import typer

from simtl.errors import SimtlError
from simtl.progress import note

app = typer.Typer(
    help="Audio captioning with SimTLNet: sound in, a sentence out.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app(prog_name="simtl")
    except (SimtlError, OSError) as error:
        note(f"error: {error}")
        sys.exit(1)
