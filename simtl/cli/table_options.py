"""The options of every command that reads clips and captions from a file."""

from pathlib import Path
from typing import Annotated

import typer

ReferencesArgument = Annotated[
    Path, typer.Argument(help="A manifest or a dataset's caption file: CSV, JSON or JSON Lines.")
]
ClipColumnOption = Annotated[
    str | None,
    typer.Option(
        help="The column that names the clip, if it has an unusual name. A,B where files differ.",
        metavar="NAME",
    ),
]
CaptionColumnOption = Annotated[
    str | None,
    typer.Option(
        help="The column of reference captions, if it has an unusual name. A,B for several.",
        metavar="NAME",
    ),
]
PredictionColumnOption = Annotated[
    str | None,
    typer.Option(
        help="The column of predicted captions, if it has an unusual name.", metavar="NAME"
    ),
]
SplitOption = Annotated[
    str | None,
    typer.Option(help="The manifest's split. By default, the one where the predictions lie."),
]
PartialOption = Annotated[
    bool,
    typer.Option(
        "--partial", "--intersection", help="Score the clips that are there, though some are not."
    ),
]
