"""The recordings that the server holds, each under a key that only its uploader knows."""

import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

KEPT_SECONDS = 3600  # since the last use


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
    used: float = field(default_factory=time.monotonic)
    seconds: float = 0  # known once all of it has been decoded
    embedded: list[tuple[float, float, Any]] | None = None  # its windows, once it is searched


class Uploads:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.held: dict[str, Upload] = {}

    def add(self, name: str) -> Upload:
        # FFmpeg tells a few formats by their suffix.
        key, suffix = secrets.token_hex(16), re.search(r"\.\w{1,8}\Z", name, re.ASCII)
        self.held[key] = Upload(key, name, self.folder / (key + (suffix[0] if suffix else "")))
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
