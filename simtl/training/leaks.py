"""Only until `corpus.py` calls `simtl.data` itself."""

from collections.abc import Sequence
from pathlib import Path

from simtl.data.leaks import leaked_into_training
from simtl.data.seen import Seen
from simtl.encoders import AudioEncoder
from simtl.manifest import Clip

__all__ = ["leaked_into_training", "learned_before"]


def learned_before(
    clips: Sequence[Clip], seen: dict[str, str], encoder: AudioEncoder, drop: bool
) -> set[Path]:
    return Seen(seen).learned_before(encoder, clips, drop)
