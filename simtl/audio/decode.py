"""Reading the first audio track of any file that FFmpeg decodes."""

import os
import stat
from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from simtl.audio.samples import (
    SHORTEST_SECONDS,
    Samples,
    check_length,
    check_rate,
    resample,
    to_mono,
)
from simtl.audio.truncation import ends_early, promised_seconds
from simtl.errors import SimtlError

CHUNK = 1 << 16  # samples
SLACK_SECONDS = 0.15  # codecs' delay and padding, which headers may or may not count


def read_audio(path: str | Path, sample_rate: int) -> Samples:
    """The whole recording as mono float32 at `sample_rate`."""
    return np.concatenate(list(stream_audio(path, sample_rate, limited=True)))


def stream_audio(path: str | Path, sample_rate: int, limited: bool = False) -> Iterator[Samples]:
    """The same samples in chunks, at any length unless `limited`.

    Damage is reported when it is reached, so the error may follow some good chunks.
    """
    path = Path(os.path.expanduser(path))  # noqa: PTH111, as Path's raises on a file named ~x.wav
    try:
        # FFmpeg is handed an open file and no protocols: neither a name that looks like a URL
        # nor a playlist can make it open anything else.
        with (
            _open(path) as file,
            av.open(
                file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore"
            ) as container,
        ):
            yield from _decode(container, path, sample_rate, limited)
    except av.FFmpegError as error:
        raise SimtlError(
            f"{path} is not audio, or is damaged or cut short ({error.strerror}): "
            "check that it plays"
        ) from error
    except FileNotFoundError as error:
        raise SimtlError(f"{path} does not exist: check the path") from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise SimtlError(f"{path} cannot be read ({cause}): check the file") from error


def _open(path: Path) -> BinaryIO:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise SimtlError(f"{path} is a folder, pipe or device: give an audio file")
    if not status.st_size:
        raise SimtlError(f"{path} is empty: copy or download it again")
    if ends_early(path):
        raise SimtlError(f"{path} is cut short (truncated): copy or download it again")
    return path.open("rb")


def _decode(
    container: InputContainer, path: Path, sample_rate: int, limited: bool
) -> Iterator[Samples]:
    if not container.streams.audio:
        raise SimtlError(f"{path} has no audio track: give a file with sound")
    promised = promised_seconds(container)
    if limited:
        check_length(max(promised, SHORTEST_SECONDS), path)
    seconds = 0.0
    for (rate, *_), frames in groupby(_frames(container), _format):  # joined files change format
        check_rate(rate, path)
        for chunk in resample((to_mono(c, path) for c in _chunks(frames)), rate, sample_rate):
            seconds += len(chunk) / sample_rate
            if limited:
                check_length(max(seconds, SHORTEST_SECONDS), path)
            yield chunk
    if seconds < promised - SLACK_SECONDS:
        raise SimtlError(
            f"{path} is cut short (truncated), with {seconds:.1f} s of {promised:.1f} s: "
            "copy or download it again"
        )
    check_length(min(seconds, SHORTEST_SECONDS), path)


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    for packet in container.demux(container.streams.audio[0]):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if container.format.name != "mp3":  # there, tags between the frames are commonplace
                raise


def _format(frame: av.AudioFrame) -> tuple[int, int, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


def _chunks(frames: Iterator[av.AudioFrame]) -> Iterator[NDArray[Any]]:
    """A codec's many small frames as few arrays of (channels, samples)."""
    # The resampler only interleaves and converts to float: the rate and channels stay.
    interleaver, queue = av.AudioResampler("flt"), av.AudioFifo()
    for frame in chain(frames, [None]):
        for interleaved in interleaver.resample(frame):
            interleaved.pts = None  # the queue would refuse a gap in the timestamps
            queue.write(interleaved)
        if (frame is None or queue.samples >= CHUNK) and (joined := queue.read()):
            yield joined.to_ndarray().reshape(joined.samples, -1).T
