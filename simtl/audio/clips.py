"""Finding the clips that a user means, and reading one, wherever its sound lies."""

import hashlib
import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from simtl.audio.channels import BLOCK
from simtl.audio.files import find_audio, stream_audio
from simtl.audio.samples import LONGEST_SECONDS, Samples, prepare_samples
from simtl.clip import Array, Clip
from simtl.errors import SimtlError, some_of
from simtl.files import expand, protect
from simtl.files.digests import cached_per_clip
from simtl.progress import note

MANIFEST_SUFFIXES = (
    *(".csv", ".tsv", ".json", ".jsonl", ".gz", ".parquet", ".tar"),
    *(".xlsx", ".xls", ".ods", ".arrow", ".tgz", ".zip"),  # to be refused as what they are
)


def stream_clip(
    clip: Clip,
    rate: int,
    longest: float | None = None,
    timed: bool = False,
    notes: list[str] | None = None,
) -> Iterator[Samples]:
    """`stream_audio` for any clip."""
    if isinstance(clip.held, Array):
        if clip.track not in (None, 1):
            raise SimtlError(f"{clip.path} has no track {clip.track}: leave out track=")
        samples = prepare_samples(*clip.held, rate, notes=notes)
        samples = samples[round(clip.start * rate) : clip.end and round(clip.end * rate)]
        return (samples[start : start + BLOCK] for start in range(0, len(samples), BLOCK))
    source, start, end, track = open_source(clip), clip.start, clip.end, clip.track
    return stream_audio(
        source, rate, longest, timed, start=start, end=end, track=track, notes=notes
    )


def read_clip(clip: Clip, rate: int) -> Samples:
    return np.concatenate(list(stream_clip(clip, rate, LONGEST_SECONDS)))


def on_track(clips: Iterable[Clip], track: int | None) -> Iterator[Clip]:
    return (clip if track is None else replace(clip, track=track) for clip in clips)


def open_source(clip: Clip) -> Path | io.BytesIO:
    """What FFmpeg is to read."""
    if clip.member:
        from simtl.manifest.shards import read_member

        file = io.BytesIO(read_member(clip))
    elif isinstance(clip.held, bytes):
        file = io.BytesIO(clip.held)
    else:
        return clip.path
    file.name = str(clip.file)
    return file


def clip_digests(clips: Sequence[Clip]) -> list[str | SimtlError]:
    """The SHA-256 of each clip's file, which models keep, or of that and its stretch."""

    def of_file(clip: Clip) -> str:
        source = open_source(clip)
        with source.open("rb") if isinstance(source, Path) else source as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def of_stretch(clip: Clip) -> str:
        if isinstance(digest := files[clip.path, clip.member], SimtlError):
            raise digest
        return hashlib.sha256(f"{digest}{clip.fragment}".encode()).hexdigest()

    whole = [Clip(clip.path, member=clip.member) if clip.fragment else clip for clip in clips]
    digests = cached_per_clip("sha256", whole, of_file)
    if rows := [row for row, clip in enumerate(clips) if clip.fragment]:
        # These are in the index too, so that pruning knows them.
        files = {(clips[row].path, clips[row].member): digests[row] for row in rows}
        stretches = cached_per_clip("stretches", [clips[row] for row in rows], of_stretch)
        for row, digest in zip(rows, stretches, strict=True):
            digests[row] = digest
    return digests


def find_clips(
    given: Iterable[str | os.PathLike[str] | Clip],
    on_error: Callable[[SimtlError], None],
    clip_column: str | None = None,
) -> list[Clip]:
    """The files named, the audio in the folders named and the clips of manifests, once each.

    A manifest's clip keeps the name that it has there. Any other file goes by its own name, as
    DCASE wants it. Where two would share a name, both go by their paths.
    """
    clips: dict[Path, Clip] = {}
    skipped: list[Path] = []
    for item in given:
        try:
            for clip in (
                [item] if isinstance(item, Clip) else _in(expand(item), skipped, clip_column)
            ):
                clips.setdefault(Path(clip.key).absolute(), clip)
        except SimtlError as error:
            on_error(error)
    if others := sorted(path.name for path in skipped if path.absolute() not in clips):
        note(f"skipped {len(others):,} (hidden, unreadable or not audio): {some_of(others)}")
    protect(clip.path for clip in clips.values())
    uses = Counter(clip.name for clip in clips.values())
    return [c if uses[c.name] == 1 else replace(c, name=c.key) for c in clips.values()]


def _in(path: Path, skipped: list[Path], clip_column: str | None) -> list[Clip]:
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        others: list[Path] = []
        files = find_audio(path, others)
        if files or not any(file.suffix.lower() in (".parquet", ".tar") for file in others):
            skipped += others
            if not files:
                raise SimtlError(f"{path} holds no audio files: check the folder")
            return [Clip(file, name=file.name) for file in files]
    elif path.suffix.lower() not in MANIFEST_SUFFIXES:
        return [Clip(path, name=path.name)]
    from simtl.manifest import read_manifest

    return read_manifest(path, clip_column)
