"""Results kept in the cache by a recording's content, so that no work is done twice."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from simtl.encoders import AudioEncoder, FeatureCache
from simtl.errors import attempt
from simtl.files import Store

VERSION = 1  # raise it whenever the same model and settings would give other results


class Memory:
    """`identity` is all that decides a result, apart from the recording."""

    def __init__(
        self, kind: str, identity: object, encoder: AudioEncoder, paths: Sequence[Path]
    ) -> None:
        self.store = Store(kind, [VERSION, version("simtl"), identity])
        self.features = FeatureCache(encoder)
        # Reading a pipe for its digest would never end.
        files = [
            p for p in paths if isinstance(s := attempt(encoder.source, p), Path) and s.is_file()
        ]
        digests = zip(files, self.features.digests(files), strict=True)
        self.digests = {path: digest for path, digest in digests if isinstance(digest, str)}

    def recall(self, path: Path) -> bytes | None:
        """None if there is no result, or a damaged one."""
        return self.store.get(self.digests[path]) if path in self.digests else None

    def keep(self, path: Path, result: bytes) -> None:
        if self.features.digests([path]) == [self.digests.get(path)]:  # unchanged since it was read
            self.store.put(self.digests[path], result)
