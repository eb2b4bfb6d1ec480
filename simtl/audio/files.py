"""Finding audio files in a folder, and writing one."""

import os
from pathlib import Path

import av
import numpy as np
from numpy.typing import ArrayLike

from simtl.errors import SimtlError
from simtl.files import atomic, expand

AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".w64", ".rf64", ".bwf", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf"}
    | {".mp3", ".mp2", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".ac3", ".amr", ".wma"}
    | {".ape", ".wv", ".mka", ".weba", ".sph"}
    | {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".3gp", ".mpg", ".mpeg", ".wmv", ".flv"}
)
CODECS = {".wav": "pcm_s16le", ".flac": "flac"}


def find_audio(folder: str | Path) -> list[Path]:
    """Audio and video files at any depth, sorted. Hidden ones (`._dog.wav`) are left out."""
    found = []
    for parent, folders, names in os.walk(expand(folder)):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in AUDIO_SUFFIXES)


def write_audio(path: str | Path, samples: ArrayLike, sample_rate: int) -> None:
    """Save mono floats as 16-bit WAV or FLAC. The same samples give the same bytes."""
    path = expand(path)
    suffix = path.suffix.lower()
    if suffix not in CODECS:
        raise SimtlError(f"cannot write {path}: name it {' or '.join(CODECS)}")
    pcm = np.clip(np.rint(np.asarray(samples) * 32768), -32768, 32767).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
    frame.sample_rate = sample_rate
    with (
        atomic(path) as scratch,
        scratch.open("wb") as file,
        av.open(file, "w", format=suffix[1:], options={"fflags": "+bitexact"}) as container,
    ):
        stream = container.add_stream(CODECS[suffix], sample_rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        container.mux([*stream.encode(frame), *stream.encode(None)])
