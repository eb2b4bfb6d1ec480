"""Which clips a model has met before, whatever their files are now called."""

from collections.abc import Mapping, Sequence

from simtl.data.leaks import sound_digests
from simtl.encoders import AudioEncoder, FeatureCache
from simtl.manifest import Clip

DIGITS = 16


def file_marks(encoder: AudioEncoder, clips: Sequence[Clip]) -> list[str]:
    """Digests of the bytes that the encoder reads; empty for a file that cannot be read."""
    digests = FeatureCache(encoder).digests([clip.path for clip in clips])
    return [digest[:DIGITS] if isinstance(digest, str) else "" for digest in digests]


def marks(encoder: AudioEncoder, clips: Sequence[Clip]) -> list[list[str]]:
    """Bytes match on any machine; samples match after retagging or lossless conversion."""
    both = zip(file_marks(encoder, clips), sound_digests(clips), strict=True)
    return [[digest[:DIGITS] for digest in pair if digest] for pair in both]


def uses(seen: Mapping[str, str], encoder: AudioEncoder, clips: Sequence[Clip]) -> list[str | None]:
    """For each clip, "train", "val" or None."""
    return [
        min((seen[mark] for mark in known if mark in seen), default=None)
        for known in marks(encoder, clips)
    ]
