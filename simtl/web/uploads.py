"""The recordings that the server holds, each under a key that only its uploader knows."""

import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from simtl.clip import Clip

KEPT_SECONDS = 3600  # since the last use
PREFIX = "simtl-uploads-"


@dataclass(frozen=True)
class Limits:
    megabytes: int
    minutes: int

    @property
    def size(self) -> int:
        return self.megabytes * 10**6

    @property
    def seconds(self) -> int:
        return self.minutes * 60


@dataclass
class Upload:
    key: str
    name: str  # the user's, which is shown and never becomes a path
    path: Path
    track: int | None = None
    used: float = field(default_factory=time.monotonic)
    seconds: float = 0  # known once all of it has been decoded
    embedded: list[tuple[float, float, Any]] | None = None  # its windows, once it is searched

    @property
    def clip(self) -> Clip:
        return Clip(self.path, track=self.track)


class Uploads:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.held: dict[str, Upload] = {}

    def add(self, name: str, track: int | None = None) -> Upload:
        # FFmpeg tells a few formats by their suffix.
        key, suffix = secrets.token_hex(16), re.search(r"\.\w{1,8}\Z", name, re.ASCII)
        path = self.folder / (key + (suffix[0] if suffix else ""))
        self.held[key] = Upload(key, name, path, track)
        return self.held[key]

    def find(self, key: str) -> Upload | None:
        if upload := self.held.get(key):
            upload.used = time.monotonic()
        return upload

    def remove(self, key: str) -> None:
        if upload := self.held.pop(key, None):
            with suppress(OSError):  # Windows keeps an open file, which then goes with the folder
                upload.path.unlink()

    def sweep(self) -> None:
        for upload in list(self.held.values()):
            if time.monotonic() - upload.used > KEPT_SECONDS:
                self.remove(upload.key)


@contextmanager
def upload_folder() -> Iterator[Path]:
    """A private folder, after deleting those of killed servers: a living one holds its lock."""
    parent = Path(tempfile.gettempdir())
    for abandoned in filter(Path.is_dir, parent.glob(f"{PREFIX}*")):
        with suppress(OSError), _emptied(abandoned):  # in use, or another user's
            pass
    with _emptied(folder := parent / f"{PREFIX}{secrets.token_hex(8)}"):
        folder.mkdir(0o700)
        yield folder


@contextmanager
def _emptied(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, and then delete both."""
    lock = FileLock(path := folder.with_suffix(".lock"), mode=0o600)
    lock.acquire(blocking=False)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            path.unlink()
