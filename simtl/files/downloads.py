"""Verified downloads that continue where they were cut."""

import errno
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import requests
import urllib3
from filelock import FileLock, Timeout
from rich import progress
from rich.console import Console

from simtl.errors import SimtlError
from simtl.files.digests import file_digests
from simtl.files.paths import expand
from simtl.progress import LINE_SECONDS, note, printable

Show = Callable[[int, int | None], None]

AGENT = "simtl (audio captioning toolkit)"  # Zenodo refuses requests' own name, and a browser's
PATIENCE_SECONDS = 30.0  # a connection that brings under LEAST_BYTES in this long is dropped
LEAST_BYTES = 1024
PAUSES = (1.0, 2.0, 4.0)  # seconds between attempts that get no further; then we give up
RATE_LIMIT_SECONDS = 60.0  # the pause after a 429 that names none
LONGEST_PAUSE_SECONDS = 600
WORTH_RETRYING = {408, 429, 500, 502, 503, 504}


class Unwritable(SimtlError):
    """The disk is full or read-only."""


class _Failed(Exception):
    """Why an address did not give the file."""


class _Interrupted(_Failed):
    """A transfer stopped for a reason that may pass, at the earliest after `pause` seconds."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


def fetch(urls: str | Sequence[str], destination: Path, checksum: str | None) -> Path:
    """Download a file unless `destination` already matches `checksum` ("md5:..." or "sha256:...").

    Several addresses are tried in turn. `destination` only ever appears complete and verified.
    Several processes may ask at once.
    """
    destination = expand(destination)
    if is_intact(destination, checksum):
        return destination
    urls, faults = [urls] if isinstance(urls, str) else urls, []
    with writing(destination):
        if is_intact(destination, checksum):
            return destination
        for url in urls:
            try:  # only the last address is worth waiting for
                _download(url, destination, checksum, PAUSES if url == urls[-1] else ())
                return destination
            except _Failed as error:
                faults.append(f"{url} could not be downloaded ({error})")
    raise SimtlError(
        f"{'; '.join(faults)}: check the connection and run again, "
        f"or get the file another way and put it at {destination}"
    )


def is_intact(path: Path, checksum: str | None) -> bool:
    if checksum is None or not path.is_file():
        return path.is_file()
    algorithm, expected = checksum.lower().split(":")
    return file_digests([path], algorithm) == [expected]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Keep other runs from writing `path` meanwhile, and explain a full or read-only disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_name(f".{path.name}.lock"))
        try:
            held = lock.acquire(timeout=1)
        except Timeout:
            note(f"waiting for another run to finish {path}")
            held = lock.acquire()
        with held:
            yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "free some space and run again" if full else "choose a folder that you can write to"
        raise Unwritable(f"{path} cannot be written ({error.strerror}): {fix}") from error


@contextmanager
def byte_bar(name: str) -> Iterator[Show]:
    """Yields the function that shows the bytes done and their total: as a bar, or as log lines."""
    logged = time.monotonic()

    def log(done: int, total: int | None) -> None:
        nonlocal logged
        if time.monotonic() - logged >= LINE_SECONDS:
            logged = time.monotonic()
            of_total = f" of {total / 1e6:,.0f}" if total else ""
            note(f"{name}: {done / 1e6:,.0f}{of_total} MB")

    if not sys.stderr.isatty():
        yield log
        return
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(name), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def require_space(folder: Path, size: int) -> None:
    """Fail now as a write would fail later, with the disk still usable."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise OSError(errno.ENOSPC, f"needs {size / 1e6:,.0f} MB, {free / 1e6:,.0f} MB are free")


def _download(url: str, destination: Path, checksum: str | None, pauses: Sequence[float]) -> None:
    partial = destination.with_name(f".{destination.name}.partial")
    if checksum is None:
        partial.unlink(missing_ok=True)  # nothing could show that an old piece still belongs
    note(f"downloading {url}")
    # An old piece may be the fault, so a mismatch after one earns a second, clean try.
    for _ in range(2 if partial.exists() else 1):
        with byte_bar(destination.name) as show:
            _complete(url, partial, pauses, show)
        if is_intact(partial, checksum):
            partial.replace(destination)
            return
        partial.unlink()
    raise _Failed(f"what came, perhaps a login page, does not match the checksum {checksum}")


def _complete(url: str, partial: Path, pauses: Sequence[float], show: Show) -> None:
    """Reconnect for as long as that gets further."""
    furthest, left = _size(partial), list(pauses)
    while True:
        try:
            return _transfer(url, partial, show)
        except (_Interrupted, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            stop = error if isinstance(error, _Interrupted) else _Interrupted(type(error).__name__)
            if _size(partial) >= furthest + LEAST_BYTES:
                furthest, left = _size(partial), list(pauses)
            elif left:
                if stop.pause:
                    note(f"{url} answered {stop}: waiting {stop.pause:.0f} s")
                time.sleep(max(left.pop(0), stop.pause))
            else:
                raise _Failed(str(stop)) from error


def _transfer(url: str, partial: Path, show: Show) -> None:
    have = _size(partial)
    headers = {"User-Agent": AGENT, "Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={have}-"} if have else {}
    with requests.get(url, headers=headers, stream=True, timeout=PATIENCE_SECONDS) as response:
        status = response.status_code
        if status == 416 and have:  # nothing lies beyond what we hold
            return
        if status in WORTH_RETRYING:
            raise _Interrupted(f"HTTP {status}", _pause_asked(response))
        if status not in (200, 206):
            raise _Failed(f"HTTP {status}")
        with partial.open("ab" if status == 206 else "wb", buffering=1 << 20) as file:
            length = response.headers.get("Content-Length", "")
            coming = int(length) if length.isdecimal() else 0
            require_space(partial.parent, coming)
            total = file.tell() + coming if coming else None
            for block in _blocks(response):
                file.write(block)
                show(file.tell(), total)


def _pause_asked(response: requests.Response) -> float:
    """The seconds that `Retry-After` gives, as a number or as a date."""
    try:
        pause = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", ""))
    except urllib3.exceptions.InvalidHeader:
        return RATE_LIMIT_SECONDS if response.status_code == 429 else 0
    if pause > LONGEST_PAUSE_SECONDS:
        raise _Failed(f"HTTP {response.status_code}, closed for {pause / 60:.0f} minutes or more")
    return pause


def _blocks(response: requests.Response) -> Iterator[bytes]:
    """The body as it arrives. A trickle counts as a cut."""
    recent, since = 0, time.monotonic()
    while block := response.raw.read1(1 << 20, decode_content=True):
        yield block
        recent += len(block)
        if recent >= LEAST_BYTES:
            recent, since = 0, time.monotonic()
        elif time.monotonic() - since > PATIENCE_SECONDS:
            raise _Interrupted("the transfer stalled")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
