"""`simtl caption`."""

import io
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from simtl.cli import options
from simtl.cli.failures import Failures
from simtl.errors import SimtlError
from simtl.files import expand, refuse_as_output
from simtl.files.receipts import check_rerun, save_with_receipt
from simtl.progress import note, track

if TYPE_CHECKING:
    from simtl.captioning import Caption, Cue
    from simtl.captioning.formats import Layout
    from simtl.captioning.jobs import Results


def caption(
    arguments: Annotated[
        list[str],
        typer.Argument(
            help="Audio or video files, folders or manifests; and any decoding.KEY=VALUE.",
            metavar="PATH...",
        ),
    ],
    model: options.ModelsOption = None,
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
    overwrite: options.OverwriteOption = False,
    timeline: Annotated[
        bool, typer.Option("--timeline", help="Timed captions, as srt and vtt always are.")
    ] = False,
    top: Annotated[int, typer.Option(min=1, help="Give this many captions, with scores.")] = 1,
    clip_column: options.ClipColumnOption = None,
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
    from simtl.captioning.jobs import caption_cache, caption_files, continue_files
    from simtl.captioning.recordings import name_recordings
    from simtl.captioning.windows import Windowing
    from simtl.fast.allocator import keep_freed_memory

    paths, decoding = options.split_decoding(arguments)
    if not paths:
        raise SimtlError("there is nothing to caption: give a file, a folder or a manifest")
    output = output and expand(output)
    form = options.choose_format(form, output, WRITERS)
    subtitles, settings = form in SUBTITLES, options.given(window=window, quiet_db=quiet_db)
    layout = Layout(timeline or subtitles, top)
    if settings and not layout.timed:
        raise SimtlError("--window and --quiet-db shape a timeline: add --timeline")
    if subtitles and top > 1:
        raise SimtlError("a subtitle holds one caption: leave out --top, or use csv or jsonl")
    windowing = Windowing(**settings) if layout.timed else None

    failures = Failures()
    files = list(names := name_recordings(paths, failures.add, clip_column))
    # Each output, and the recordings whose results it holds.
    targets = {output: files} if output else {}
    from_folder = any(map(os.path.isdir, map(expand, paths)))  # however few it holds
    to_folder = output and (output.is_dir() or (from_folder and not output.suffix))
    if subtitles and (len(files) > 1 or to_folder):
        targets = _subtitle_files(files, output, form)
    elif output:
        refuse_as_output(output, [*paths, *files])
    for target in targets:
        check_rerun(target, overwrite)

    captioner = load(
        options.models(model),
        device=device,
        precision=precision,
        decoding=decoding,
        beams=beams,
        encoder_weights=encoder_weights,
    )
    if (usual := captioner.generator.decoding).beams < top:
        if beams is not None or "beams" in decoding:
            raise SimtlError(f"{usual.beams} beams cannot find {top} captions: leave out --beams")
        wider = usual.updated({"beams": top})
        captioner = Captioner(captioner.checkpoints, captioner.encoder, wider)

    keep_freed_memory()
    if not output:
        results = caption_files(captioner, files, windowing)
        if not sys.stdout.isatty():  # on a terminal, the captions are the progress
            results = track(results, "Captioning", len(files))
        _write(zip(names.values(), results, strict=True), sys.stdout, form, layout, failures)
        raise typer.Exit(failures.status)

    cache = caption_cache(captioner, files, windowing)
    jobs = {
        target: [form, astuple(layout), [names[file] for file in own], cache.inputs(own)]
        for target, own in targets.items()
    }
    for target, job in jobs.items():
        check_rerun(target, overwrite, job)
    results = track(continue_files(captioner, files, windowing, cache), "Captioning", len(files))
    named = zip(names.values(), results, strict=True)
    for target, job in jobs.items():
        text = io.StringIO(newline="")
        if _write(islice(named, len(targets[target])), text, form, layout, failures):
            save_with_receipt(target, text.getvalue(), overwrite, job)
    next(named, None)  # to its end, which closes the progress bar
    raise typer.Exit(failures.status)


def _write(
    files: Iterable[tuple[str, "Results"]],
    stream: TextIO,
    form: str,
    layout: "Layout",
    failures: Failures,
) -> bool:
    """Whether any recording could be read. If none could, nothing is written."""
    from simtl.captioning.formats import WRITERS

    silent = []

    def good() -> Iterator[tuple[str, "Caption | Cue"]]:
        for name, results in files:
            result = None
            try:
                for result in results:
                    yield name, result
                    stream.flush()
            except SimtlError as error:
                failures.add(error)
                continue
            if result is None:
                silent.append(name)
                note(f"{name} is silent, so it has no captions: --quiet-db -90 takes in faint hiss")

    rows = good()
    first = list(islice(rows, 1))
    if first or silent:
        WRITERS[form](chain(first, rows), stream, layout)
    return bool(first or silent)


def _subtitle_files(files: list[Path], folder: Path | None, form: str) -> dict[Path, list[Path]]:
    """Laid out as the recordings are, and named as players expect: film.srt for film.mp4."""
    if folder is None or (not folder.is_dir() and (folder.exists() or folder.suffix)):
        raise SimtlError(f"each of {len(files)} recordings needs its own {form}: give -o a folder")
    paths = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100 (links stay links)
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    inside = folder.absolute()
    if all(path.is_relative_to(inside) for path in paths):  # then each lies beside its recording
        root = str(inside)
    stems = Counter(chain(paths, (path.with_suffix("") for path in paths)))
    unique = (path if stems[path.with_suffix("")] > 1 else path.with_suffix("") for path in paths)
    names = (folder / f"{path.relative_to(root)}.{form}" for path in unique)
    return {name: [file] for name, file in zip(names, files, strict=True)}
