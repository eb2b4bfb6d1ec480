"""Reading, finding and writing audio files. FFmpeg is imported on first use: arrays need none."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from simtl.audio.samples import LONGEST_SECONDS, Samples
from simtl.errors import SimtlError
from simtl.files import atomic, expand

AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".w64", ".rf64", ".bwf", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf"}
    | {".mp3", ".mp2", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".ac3", ".amr", ".wma"}
    | {".ape", ".wv", ".mka", ".weba", ".sph", ".tta", ".mpc", ".spx", ".dsf", ".dff", ".voc"}
    | {".snd", ".mpa", ".mpga", ".m4r", ".eac3", ".dts", ".awb", ".gsm", ".3ga", ".ra"}
    | {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".3gp", ".mpg", ".mpeg", ".wmv", ".flv"}
    | {".mts", ".m2ts", ".m2t", ".ts", ".ogv", ".ogx", ".vob", ".mxf", ".asf", ".3g2", ".3gpp"}
    | {".f4v", ".qt", ".dv", ".rm", ".rmvb"}
)
CODECS = {".wav": "pcm_s16le", ".flac": "flac"}


def read_audio(
    source: str | Path | BinaryIO,
    sample_rate: int,
    *,
    start: float = 0.0,
    end: float | None = None,
    track: int | None = None,
    notes: list[str] | None = None,
) -> Samples:
    """A path or a seekable binary file, as mono float32 at `sample_rate`.

    `start` and `end` choose a stretch, in seconds on a player's clock. `track` counts the sound
    tracks from 1. Damage is an error, unless there is a list of `notes`: then reading goes on, and
    whatever was lost or left out is added to the list.
    """
    chunks = stream_audio(
        source, sample_rate, LONGEST_SECONDS, start=start, end=end, track=track, notes=notes
    )
    return np.concatenate(list(chunks))


def stream_audio(
    source: str | Path | BinaryIO,
    sample_rate: int,
    longest: float | None = None,
    timed: bool = False,
    *,
    start: float = 0.0,
    end: float | None = None,
    track: int | None = None,
    notes: list[str] | None = None,
) -> Iterator[Samples]:
    """The same samples in chunks, of up to `longest` seconds in all or of any length.

    With `timed`, and in any stretch, silence fills a late start and dropouts, so that times are a
    player's. Damage is found when it is reached, so errors and notes may follow good chunks.
    """
    from simtl.audio.decode import decode

    source = expand(source) if isinstance(source, str | os.PathLike) else source
    end = math.inf if end is None else end
    return decode(source, sample_rate, longest or math.inf, timed, start, end, track, notes)


def find_audio(folder: str | Path, skipped: list[Path] | None = None) -> list[Path]:
    """Audio and video files at any depth, sorted, through links too. Each folder is read once.

    Other files, hidden ones (`._dog.wav`) and unreadable folders are added to `skipped`.
    """
    skipped = [] if skipped is None else skipped
    top = expand(folder)
    audio, entered, trees = list[Path](), set[Path](), [top]
    for tree in trees:  # links join the end of the list, so a folder goes by its own name
        if tree != top and top.resolve().is_relative_to(tree.resolve()):
            continue  # a link back up
        unreadable: list[OSError] = []
        for parent, folders, names in os.walk(tree, onerror=unreadable.append):
            if (real := Path(parent).resolve()) in entered:
                folders.clear()
                continue
            entered.add(real)
            skipped += [Path(parent, name) for name in folders if name.startswith(".")]
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            trees += filter(Path.is_symlink, (Path(parent, name) for name in folders))
            for path in (Path(parent, name) for name in names):
                wanted = path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith(".")
                (audio if wanted else skipped).append(path)
        skipped += [Path(error.filename) for error in unreadable]
    return sorted(audio)


def write_audio(path: str | Path, samples: ArrayLike, sample_rate: int) -> None:
    """Save mono floats as 16-bit WAV or FLAC. The same samples give the same bytes."""
    import av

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
