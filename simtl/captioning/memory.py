"""Results kept in the cache by a recording's content, so that no work is done twice."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from simtl.encoders import AudioEncoder, FeatureCache
from simtl.errors import attempt
from simtl.files import atomic, cache_dir

VERSION = 1  # raise it whenever the same model and settings would give other results


class Memory:
    """`identity` is all that decides a result, apart from the recording."""

    def __init__(
        self, kind: str, identity: object, encoder: AudioEncoder, paths: Sequence[Path]
    ) -> None:
        text = json.dumps([VERSION, version("simtl"), identity])
        self.folder = cache_dir() / kind / hashlib.sha256(text.encode()).hexdigest()[:24]
        self.features = FeatureCache(encoder)
        # Reading a pipe for its digest would never end.
        files = [
            p for p in paths if isinstance(s := attempt(encoder.source, p), Path) and s.is_file()
        ]
        digests = zip(files, self.features.digests(files), strict=True)
        self.digests = {path: digest for path, digest in digests if isinstance(digest, str)}

    def recall(self, path: Path) -> bytes | None:
        """None if there is no result, or a damaged one."""
        with suppress(KeyError, OSError):
            data = self._entry(path).read_bytes()
            if data[:4] == self._checksum(path, data[4:]):
                return data[4:]
        return None

    def keep(self, path: Path, result: bytes) -> None:
        if self.features.digests([path]) != [self.digests.get(path)]:
            return  # it changed while it was being read
        with suppress(OSError), atomic(self._entry(path)) as scratch:  # a full cache costs time
            scratch.write_bytes(self._checksum(path, result) + result)

    def _checksum(self, path: Path, result: bytes) -> bytes:
        return zlib.crc32(self.digests[path].encode() + result).to_bytes(4, "little")

    def _entry(self, path: Path) -> Path:
        return self.folder / self.digests[path][:2] / self.digests[path][:32]
