"""`simtl caption`."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli import model_options as options
from simtl.cli.failures import Failures
from simtl.cli.output import check_output, open_output
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.progress import note, track

if TYPE_CHECKING:
    from simtl.captioning import Caption, Cue
    from simtl.captioning.formats import Layout
    from simtl.captioning.jobs import Results


def caption(
    paths: Annotated[list[Path], typer.Argument(help="Audio or video files, or folders of them.")],
    model: options.ModelOption,
    form: Annotated[
        str | None,
        typer.Option(
            "--format", help="text, csv, jsonl, srt or vtt. By default, as -o ends, or text."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="Write to a file (subtitles for many recordings: to a folder). "
            "Run again to continue a stopped job.",
        ),
    ] = None,
    timeline: Annotated[
        bool, typer.Option("--timeline", help="Timed captions, as srt and vtt always are.")
    ] = False,
    top: Annotated[int, typer.Option(min=1, help="Give this many captions, with scores.")] = 1,
    window: options.WindowOption = None,
    quiet_db: options.QuietOption = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    beams: options.BeamsOption = None,
    encoder_weights: options.WeightsOption = None,
) -> None:
    """Describe each recording in a sentence, or as a timeline."""
    from simtl.captioning import Captioner, load
    from simtl.captioning.formats import SUBTITLES, WRITERS, Layout
    from simtl.captioning.jobs import caption_files, continue_files
    from simtl.captioning.recordings import find_recordings, short_names
    from simtl.captioning.windows import Windowing

    output = output and expand(output)
    suffix = output.suffix[1:].lower() if output else ""
    form = form.lower() if form else suffix if suffix in WRITERS else "text"
    if form not in WRITERS:
        raise SimtlError(f"unknown format '{form}': choose one of {', '.join(WRITERS)}")
    subtitles, settings = form in SUBTITLES, options.given(window=window, quiet_db=quiet_db)
    layout = Layout(timeline or subtitles, top)
    if settings and not layout.timed:
        raise SimtlError("--window and --quiet-db shape a timeline: add --timeline")
    if subtitles and top > 1:
        raise SimtlError("a subtitle holds one caption: leave out --top, or use csv or jsonl")
    if beams is not None and 0 < beams < top:
        raise SimtlError(f"{beams} beams cannot find {top} captions: leave out --beams")
    windowing = Windowing(**settings) if layout.timed else None

    failures = Failures()
    files = find_recordings(paths, failures.add)
    many = len(files) > 1 or (output and output.is_dir())
    targets = _subtitle_files(files, output, form) if subtitles and many else None
    if targets is None:
        check_output(output)
    for target in targets or []:
        check_output(target)
    captioner = load(
        model, device=device, precision=precision, beams=beams, encoder_weights=encoder_weights
    )
    if captioner.generator.decoding.beams < top:
        decoding = replace(captioner.generator.decoding, beams=top)
        captioner = Captioner(captioner.checkpoint, captioner.encoder, decoding)

    results = (continue_files if output else caption_files)(captioner, files, windowing)
    if output or not sys.stdout.isatty():  # on a terminal, the captions are the progress
        results = track(results, "Captioning", len(files))
    named = zip(short_names(files), results, strict=True)
    if targets is None:
        _write(named, output, form, layout, failures)
    else:
        for one, target in zip(named, targets, strict=True):
            _write([one], target, form, layout, failures)
    raise typer.Exit(bool(failures.count))


def _write(
    files: Iterable[tuple[str, "Results"]],
    output: Path | None,
    form: str,
    layout: "Layout",
    failures: Failures,
) -> None:
    from simtl.captioning.formats import WRITERS

    silent = []

    def good() -> Iterator[tuple[str, "Caption | Cue"]]:
        for name, results in files:
            result = None
            try:
                for result in results:
                    yield name, result
                    sys.stdout.flush()
            except SimtlError as error:
                failures.add(error)
                continue
            if result is None:
                silent.append(name)
                note(f"{name} is silent, so it has no captions: if it is faint, lower --quiet-db")

    rows = good()
    first = list(islice(rows, 1))
    if first or silent:  # with nothing to show, earlier results stay
        with open_output(output) if output else nullcontext(sys.stdout) as stream:
            WRITERS[form](chain(first, rows), stream, layout)


def _subtitle_files(files: list[Path], folder: Path | None, form: str) -> list[Path]:
    """Laid out as the recordings are, and named as players expect: film.srt for film.mp4."""
    if folder is None or (not folder.is_dir() and (folder.exists() or folder.suffix)):
        raise SimtlError(f"each of {len(files)} recordings needs its own {form}: give -o a folder")
    paths = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100 (links stay links)
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    inside = folder.absolute()
    if all(path.is_relative_to(inside) for path in paths):  # then each lies beside its recording
        root = str(inside)
    stems = Counter(path.with_suffix("") for path in paths)
    unique = (path if stems[path.with_suffix("")] > 1 else path.with_suffix("") for path in paths)
    return [folder / f"{path.relative_to(root)}.{form}" for path in unique]
