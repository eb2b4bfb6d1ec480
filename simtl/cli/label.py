"""`simtl label`: new files through a model that `simtl probe` saved."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simtl.cli import model_options as options
from simtl.cli.failures import Failures
from simtl.errors import SimtlError
from simtl.progress import printable

if TYPE_CHECKING:
    from simtl.probe import ProbeModel

FORMATS = ("text", "csv", "jsonl")
TIMELINE_SECONDS = 2.0  # for a model that was trained on whole clips


def label(
    paths: Annotated[list[Path], typer.Argument(help="Audio or video files, or folders of them.")],
    model: Annotated[
        Path, typer.Option("--model", help="DIR/model of `simtl probe -o DIR`.", metavar="DIR")
    ],
    form: Annotated[str, typer.Option("--format", help="text, csv or jsonl.")] = "text",
    timeline: Annotated[
        bool, typer.Option("--timeline", help="Label each sliding window, to say when.")
    ] = False,
    window: Annotated[
        float | None, typer.Option(help="In seconds. By default, as trained.")
    ] = None,
    join: Annotated[
        str | None, typer.Option(help="mean, max or vote. By default, as scored.")
    ] = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    encoder_weights: options.WeightsOption = None,
) -> None:
    """Name the class of each recording, with a classifier that `simtl probe` saved."""
    from simtl.captioning.recordings import find_recordings, short_names
    from simtl.manifest.writing import inert_path, inert_text, write_rows
    from simtl.probe import load_probe

    if (form := form.lower()) not in FORMATS:
        raise SimtlError(f"unknown format '{form}': choose one of {', '.join(FORMATS)}")
    probe = load_probe(model, device=device, precision=precision, encoder_weights=encoder_weights)
    if window is None and timeline and probe.window is None:
        window = TIMELINE_SECONDS
    probe = probe.sliding(window, join and join.lower())
    probe.cached = False  # new files are encoded once

    failures, times = Failures(), ["start", "end"] if timeline else []
    files = find_recordings(paths, failures.add)
    if form == "csv":
        write_rows([["file_name", *times, "label", "probability"]], sys.stdout)
    for name, file in zip(short_names(files), files, strict=True):
        try:
            results = _results(probe, file, timeline)
        except SimtlError as error:
            failures.add(error)
            continue
        for seconds, posteriors in results:
            named = probe.named(posteriors)
            if form == "jsonl":
                record = {
                    "file_name": name,
                    **dict(zip(times, seconds, strict=True)),
                    "labels": [class_ for class_, _ in named],
                    "probabilities": dict(zip(probe.classes, posteriors.tolist(), strict=True)),
                }
                print(json.dumps(record))
            elif form == "csv":
                cells = [[inert_text(class_), f"{p:.4f}"] for class_, p in named] or [["", ""]]
                write_rows([[inert_path(name), *seconds, *pair] for pair in cells], sys.stdout)
            else:
                when = " {:.2f} to {:.2f} s".format(*seconds) if timeline else ""
                text = ", ".join(f"{class_} ({p:.2f})" for class_, p in named) or "(none)"
                print(printable(f"{name}{when}: {text}"))
        sys.stdout.flush()
    raise typer.Exit(bool(failures.count))


def _results(probe: "ProbeModel", file: Path, timeline: bool) -> list[tuple[list[float], Any]]:
    if not timeline:
        return [([], probe.predict([file])[0])]
    windows = probe.windows(file)
    return list(zip(windows.times.round(3).tolist(), windows.posteriors, strict=True))
