"""Verified downloads that continue where they were cut."""

import errno
import shutil
import sys
import time
from collections.abc import Callable, Iterator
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
from simtl.progress import note, printable

PATIENCE_SECONDS = 30.0  # a connection that brings under LEAST_BYTES in this long is dropped
LEAST_BYTES = 1024
PAUSES = (1.0, 2.0, 4.0)  # seconds between attempts that get no further; then we give up
WORTH_RETRYING = {408, 429, 500, 502, 503, 504}


class _Interrupted(Exception):
    """A transfer stopped for a reason that may pass."""


def fetch(url: str, destination: Path, checksum: str | None) -> Path:
    """Download `url` unless `destination` already matches `checksum` ("md5:..." or "sha256:...").

    `destination` only ever appears complete and verified. Several processes may ask at once.
    """
    destination = expand(destination)
    if is_intact(destination, checksum):
        return destination
    with writing(destination):
        if not is_intact(destination, checksum):
            _download(url, destination, checksum)
    return destination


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
        raise SimtlError(f"{path} cannot be written ({error.strerror}): {fix}") from error


@contextmanager
def byte_bar(name: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """A progress bar, where someone is watching. Yields the function that advances it."""
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(printable(name), total=total, completed=done)
        yield lambda size: bar.advance(task, size)


def require_space(folder: Path, size: int) -> None:
    """Fail now as a write would fail later, with the disk still usable."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise OSError(errno.ENOSPC, f"needs {size / 1e6:,.0f} MB, {free / 1e6:,.0f} MB are free")


def _download(url: str, destination: Path, checksum: str | None) -> None:
    partial = destination.with_name(f".{destination.name}.partial")
    if checksum is None:
        partial.unlink(missing_ok=True)  # nothing could show that an old piece still belongs
    note(f"downloading {url}")
    # An old piece may be the fault, so a mismatch after one earns a second, clean try.
    for _ in range(2 if partial.exists() else 1):
        _complete(url, partial, destination.name)
        if is_intact(partial, checksum):
            partial.replace(destination)
            return
        partial.unlink()
    raise SimtlError(
        f"{url}: the download does not match its checksum ({checksum}) and was discarded; "
        "run again, and check for a proxy or login page if it persists"
    )


def _complete(url: str, partial: Path, name: str) -> None:
    """Reconnect for as long as that gets further."""
    furthest, pauses = _size(partial), list(PAUSES)
    while True:
        try:
            return _transfer(url, partial, name)
        except (_Interrupted, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if _size(partial) >= furthest + LEAST_BYTES:
                furthest, pauses = _size(partial), list(PAUSES)
            elif pauses:
                time.sleep(pauses.pop(0))
            else:
                cause = error if isinstance(error, _Interrupted) else type(error).__name__
                raise SimtlError(
                    f"{url}: could not be downloaded ({cause}); check the connection and run "
                    f"again, or put the file at {partial.with_name(name)}"
                ) from error


def _transfer(url: str, partial: Path, name: str) -> None:
    have = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=PATIENCE_SECONDS) as response:
        status = response.status_code
        if status == 416 and have:  # nothing lies beyond what we hold
            return
        if status in WORTH_RETRYING:
            raise _Interrupted(f"HTTP {status}")
        if status not in (200, 206):
            raise SimtlError(
                f"{url}: the server answered HTTP {status}; "
                f"get the file another way and put it at {partial.with_name(name)}"
            )
        with partial.open("ab" if status == 206 else "wb", buffering=1 << 20) as file:
            length = response.headers.get("Content-Length", "")
            coming = int(length) if length.isdecimal() else 0
            require_space(partial.parent, coming)
            with byte_bar(name, file.tell() + coming if coming else None, file.tell()) as advance:
                for block in _blocks(response):
                    advance(file.write(block))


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
