"""Each file's cues and digest, from one decoding that is remembered between runs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import av

from simtl.audio import read_audio
from simtl.audio.decode import open_audio
from simtl.audio.samples import LOWEST_RATE, resample
from simtl.audit.cues import CUES, Value, measure
from simtl.data import identity
from simtl.errors import SimtlError
from simtl.files.digests import remembered
from simtl.manifest import Clip

KIND = f"audit-2-{identity.KIND}"  # raise it whenever a cue would come out otherwise
HIGHEST_RATE = 48_000  # faster files are measured at this rate


@dataclass(frozen=True)
class Recording:
    clip: Clip
    cues: dict[str, Value]  # every key of CUES
    digest: str  # of its samples; empty if it is silent


def survey(clips: Sequence[Clip]) -> tuple[list[Recording], list[SimtlError]]:
    """The clips that can be read, and what is wrong with each of the others."""
    recordings, errors = [], []
    for clip, entry in zip(clips, remembered(KIND, [c.path for c in clips], _entry), strict=True):
        if isinstance(entry, SimtlError):
            errors.append(entry)
        else:
            digest, *values = json.loads(entry)
            recordings.append(Recording(clip, dict(zip(CUES, values, strict=True)), digest))
    return recordings, errors


def _entry(path: Path) -> str:
    stated = _header(path)
    rate = max(LOWEST_RATE, min(int(stated.get("rate") or HIGHEST_RATE), HIGHEST_RATE))
    wave = read_audio(path, rate)
    digest = identity.digest_samples(resample([wave], rate, identity.RATE))
    return json.dumps([digest, *map((stated | measure(wave, rate)).get, CUES)])


def _header(path: Path) -> dict[str, Value]:
    try:
        with open_audio(path) as container:
            track = container.streams.audio[0].codec_context
            rate, channels = track.sample_rate, track.layout.nb_channels
            codec = track.codec.canonical_name
            return {"rate": rate or None, "channels": channels or None, "codec": codec}
    except (av.FFmpegError, OSError, ValueError, IndexError, AttributeError):
        return {}  # `read_audio` says what is wrong
