"""What a clip is known by, whatever its file is called. Each file is decoded once for all of it."""

import base64
import hashlib
import platform
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import soxr
from numpy.typing import NDArray

from simtl.audio import LONGEST_SECONDS, Samples, fingerprints
from simtl.audio.clips import stream_clip
from simtl.clip import Clip
from simtl.errors import SimtlError, attempt
from simtl.files import Store
from simtl.files.digests import cached_per_clip, cached_per_file

RATE = 16_000
DIGITS = 16  # of a digest, in a model's records
# Digests compare only if the same resampler made them, and machines may share a cache.
KIND = f"samples-4-soxr{soxr.__version__}-{platform.machine()}"


class Encoder(Protocol):
    """What an audio encoder says about the files that it reads, which need not be audio."""

    reads_audio: bool

    def source(self, clip: Clip) -> Path: ...

    def digests(self, clips: Sequence[Clip]) -> list[str | SimtlError]: ...


def sound_digests(clips: Sequence[Clip]) -> list[str]:
    """Of each clip's decoded samples; empty where it is silent, unreadable or absent."""
    return [entry.partition(" ")[0] if isinstance(entry, str) else "" for entry in _decoded(clips)]


def sound_sketches(clips: Sequence[Clip]) -> tuple[list[str], NDArray[np.void]]:
    """`sound_digests`, and the sketch of each clip that has one."""
    parts = [(entry if isinstance(entry, str) else "").partition(" ") for entry in _decoded(clips)]
    sketches = base64.b64decode("".join(sketch for _, _, sketch in parts))  # 102 bytes: no padding
    return [digest for digest, _, _ in parts], np.frombuffer(sketches, fingerprints.SKETCH)


def decoding_errors(clips: Sequence[Clip]) -> list[SimtlError | None]:
    return [None if isinstance(entry, str) else entry for entry in _decoded(clips)]


def unreadable_audio(clips: Sequence[Clip]) -> list[SimtlError]:
    """What is wrong with each file that does not decode. Finding leaks reuses the work."""
    return [error for error in decoding_errors(clips) if error]


def digest_samples(chunks: Iterable[Samples]) -> str:
    """Of samples at RATE; empty for silence. Their fingerprint is cached under it."""
    return _identify(chunks).partition(" ")[0]


def _identify(chunks: Iterable[Samples]) -> str:
    """Their digest and their sketch."""
    digest, silent = hashlib.sha256(), True

    def digested() -> Iterator[Samples]:
        nonlocal silent
        for chunk in chunks:
            digest.update((chunk + 0).data)  # adding zero turns a float file's -0.0 into 0.0
            silent = silent and not chunk.any()
            yield chunk

    frames = fingerprints.fingerprint(digested(), RATE)
    if silent:
        return ""
    _store().put(digest.hexdigest(), frames.tobytes())
    return (
        f"{digest.hexdigest()} {base64.b64encode(fingerprints.sketch(frames).tobytes()).decode()}"
    )


def read_fingerprints(
    clips: Sequence[Clip], digests: Sequence[str]
) -> Iterator[fingerprints.Fingerprint]:
    """A clip with no digest has no frames. One that the cache has lost is decoded again."""
    store = _store()
    for clip, digest in zip(clips, digests, strict=True):
        data = store.get(digest) if digest else b""
        if data is None:
            yield fingerprints.fingerprint(stream_clip(clip, RATE), RATE)
        else:
            yield np.frombuffer(data, fingerprints.FRAME)


def short_digests(encoder: Encoder, clips: Sequence[Clip]) -> list[str]:
    """Short digests of what the encoder reads; empty where that cannot be read."""
    digests = encoder.digests(clips)
    return [digest[:DIGITS] if isinstance(digest, str) else "" for digest in digests]


def source_digests(encoder: Encoder, clips: Sequence[Clip]) -> list[str]:
    """The same, but an array of labels, which different clips share, goes by its name too."""
    marks = short_digests(encoder, clips)
    if encoder.reads_audio:
        return marks
    sources = enumerate(attempt(encoder.source, clip) for clip in clips)
    arrays = {row: path for row, path in sources if marks[row] and str(path).endswith(".npy")}
    files = [path for path in arrays.values() if isinstance(path, Path)]
    for row, kind in zip(arrays, cached_per_file("array-kinds", files, _array_kind), strict=True):
        if kind == "labels":
            named = f"{marks[row]} {clips[row].file.stem!a}"
            marks[row] = hashlib.sha256(named.encode()).hexdigest()[:DIGITS]
    return marks


def _array_kind(path: Path) -> str:
    try:
        values = np.load(path)
        return "labels" if ((values == 0) | (values == 1)).all() else "features"
    except (ValueError, EOFError):  # the encoder says what is wrong with it
        return "unreadable"


def _decoded(clips: Sequence[Clip]) -> list[str | SimtlError]:
    entries = cached_per_clip(
        KIND, clips, lambda c: _identify(stream_clip(c, RATE, LONGEST_SECONDS))
    )
    _store().sync()
    return entries


def _store() -> Store:
    return Store("fingerprints", fingerprints.VERSION)
