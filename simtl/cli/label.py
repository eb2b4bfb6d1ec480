"""`simtl label`: new files through a model that `simtl probe` saved."""

import io
import json
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from simtl.cli import Failures, options
from simtl.clip import Clip
from simtl.errors import SimtlError, attempt
from simtl.files import check_output, expand, save_output
from simtl.files.digests import file_digests
from simtl.progress import printable, track

if TYPE_CHECKING:
    from simtl.probe import ProbeModel

FORMATS = ("text", "csv", "jsonl")
TIMELINE_SECONDS = 2.0  # for a model that was trained on whole clips
Rows = list[tuple[list[float], list[float]]]  # a window's start and end, or nothing; posteriors


def label(
    paths: Annotated[
        list[Path], typer.Argument(help="Audio or video files, folders or manifests.")
    ],
    model: Annotated[
        Path, typer.Option("--model", help="DIR/model of `simtl probe -o DIR`.", metavar="DIR")
    ],
    form: Annotated[
        str | None, typer.Option("--format", help="text, csv or jsonl; by default, as -o is named.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A file, in place of standard output.")
    ] = None,
    overwrite: options.OverwriteOption = False,
    timeline: Annotated[
        bool, typer.Option("--timeline", help="Label each sliding window, to say when.")
    ] = False,
    window: Annotated[
        float | None, typer.Option(help="In seconds. By default, as trained.")
    ] = None,
    join: Annotated[
        str | None, typer.Option(help="mean, max or vote. By default, as scored.")
    ] = None,
    clip_column: options.ClipColumnOption = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    encoder_weights: options.WeightsOption = None,
) -> None:
    """Name the class of each recording, with a classifier that `simtl probe` saved."""
    form = options.choose_format(form, output, FORMATS)
    output = output and check_output(output, overwrite)

    from simtl.audio.clips import find_clips
    from simtl.captioning.cache import ResultCache
    from simtl.encoders.pipeline import Workers
    from simtl.manifest.writing import write_rows
    from simtl.probe.model import WEIGHTS, load_probe

    probe = load_probe(model, device=device, precision=precision, encoder_weights=encoder_weights)
    if window is None and timeline and probe.window is None:
        window = TIMELINE_SECONDS
    probe = probe.sliding(window, join and join.lower())
    probe.cached = False  # new files are encoded once

    failures, table, labelled = Failures(), io.StringIO(), 0
    clips = find_clips(paths, failures.add, clip_column)
    stream = table if output else sys.stdout
    # A job that writes a file caches its results, so that it can be stopped and run again.
    identity = [
        probe.config(),
        file_digests([expand(model) / WEIGHTS]),
        repr(probe.hardware),
        timeline,
    ]
    cache = ResultCache("labels", identity, probe.reader, clips) if output else None
    if form == "csv":
        write_rows([["file_name", *["start", "end"] * timeline, "label", "probability"]], stream)

    def predict(clip: Clip) -> Rows:
        saved = cache.get(clip) if cache else None
        return list(json.loads(saved)) if saved else _predict(probe, clip, timeline)

    results = zip(clips, Workers().map(partial(attempt, predict), clips), strict=True)
    for clip, rows in track(results, "Labelling", len(clips)) if output else results:
        if isinstance(rows, SimtlError):
            failures.add(rows)
            continue
        if cache and not cache.get(clip):
            cache.put(clip, json.dumps(rows).encode())
        _write(probe, clip.name.removesuffix(clip.fragment * timeline), rows, form, stream)
        labelled += 1
    if output and labelled:  # a job that failed altogether must not empty a good file
        save_output(output, table.getvalue(), overwrite)
    raise typer.Exit(failures.status)


def _predict(probe: "ProbeModel", clip: Clip, timeline: bool) -> Rows:
    if not timeline:
        return [([], probe.predict([clip])[0].tolist())]
    windows = probe.windows(clip)
    return list(
        zip(
            (clip.start + windows.times).round(3).tolist(), windows.posteriors.tolist(), strict=True
        )
    )


def _write(probe: "ProbeModel", name: str, rows: Rows, form: str, stream: TextIO) -> None:
    from simtl.manifest.writing import inert_path, inert_text, write_rows

    for seconds, posteriors in rows:
        named = probe.named(posteriors)
        if form == "jsonl":
            record = {
                "file_name": name,
                **dict(zip(("start", "end"), seconds, strict=False)),
                "labels": [class_ for class_, _ in named],
                "probabilities": dict(zip(probe.classes, posteriors, strict=True)),
            }
            print(json.dumps(record), file=stream)
        elif form == "csv":
            cells = [[inert_text(class_), f"{p:.4f}"] for class_, p in named] or [["", ""]]
            write_rows([[inert_path(name), *seconds, *pair] for pair in cells], stream)
        else:
            when = " {:.2f} to {:.2f} s".format(*seconds) if seconds else ""
            text = ", ".join(f"{class_} ({p:.2f})" for class_, p in named) or "(none)"
            print(printable(f"{name}{when}: {text}"), file=stream)
    stream.flush()
