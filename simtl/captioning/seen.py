"""Only until its callers use `simtl.data.seen`."""

from collections.abc import Sequence

from simtl.data.identity import DIGITS, file_marks, sound_digests, source_marks
from simtl.data.seen import Seen
from simtl.encoders import AudioEncoder
from simtl.manifest import Clip

__all__ = ["file_marks", "marks", "uses"]


def marks(encoder: AudioEncoder, clips: Sequence[Clip]) -> list[list[str]]:
    both = zip(source_marks(encoder, clips), sound_digests(clips), strict=True)
    return [[digest[:DIGITS] for digest in pair if digest] for pair in both]


def uses(seen: dict[str, str], encoder: AudioEncoder, clips: Sequence[Clip]) -> list[str | None]:
    return Seen(seen).uses(encoder, clips)
