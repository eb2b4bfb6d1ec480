"""Downloads from Google Drive, through gdown."""

import threading
from collections.abc import Callable
from pathlib import Path

import gdown
import requests
from gdown.exceptions import DownloadCancelled, DownloadError, FileURLRetrievalError

from simtl.errors import SimtlError
from simtl.files import downloads
from simtl.progress import note

STALL_SECONDS = 300.0  # gdown reports every 512 kB, so this is under 2 kB a second


def fetch_from_drive(url: str, destination: Path, check: Callable[[Path], object]) -> Path:
    """Like `fetch`, for a file with no checksum: `check` raises a SimtlError for a wrong one."""
    unchecked = destination.with_name(f".{destination.name}.unchecked")
    with downloads.writing(destination):
        if destination.is_file():
            return destination
        note(f"downloading {url}")
        try:
            _download(url, unchecked, destination.name)
            check(unchecked)
        except (SimtlError, DownloadError, DownloadCancelled, requests.RequestException) as error:
            unchecked.unlink(missing_ok=True)
            raise SimtlError(
                f"{url} could not be downloaded ({_cause(error)}): run again later, "
                f"or get the file in a browser and put it at {destination}"
            ) from error
        return unchecked.replace(destination)


def _download(url: str, path: Path, name: str) -> None:
    """gdown's own timeout catches silence, and the timer catches a trickle."""
    stalled = threading.Event()
    timer = threading.Timer(0, stalled.set)

    def report(done: int, total: int | None) -> None:
        nonlocal timer
        timer.cancel()
        timer = threading.Timer(STALL_SECONDS, stalled.set)
        timer.start()
        show(done, total)

    with downloads.byte_bar(name) as show:
        try:
            report(0, None)
            gdown.download(
                url,
                str(path),  # it can retry and resume only to a path
                quiet=True,
                use_cookies=False,
                resume=True,
                retries=len(downloads.PAUSES),
                timeout=downloads.PATIENCE_SECONDS,
                progress=report,
                cancel=stalled,
            )
        finally:
            timer.cancel()


def _cause(error: Exception) -> str:
    if isinstance(error, FileURLRetrievalError):
        # Its second paragraph is Drive's own text, which says when a quota will be lifted.
        return " ".join(str(error).split("\n\n")[:2][-1].split())
    if isinstance(error, SimtlError):
        return "what came is not the file"
    if isinstance(error, DownloadCancelled):
        return "the transfer stalled"
    return type(error.__cause__ or error).__name__  # its last attempt's
