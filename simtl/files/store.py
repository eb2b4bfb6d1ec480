"""Cached results, one small file each, so that runs can share them without a lock.

A cache only saves time: a damaged entry reads as missing, and a write that fails is dropped.
"""

import hashlib
import json
import os
import zlib
from contextlib import suppress
from pathlib import Path

from simtl.files.outputs import atomic
from simtl.files.paths import cache_dir

CHECKSUM_BYTES = 4


class Store:
    """Bytes by key. `identity` is all else that decides them, in a form that JSON can hold."""

    def __init__(self, kind: str, identity: object) -> None:
        name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]
        self.folder = (cache_dir() / kind / name).absolute()

    def __contains__(self, key: str) -> bool:
        return os.access(self._file(key), os.F_OK)

    def get(self, key: str) -> bytes | None:
        try:
            with open(self._file(key), "rb") as file:  # noqa: PTH123
                checksum, data = file.read(CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        return data if checksum == _checksum(key, data) else None

    def put(self, key: str, data: bytes) -> bool:
        """Whether it was stored. `key` is a file name that starts with a digest."""
        with suppress(OSError):
            with atomic(Path(self._file(key))) as scratch:
                scratch.write_bytes(_checksum(key, data) + data)
            return True
        return False

    def _file(self, key: str) -> str:
        return f"{self.folder}/{key[:2]}/{key}"  # building a Path costs more than the look-up


def _checksum(key: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(CHECKSUM_BYTES, "little")
