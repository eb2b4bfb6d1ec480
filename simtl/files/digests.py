"""Digests of files, remembered so that a dataset is read once.

The index is a folder of JSON files, each written whole under a name of its own and never changed.
That needs no lock, so runs can share it on a network file system. Losing one only costs time.
"""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from simtl.clip import Clip
from simtl.cores import usable_cores
from simtl.errors import SimtlError, attempt
from simtl.files.outputs import atomic, protect
from simtl.files.paths import cache_dir
from simtl.progress import track

SAVE_EVERY = 2000  # files: the most work that a killed run loses
MOST_PARTS = 64  # beyond this many, the index's files are merged into one
Entries = dict[str, tuple[str, str]]  # path: (stamp, digest)


def cached_per_file(
    kind: str, paths: Sequence[Path], compute: Callable[[Path], str]
) -> list[str | SimtlError]:
    return cached_per_clip(kind, [Clip(path) for path in paths], lambda clip: compute(clip.path))


def cached_per_clip(
    kind: str, clips: Sequence[Clip], compute: Callable[[Clip], str]
) -> list[str | SimtlError]:
    """`compute(clip)` for each clip, or what went wrong with it.

    Only new and changed files are computed, on one thread a core. Errors are not remembered.
    `kind` names the computation, and must change whenever its results would.
    """
    index = _index(cache_dir() / "index" / kind)
    paths = [str(clip.path.absolute()) for clip in clips]
    keys = [path + clip.fragment for path, clip in zip(paths, clips, strict=True)]
    by_key = dict(zip(keys, clips, strict=True))
    protect(paths)
    stamps = {key: _from_file(_stamp, path) for key, path in zip(keys, paths, strict=True)}
    if not all(index.knows(key, stamp) for key, stamp in stamps.items()):
        index.refresh()
    results = {
        key: index.entries[key][1] if index.knows(key, stamp) else stamp
        for key, stamp in stamps.items()
    }
    new = {k: s for k, s in stamps.items() if isinstance(s, str) and not index.knows(k, s)}

    unsaved: Entries = {}
    pool = ThreadPoolExecutor(usable_cores())
    try:
        digests = pool.map(lambda key: _from_file(lambda name: compute(by_key[name]), key), new)
        shown = track(digests, "Reading files", len(new)) if len(new) > 1 else digests
        for key, digest in zip(new, shown, strict=True):
            results[key] = digest
            if isinstance(digest, str):
                unsaved[key] = (new[key], digest)
            if len(unsaved) == SAVE_EVERY:
                index.add(unsaved)
                unsaved = {}
    finally:
        pool.shutdown(cancel_futures=True)
        index.add(unsaved)
    return [results[key] for key in keys]


def file_digests(paths: Sequence[Path], algorithm: str = "sha256") -> list[str | SimtlError]:
    """The hex digest of each file's bytes."""

    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest()

    return cached_per_file(algorithm, paths, digest)


def _stamp(path: str) -> str:
    # Clips of one length share a size, and often an mtime from their archive. The ctime still
    # moves when one is copied over another.
    status = os.stat(path)  # noqa: PTH116 (no Path is built for each of 50,000 names)
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would never end
        raise SimtlError(f"{path} is a folder, pipe or device: give a file")
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _from_file(action: Callable[[str], str], path: str) -> str | SimtlError:
    try:
        return attempt(action, path)
    except FileNotFoundError:
        return SimtlError(f"{path}: no such file; check the path")
    except OSError as error:
        return SimtlError(f"{path}: cannot be read ({error.strerror}); check the path")


class _Index:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: Entries = {}
        self.parts_read: set[Path] = set()

    def knows(self, key: str, stamp: str | SimtlError) -> bool:
        return key in self.entries and self.entries[key][0] == stamp

    def refresh(self) -> None:
        """Take in what other runs have written, oldest first."""
        for part in sorted(set(self.folder.glob("*.json")) - self.parts_read):
            self.parts_read.add(part)
            with suppress(OSError, ValueError, TypeError):  # merged away meanwhile, or damaged
                rows = json.loads(part.read_bytes())
                self.entries.update({key: (stamp, digest) for key, stamp, digest in rows})

    def add(self, entries: Entries) -> None:
        if not entries:
            return
        self.entries.update(entries)
        merged = set(self.parts_read) if len(self.parts_read) >= MOST_PARTS else set()
        rows = [
            (key, *entry) for key, entry in (self.entries.copy() if merged else entries).items()
        ]
        part = self.folder / f"{time.time_ns()}-{os.urandom(4).hex()}.json"
        with suppress(OSError):  # a full or read-only cache must not stop the work
            with atomic(part) as scratch:
                scratch.write_text(json.dumps(rows), encoding="ascii")
            self.parts_read = self.parts_read - merged | {part}
            for old in merged:
                old.unlink(missing_ok=True)


_index = cache(_Index)
