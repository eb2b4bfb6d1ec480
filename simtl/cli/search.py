"""`simtl search`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from simtl.cli import Failures, options
from simtl.errors import SimtlError
from simtl.files import check_rerun, save_with_receipt
from simtl.progress import note, printable


def search(
    paths: Annotated[
        list[Path], typer.Argument(help="Audio or video files, folders or manifests.")
    ],
    query: Annotated[str, typer.Argument(help='What to find, in quotes: "glass breaking".')],
    model: options.ModelsOption = None,
    top: Annotated[int, typer.Option(min=1, help="How many matches to list.")] = 10,
    per_file: Annotated[int, typer.Option(min=1, help="The most moments from one file.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to a file.")] = None,
    overwrite: options.OverwriteOption = False,
    clip_column: options.ClipColumnOption = None,
    track: options.TrackOption = None,
    window: options.WindowOption = None,
    quiet_db: options.QuietOption = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    encoder_weights: options.WeightsOption = None,
    text_encoder: options.TextEncoderOption = None,
) -> None:
    """Find the files and moments that sound like a description."""
    from simtl.audio.clips import find_clips, on_track
    from simtl.captioning import load
    from simtl.captioning.formats import clock
    from simtl.captioning.timeline import Windowing
    from simtl.fast.allocator import keep_freed_memory

    if len(models := options.models(model)) > 1:
        raise SimtlError("search compares one model's embeddings: give --model once")
    failures, settings = Failures(), options.given(window=window, quiet_db=quiet_db)
    windowing = Windowing(**settings)
    clips = list(on_track(find_clips(paths, failures.add, clip_column), track))
    if output:
        output, as_json = check_rerun(output, overwrite), as_json or output.suffix == ".json"
    captioner = load(
        models,
        device=device,
        precision=precision,
        encoder_weights=encoder_weights,
        text_encoder=text_encoder,
    )
    if output:
        inputs = [*(c.key for c in clips), captioner.search_cache(clips, windowing).inputs(clips)]
        check_rerun(output, overwrite, job := [query, top, per_file, as_json, inputs])

    keep_freed_memory()
    matches = captioner.search(clips, query, top, per_file, failures.add, track=track, **settings)
    if as_json:
        lines = [json.dumps({"matches": [asdict(match) for match in matches]}, default=str)]
    else:
        lines = [
            f"{match.score:.3f}\t{clock(match.start)}\t{clock(match.end)}\t{printable(match.path)}"
            for match in matches
        ]
    text = "".join(f"{line}\n" for line in lines)
    if not output:
        print(text, end="")
    elif matches or not failures.count:
        save_with_receipt(output, text, overwrite, job)
    if not matches and not failures.count:
        note("there is only silence to search: --quiet-db -90 takes in faint hiss")
    raise typer.Exit(failures.status)
