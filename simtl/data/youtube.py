"""Ten-second excerpts of YouTube videos, through yt-dlp."""

import io
import logging
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simtl.audio import Samples, stream_audio, write_audio
from simtl.errors import SimtlError
from simtl.extras import require_extra
from simtl.files.downloads import PATIENCE_SECONDS, require_space, writing
from simtl.progress import note, track

URL = "https://www.youtube.com/watch?v={video}"
RATE, SECONDS = 32_000, 10
LARGEST_TRACK = 500_000_000  # bytes: about eight hours
MOST_FAILURES_IN_A_ROW = 25  # about one video in ten is gone, so this many means we are blocked
SECONDS_A_VIDEO = 12.0  # a guest may have about 300 an hour; half of it is the shortest pause
RUNTIMES = ("deno", "node")
BLOCKS = (  # a rate limit's message starts like that of a video that is gone
    ("try again later|rate-limited|HTTP Error 429", "it is limiting requests: wait an hour"),
    ("not a bot|captcha", "it wants a login: add --cookies FILE, exported from a browser"),
)


class Excerpt(NamedTuple):
    video: str
    start: int  # seconds
    path: Path


def require_yt_dlp() -> None:
    """YouTube gives no audio unless its JavaScript challenge is solved."""
    runtime = () if any(map(shutil.which, RUNTIMES)) else ("deno",)
    require_extra("youtube", "yt_dlp", "yt_dlp_ejs", *runtime)


def fetch_excerpts(excerpts: Sequence[Excerpt], folder: Path, cookies: Path | None = None) -> None:
    """Save each excerpt that can still be had. `folder` keeps the list of those that could not."""
    log, scratch = folder / ".unavailable", folder / ".track"
    with writing(folder), _downloader(scratch, cookies) as downloader:
        folder.mkdir(exist_ok=True)
        log.touch()
        # Earlier failures go last, the oldest first, so that every run gets further.
        failed = {video: line for line, video in enumerate(log.read_text("ascii").split())}
        waiting = sorted(excerpts, key=lambda excerpt: failed.get(excerpt.video, -1))
        hours = len(waiting) * SECONDS_A_VIDEO / 3600
        note(f"at the pace that YouTube allows, {len(waiting):,} clips take {hours:,.1f} hours")
        in_a_row, saved, cause = 0, 0, ""
        for excerpt in track(_paced(waiting), "YouTube", len(waiting)):
            require_space(folder, LARGEST_TRACK)
            try:
                samples = _cut(_download(downloader, excerpt.video, scratch), excerpt.start)
                write_audio(excerpt.path, samples, RATE)
                in_a_row, saved = 0, saved + 1
            except SimtlError as error:
                in_a_row, cause = in_a_row + 1, f"; the last failure: {error}"
                if advice := next((a for sign, a in BLOCKS if re.search(sign, str(error))), ""):
                    cause = f"; {advice}"  # not the video's fault, so it keeps its place
                    break
                with log.open("a", encoding="ascii") as file:
                    print(excerpt.video, file=file)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            if in_a_row == MOST_FAILURES_IN_A_ROW:
                note(f"stopped after {in_a_row} failures in a row: update yt-dlp, or wait an hour")
                break
    note(f"YouTube gave {saved:,} of {len(excerpts):,} missing clips{cause}")


def _paced(excerpts: Sequence[Excerpt]) -> Iterator[Excerpt]:
    pause = 0.0
    for excerpt in excerpts:
        time.sleep(pause)
        started = time.monotonic()
        yield excerpt
        pause = max(SECONDS_A_VIDEO - (time.monotonic() - started), SECONDS_A_VIDEO / 2)


def _downloader(scratch: Path, cookies: Path | None) -> Any:
    """It takes the whole audio track: yt-dlp could cut one only with an FFmpeg program."""
    import yt_dlp

    fix = "export YouTube's cookies from a browser, in Netscape's format"
    try:
        downloader = yt_dlp.YoutubeDL(
            {
                "format": "bestaudio/worst",
                "paths": {"home": str(scratch)},
                "outtmpl": "track",
                "max_filesize": LARGEST_TRACK,
                "match_filter": yt_dlp.utils.match_filter_func("!is_live"),
                "socket_timeout": PATIENCE_SECONDS,
                "js_runtimes": {name: {} for name in RUNTIMES},
                # Given a path, yt-dlp would rewrite the user's file.
                "cookiefile": cookies and io.StringIO(cookies.read_text("utf-8-sig")),
                "fixup": "never",
                "logger": logging.Logger("yt-dlp", logging.CRITICAL),  # failures are raised
                "color": "never",
            }
        )
        if cookies and not len(downloader.cookiejar):
            raise SimtlError(f"{cookies} holds no cookies: {fix}")
    except (OSError, UnicodeError, yt_dlp.utils.YoutubeDLError) as error:
        raise SimtlError(f"{cookies} cannot be read as cookies: {fix}") from error
    return downloader


def _download(downloader: Any, video: str, scratch: Path) -> Path:
    from yt_dlp.utils import YoutubeDLError

    shutil.rmtree(scratch, ignore_errors=True)  # a killed run left another video there
    try:
        downloader.download([URL.format(video=video)])
    except YoutubeDLError as error:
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
