"""A file's samples. FFmpeg is imported on first use, so that arrays need only numpy."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from simtl.audio.samples import LONGEST_SECONDS, Samples
from simtl.files import expand


def read_audio(path: str | Path, sample_rate: int) -> Samples:
    """The whole recording as mono float32 at `sample_rate`."""
    return np.concatenate(list(stream_audio(path, sample_rate, LONGEST_SECONDS)))


def stream_audio(
    path: str | Path, sample_rate: int, longest: float | None = None, timed: bool = False
) -> Iterator[Samples]:
    """The same samples in chunks, of up to `longest` seconds or of any length.

    With `timed`, silence fills a late start and any dropouts, so that times are a player's.
    Damage is reported when it is reached, so the error may follow some good chunks.
    """
    from simtl.audio.decode import decode

    return decode(expand(path), sample_rate, longest or math.inf, timed)
