"""Ten-second excerpts of YouTube videos, through yt-dlp."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simtl.audio import Samples, stream_audio, write_audio
from simtl.errors import SimtlError
from simtl.files.downloads import PATIENCE_SECONDS, require_space, writing
from simtl.progress import note, track

URL = "https://www.youtube.com/watch?v={video}"
RATE, SECONDS = 32_000, 10
LARGEST_TRACK = 500_000_000  # bytes: about eight hours
MOST_FAILURES_IN_A_ROW = 25  # about one video in ten is gone, so this many means we are blocked


class Excerpt(NamedTuple):
    video: str
    start: int  # seconds
    path: Path


def fetch_excerpts(excerpts: Sequence[Excerpt], folder: Path) -> None:
    """Save each excerpt that can still be had. `folder` keeps the list of those that could not."""
    log, scratch = folder / ".unavailable", folder / ".track"
    with writing(folder):
        folder.mkdir(exist_ok=True)
        log.touch()
        # Earlier failures go last, the oldest first, so that every run gets further.
        failed = {video: line for line, video in enumerate(log.read_text("ascii").split())}
        in_a_row, saved, cause = 0, 0, ""
        for excerpt in track(sorted(excerpts, key=lambda e: failed.get(e.video, -1)), "YouTube"):
            require_space(folder, LARGEST_TRACK)
            try:
                samples = _cut(_download(excerpt.video, scratch), excerpt.start)
                write_audio(excerpt.path, samples, RATE)
                in_a_row, saved = 0, saved + 1
            except SimtlError as error:
                in_a_row, cause = in_a_row + 1, f"; the last failure: {error}"
                with log.open("a", encoding="ascii") as file:
                    print(excerpt.video, file=file)
            except ImportError as error:
                raise SimtlError("YouTube needs yt-dlp: pip install yt-dlp") from error
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            if in_a_row == MOST_FAILURES_IN_A_ROW:
                note(f"stopped after {in_a_row} failures in a row; update yt-dlp or try later")
                break
    note(f"YouTube gave {saved:,} of {len(excerpts):,} missing clips{cause}")


def _download(video: str, scratch: Path) -> Path:
    """The whole audio track: yt-dlp could cut it only with an FFmpeg program installed."""
    import yt_dlp

    quiet = logging.Logger("yt-dlp", logging.CRITICAL)  # failures arrive as exceptions
    options = {
        "format": "bestaudio/worst",
        "paths": {"home": str(scratch)},
        "outtmpl": "track",
        "max_filesize": LARGEST_TRACK,
        "match_filter": yt_dlp.utils.match_filter_func("!is_live"),
        "socket_timeout": PATIENCE_SECONDS,
        "fixup": "never",
        "logger": quiet,
        "color": "never",
    }
    shutil.rmtree(scratch, ignore_errors=True)  # a killed run left another video there
    try:
        with yt_dlp.YoutubeDL(options) as downloader:
            downloader.download([URL.format(video=video)])
    except yt_dlp.utils.YoutubeDLError as error:
        raise SimtlError(str(error)) from error
    if not (scratch / "track").is_file():
        raise SimtlError(f"{video} is live, or larger than {LARGEST_TRACK // 10**6} MB")
    return scratch / "track"


def _cut(track: Path, start: int) -> Samples:
    first, last, position, pieces = start * RATE, (start + SECONDS) * RATE, 0, []
    for chunk in stream_audio(track, RATE):
        if position + len(chunk) > first:
            pieces.append(chunk[max(first - position, 0) : last - position])
        position += len(chunk)
        if position >= last:
            break
    if position < first + RATE:
        raise SimtlError(f"the video ends before its excerpt at {start} s")
    return np.concatenate(pieces)
