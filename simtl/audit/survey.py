"""Each file's cues and fingerprint, from one decoding that is remembered between runs."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from simtl.audio import read_audio
from simtl.audio.decode import open_audio
from simtl.audio.samples import LOWEST_RATE
from simtl.audit.cues import CUES, Value, measure
from simtl.audit.fingerprint import FRAME, Fingerprint, fingerprint
from simtl.errors import SimtlError
from simtl.files import atomic, cache_dir
from simtl.files.digests import remembered
from simtl.manifest import Clip

KIND = "audit-1"  # raise it whenever a cue or a fingerprint would come out otherwise
HIGHEST_RATE = 48_000  # faster files are measured at this rate


@dataclass(frozen=True)
class Recording:
    clip: Clip
    cues: dict[str, Value]  # every key of CUES
    fingerprint: Fingerprint


def survey(clips: Sequence[Clip]) -> tuple[list[Recording], list[SimtlError]]:
    """The clips that can be read, and what is wrong with each of the others."""
    recordings, errors = [], []
    folder = cache_dir() / "fingerprints" / KIND
    entries = remembered(KIND, [clip.path for clip in clips], lambda path: _enter(path, folder))
    for clip, entry in zip(clips, entries, strict=True):
        if isinstance(entry, SimtlError):
            errors.append(entry)
            continue
        digest, *values = json.loads(entry)
        data = _stored(folder, digest)
        frames = _listen(clip.path, folder)[2] if data is None else np.frombuffer(data, FRAME)
        recordings.append(Recording(clip, dict(zip(CUES, values, strict=True)), frames))
    return recordings, errors


def _enter(path: Path, folder: Path) -> str:
    digest, cues, _ = _listen(path, folder)
    return json.dumps([digest, *map(cues.get, CUES)])


def _listen(path: Path, folder: Path) -> tuple[str, dict[str, Value], Fingerprint]:
    stated = _header(path)
    rate = max(LOWEST_RATE, min(int(stated.get("rate") or HIGHEST_RATE), HIGHEST_RATE))
    wave = read_audio(path, rate)
    frames = fingerprint(wave, rate)
    digest = _digest(frames.tobytes())
    with suppress(OSError), atomic(folder / digest[:2] / digest) as scratch:  # a full cache is slow
        scratch.write_bytes(frames.tobytes())
    return digest, stated | measure(wave, rate), frames


def _header(path: Path) -> dict[str, Value]:
    try:
        with open_audio(path) as container:
            track = container.streams.audio[0].codec_context
            rate, channels = track.sample_rate, track.layout.nb_channels
            codec = track.codec.canonical_name
            return {"rate": rate or None, "channels": channels or None, "codec": codec}
    except (av.FFmpegError, OSError, ValueError, IndexError, AttributeError):
        return {}  # `read_audio` says what is wrong


def _stored(folder: Path, digest: str) -> bytes | None:
    """None if the entry is missing or damaged."""
    try:
        data = Path(f"{folder}/{digest[:2]}/{digest}").read_bytes()
    except OSError:
        return None
    return data if _digest(data) == digest else None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
