"""Results kept in the cache by a recording's content, so that no work is done twice."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from simtl.encoders import AudioEncoder
from simtl.files import Store

VERSION = 2  # raise it whenever the same model and settings would give other results


class ResultCache:
    """`identity` is all that decides a result, apart from the recording."""

    def __init__(
        self, kind: str, identity: object, encoder: AudioEncoder, paths: Sequence[Path]
    ) -> None:
        self.identity, self.encoder = [VERSION, version("simtl"), identity], encoder
        self.store = Store(kind, self.identity)
        # Reading a pipe for its digest would never end.
        files = [path for path in paths if not encoder.reads_audio or os.path.isfile(path)]  # noqa: PTH113
        digests = zip(files, encoder.digests(files), strict=True)
        self.digests = {path: digest for path, digest in digests if isinstance(digest, str)}

    def get(self, path: Path) -> bytes | None:
        """None if there is no result, or a damaged one."""
        return self.store.get(self.digests[path]) if path in self.digests else None

    def put(self, path: Path, result: bytes) -> None:
        if path in self.digests and self.encoder.digests([path]) == [self.digests[path]]:
            self.store.put(self.digests[path], result)  # it did not change while it was read

    def inputs(self, paths: Sequence[Path]) -> object:
        """All that decides these recordings' results, in a form that JSON can hold."""
        return [self.identity, [self.digests.get(path) for path in paths]]
