"""Audio that is in both the training split and a held-out split."""

import hashlib
import platform
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import soxr

from simtl.audio import stream_audio
from simtl.errors import SimtlError
from simtl.files.digests import remembered
from simtl.manifest import Clip

RATE = 16_000
SILENCE = "silence"
# Digests compare only if the same resampler made them, and machines may share a cache.
KIND = f"samples-soxr{soxr.__version__}-{platform.machine()}"


def find_leaks(clips: Sequence[Clip]) -> list[tuple[Clip, Clip]]:
    """Each (training clip, held-out clip) whose files decode to the same samples.

    Silent and unreadable files say nothing about their origin, so they match only by path.
    """
    training = [clip for clip in clips if clip.split == "train"]
    held_out = [clip for clip in clips if clip.split in ("val", "test")]
    if not training or not held_out:
        return []
    both = training + held_out
    identities = [d or clip.path for clip, d in zip(both, sound_digests(both), strict=True)]
    copies = defaultdict(list)
    for clip, identity in zip(held_out, identities[len(training) :], strict=True):
        copies[identity].append(clip)
    return [
        (clip, copy)
        for clip, identity in zip(training, identities, strict=False)
        for copy in copies.get(identity, ())
    ]


def sound_digests(clips: Sequence[Clip]) -> list[str]:
    """Of each clip's decoded samples; empty where it is silent or unreadable."""
    digests = remembered(KIND, [clip.path for clip in clips], _digest)
    return [digest if isinstance(digest, str) and digest != SILENCE else "" for digest in digests]


def unreadable_audio(clips: Sequence[Clip]) -> list[SimtlError]:
    """What is wrong with each file that does not decode. `find_leaks` reuses the work."""
    digests = remembered(KIND, [clip.path for clip in clips], _digest)
    return [digest for digest in digests if isinstance(digest, SimtlError)]


def _digest(path: Path) -> str:
    digest, silent = hashlib.sha256(), True
    for chunk in stream_audio(path, RATE):
        digest.update((chunk + 0).data)  # adding zero turns a float file's -0.0 into 0.0
        silent = silent and not chunk.any()
    return SILENCE if silent else digest.hexdigest()
