"""`simtl caption`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from simtl.cli import model_options as options
from simtl.cli.output import check_output
from simtl.errors import SimtlError
from simtl.progress import note, track
from simtl.storage import atomic


def caption(
    paths: Annotated[list[Path], typer.Argument(help="Audio or video files, or folders of them.")],
    model: options.ModelOption,
    form: Annotated[
        str | None,
        typer.Option("--format", help="text, csv or jsonl. By default, as -o ends, or text."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to a file.")] = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    beams: options.BeamsOption = None,
    encoder_weights: options.WeightsOption = None,
) -> None:
    """Describe each recording in a sentence."""
    from simtl.audio import find_audio
    from simtl.captioning import Caption, load
    from simtl.captioning.formats import WRITERS, short_names

    output = check_output(output)
    suffix = output.suffix[1:].lower() if output else ""
    form = form or (suffix if suffix in WRITERS else "text")
    if form not in WRITERS:
        raise SimtlError(f"unknown format '{form}': choose one of {', '.join(WRITERS)}")
    failures: list[SimtlError] = []

    def fail(error: SimtlError) -> None:
        failures.append(error)
        note(f"error: {error}")

    found: dict[Path, None] = {}
    for path in map(Path.expanduser, paths):
        inside = find_audio(path) if path.is_dir() else [path]
        found |= dict.fromkeys(inside)
        if not inside:
            fail(SimtlError(f"{path} holds no audio files: check the folder"))
    files, empty_folders = list(found), len(failures)
    captioner = load(
        model, device=device, precision=precision, beams=beams, encoder_weights=encoder_weights
    )

    def captions() -> Iterator[tuple[str, Caption]]:
        results = captioner.caption_each(files)
        if output or not sys.stdout.isatty():  # on a terminal, the captions are the progress
            results = track(results, "Captioning", len(files))
        for name, result in zip(short_names(files), results, strict=True):
            if isinstance(result, SimtlError):
                fail(result)
            else:
                yield name, result

    if output:
        with (
            atomic(output) as scratch,
            scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream,
        ):
            WRITERS[form](captions(), stream)
            if len(failures) == empty_folders + len(files):
                raise typer.Exit(1)  # with nothing to show, earlier results stay
    else:
        WRITERS[form](captions(), sys.stdout)
    raise typer.Exit(bool(failures))
