"""Reading the audio track of any file that FFmpeg decodes."""

import stat
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import av
from av.container import InputContainer

from simtl.audio.samples import (
    Samples,
    check_not_longer,
    check_not_shorter,
    check_rate,
    to_mono,
)
from simtl.audio.track import Track, audio_track, frame_format, join_frames
from simtl.audio.truncation import SLACK_SECONDS, ends_early, is_flac_excerpt, stated_seconds
from simtl.errors import SimtlError

LISTS_OF_FILES = {"concat", "dash", "hls", "image2", "imf", "rtp", "rtsp", "sdp", "vobsub"}
FORMATS = ",".join(av.formats_available - LISTS_OF_FILES)
DTS_MARKS = (b"\xff\x1f\x00\xe8", b"\xfe\x7f\x01\x80")  # surround CDs hide it in 16-bit WAV


def decode(path: Path, sample_rate: int, longest: float, timed: bool) -> Iterator[Samples]:
    try:
        with open_audio(path) as container:
            if (stream := audio_track(container)) is None:
                raise SimtlError(f"{path} has no audio track to decode: give a file with sound")
            track = Track(path, container, stream, timed)
            yield from _samples(track, sample_rate, longest)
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


def open_audio(path: Path) -> InputContainer:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise SimtlError(f"{path} is a folder, pipe or device: give an audio file")
    if not status.st_size:
        raise SimtlError(f"{path} is empty: copy or download it again")
    if ends_early(path):
        raise SimtlError(f"{path} is cut short (truncated): copy or download it again")
    # Neither a name that looks like a URL nor a playlist may make FFmpeg open anything else.
    allowed = {"protocol_whitelist": "file", "format_whitelist": FORMATS}
    options = allowed | _wav_options(path)
    return av.open(f"file:{path}", "r", container_options=options)


def _wav_options(path: Path) -> dict[str, str]:
    """FFmpeg takes longer to search a WAV's samples for other formats than to decode them."""
    with path.open("rb") as file:
        head = file.read(1 << 17)
    plain = head[8:12] == b"WAVE" and not any(mark in head for mark in DTS_MARKS)
    return {"max_probe_packets": "1", "max_size": "32768"} if plain else {}


def _samples(track: Track, sample_rate: int, longest: float) -> Iterator[Samples]:
    path, seconds = track.path, 0.0
    stated = stated_seconds(track.container, track.stream, path)
    check_not_longer(stated, longest, path)
    for (rate, *_), frames in groupby(track, frame_format):  # joined files can change their format
        check_rate(rate, path)
        for chunk in to_mono(join_frames(frames), rate, sample_rate, path):
            seconds += len(chunk) / sample_rate
            check_not_longer(seconds, longest, path)
            yield chunk
    lacking = max(seconds, track.reached) < stated - SLACK_SECONDS
    if lacking and not is_flac_excerpt(track.container, track.last_packet):
        raise SimtlError(
            f"{path} is cut short (truncated), and ends after {seconds:.1f} s: "
            "copy or download it again"
        )
    check_not_shorter(seconds, path)
