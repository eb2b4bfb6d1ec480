"""`simtl caption`."""

import io
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli import Failures, options
from simtl.clip import Clip, time_fragment
from simtl.errors import SimtlError
from simtl.files import check_rerun, expand, save_with_receipt
from simtl.progress import note, track

if TYPE_CHECKING:
    from simtl.captioning import Caption
    from simtl.captioning.cache import Results
    from simtl.captioning.formats import Writer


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
    sound_track: options.TrackOption = None,
    window: options.WindowOption = None,
    quiet_db: options.QuietOption = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    beams: options.BeamsOption = None,
    encoder_weights: options.WeightsOption = None,
    text_encoder: options.TextEncoderOption = None,
) -> None:
    """Describe each recording in a sentence, or as a timeline."""
    from simtl.audio.clips import find_clips, on_track
    from simtl.captioning import Captioner, load
    from simtl.captioning.cache import continue_captions
    from simtl.captioning.formats import FORMATS, SUBTITLES, Layout, Writer
    from simtl.captioning.results import Noted
    from simtl.captioning.timeline import Windowing
    from simtl.fast.allocator import keep_freed_memory

    paths, decoding = options.split_decoding(arguments)
    if not paths:
        raise SimtlError("there is nothing to caption: give a file, a folder or a manifest")
    output = output and expand(output)
    form = options.choose_format(form, output, FORMATS)
    subtitles, settings = form in SUBTITLES, options.given(window=window, quiet_db=quiet_db)
    layout = Layout(timeline or subtitles, top)
    if settings and not layout.timed:
        raise SimtlError("--window and --quiet-db shape a timeline: add --timeline")
    if subtitles and top > 1:
        raise SimtlError("a subtitle holds one caption: leave out --top, or use csv or jsonl")
    windowing = Windowing(**settings) if layout.timed else None

    failures = Failures()
    clips = list(on_track(find_clips(paths, failures.add, clip_column), sound_track))
    if subtitles:  # a file's segments share its subtitles
        clips.sort(key=lambda clip: (clip.file, clip.start))
    files = list(dict.fromkeys(clip.file for clip in clips))
    targets = {output: clips} if output else {}  # each output, and the clips whose results it holds
    from_folder = any(map(os.path.isdir, map(expand, paths)))  # however few it holds
    to_folder = output and (output.is_dir() or (from_folder and not output.suffix))
    if subtitles and (len(files) > 1 or to_folder):
        targets = _subtitle_files(clips, output, form)
    for target in targets:
        check_rerun(target, overwrite)

    captioner = load(
        options.models(model),
        device=device,
        precision=precision,
        decoding=decoding,
        beams=beams,
        encoder_weights=encoder_weights,
        text_encoder=text_encoder,
    )
    usual = captioner.generator.decoding
    if text_encoder and not usual.rerank:
        raise SimtlError("captions need no text encoder: add decoding.rerank, or leave it out")
    if usual.beams < top:
        if beams is not None or "beams" in decoding:
            raise SimtlError(f"{usual.beams} beams cannot find {top} captions: leave out --beams")
        wider = usual.updated({"beams": top})
        captioner = Captioner(captioner.checkpoints, captioner.encoder, wider, text_encoder)

    def describe(clips: list[Clip]) -> Iterator["Results"]:
        if windowing:
            return captioner.timeline_each(clips, track=sound_track, **settings)
        results = captioner.caption_each(clips)
        return (Noted(_only(each), getattr(each, "notes", ())) for each in results)

    keep_freed_memory()
    if not output:
        # On a terminal, the captions are the progress.
        listed = clips if sys.stdout.isatty() else track(clips, "Captioning")
        _write(listed, describe(clips), Writer(sys.stdout, form, layout), failures)
        raise typer.Exit(failures.status)

    cache = captioner.caption_cache(clips, windowing)
    jobs = {
        target: [form, astuple(layout), [clip.name for clip in share], cache.inputs(share)]
        for target, share in targets.items()
    }
    for target, job in jobs.items():
        check_rerun(target, overwrite, job)
    results, shown = continue_captions(clips, cache, describe), track(clips, "Captioning")
    for target, job in jobs.items():
        writer = Writer(text := io.StringIO(newline=""), form, layout)
        _write(islice(shown, len(targets[target])), results, writer, failures)
        if writer.begun:
            save_with_receipt(target, text.getvalue(), overwrite, job)
    next(shown, None)  # to its end, which closes the progress bar
    raise typer.Exit(failures.status)


def _only(result: "Caption | SimtlError") -> Iterator["Caption"]:
    if isinstance(result, SimtlError):
        raise result
    yield result


def _write(
    clips: Iterable[Clip], each: Iterator["Results"], writer: "Writer", failures: Failures
) -> None:
    """If no clip can be read, nothing is written, not even a header."""
    start = 0.0
    for clip in clips:
        name, before, results = clip.name, writer.count, next(each)
        times = time_fragment(clip.start, clip.end) * writer.layout.timed
        try:
            for result in results:
                writer.write(name.removesuffix(times), result)
                writer.stream.flush()
        except SimtlError as error:
            failures.add(error)
            continue
        if writer.count == before:
            writer.begin()
            start = clip.start
            if not results.notes:  # which give a better reason
                note(f"{name} is silent, so it has no captions: --quiet-db -90 takes in faint hiss")
    writer.end(start)


def _subtitle_files(clips: list[Clip], folder: Path | None, form: str) -> dict[Path, list[Clip]]:
    """Laid out as the recordings are, and named as players expect: film.srt for film.mp4."""
    files = {file: list(segments) for file, segments in groupby(clips, lambda clip: clip.file)}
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
    return dict(zip(names, files.values(), strict=True))
