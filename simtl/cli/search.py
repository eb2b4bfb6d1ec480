"""`simtl search`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from simtl.cli import model_options as options
from simtl.cli.failures import Failures
from simtl.progress import note, printable


def search(
    paths: Annotated[list[Path], typer.Argument(help="Folders, or audio or video files.")],
    query: Annotated[str, typer.Argument(help='What to find, in quotes: "glass breaking".')],
    model: options.ModelOption,
    top: Annotated[int, typer.Option(min=1, help="How many matches to list.")] = 10,
    per_file: Annotated[int, typer.Option(min=1, help="The most moments from one file.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    window: options.WindowOption = None,
    quiet_db: options.QuietOption = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    encoder_weights: options.WeightsOption = None,
    text_encoder: Annotated[
        str | None, typer.Option(help="Where the text encoder now lies.", metavar="PATH")
    ] = None,
) -> None:
    """Find the files and moments that sound like a description."""
    from simtl.captioning import load
    from simtl.captioning.formats import clock

    captioner = load(
        model,
        device=device,
        precision=precision,
        encoder_weights=encoder_weights,
        text_encoder=text_encoder,
    )
    failures, windowing = Failures(), options.given(window=window, quiet_db=quiet_db)
    matches = captioner.search(paths, query, top, per_file, failures.add, **windowing)
    if as_json:
        print(json.dumps({"matches": [asdict(match) for match in matches]}, default=str))
    else:
        for match in matches:
            times = clock(match.start), clock(match.end)
            print(f"{match.score:.3f}", *times, printable(match.path), sep="\t")
    if not matches and not failures.count:
        note("there is only silence to search: if the recordings are faint, lower --quiet-db")
    raise typer.Exit(bool(failures.count))
