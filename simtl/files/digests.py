"""Digests of files and clips, remembered so that a dataset is read once."""

import hashlib
import os
import stat
import sys
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import TypeVar

from simtl.clip import Clip
from simtl.cores import usable_cores
from simtl.errors import SimtlError, attempt
from simtl.files.outputs import protect
from simtl.files.store import Store
from simtl.progress import track

Item = TypeVar("Item")
INDEX = (
    "index"  # a key: a path, a NUL and the clip's place there. An entry: a stamp, then a result.
)
TASKS_AT_ONCE = 1024
PAGE = 4096  # bytes
_unsaved: dict[tuple[Path, str], bytes] = {}  # what a full or read-only cache would not take


def cached_per_clip(
    kind: str, clips: Sequence[Clip], compute: Callable[[Clip], str]
) -> list[str | SimtlError]:
    """`compute(clip)` for each clip, or what went wrong with it.

    Only the clips of new and changed files are computed, on one thread a core. Errors are not
    remembered. `kind` names the computation, and must change whenever its results would.
    """
    store, here = Store(INDEX, kind), os.getcwd()  # noqa: PTH109
    files = {path: os.path.join(here, path) for path in {str(clip.path) for clip in clips}}  # noqa: PTH118
    protect(files.values())
    stamps = {path: _explained(_stamp, file, file) for path, file in files.items()}
    keys, results, new = [], dict[str, str | SimtlError](), dict[str, tuple[Clip, bytes]]()
    for clip in clips:
        path = str(clip.path)
        key = f"{files[path]}\0{clip.member[1:] if clip.member else ''}{clip.fragment}"
        keys.append(key)
        if isinstance(stamp := stamps[path], SimtlError):
            results[key] = stamp
            continue
        saved = (_unsaved and _unsaved.get((store.folder, key))) or store.get(key)
        if saved and saved.startswith(stamp.encode()):
            results[key] = saved[len(stamp) :].decode()
        else:
            new[key] = clip, stamp.encode()

    def remember(key: str) -> None:
        clip, stamp = new[key]
        results[key] = result = _explained(compute, clip, clip.path)
        if isinstance(result, str) and not store.put(key, entry := stamp + result.encode()):
            _unsaved[store.folder, key] = entry

    if len(new) == 1:
        remember(*new)
    elif waiting := list(new):
        pool, size = ThreadPoolExecutor(usable_cores()), TASKS_AT_ONCE
        runs = (pool.map(remember, waiting[at : at + size]) for at in range(0, len(new), size))
        try:
            for _ in track(chain.from_iterable(runs), "Reading files", len(new)):
                pass
        finally:
            pool.shutdown(cancel_futures=True)
    store.sync()
    return [results[key] for key in keys]


def cached_per_file(
    kind: str, paths: Sequence[Path], compute: Callable[[Path], str]
) -> list[str | SimtlError]:
    return cached_per_clip(kind, [Clip(path) for path in paths], lambda clip: compute(clip.path))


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
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    if sys.platform == "win32":  # where the ctime is the time of creation, and stays
        stamp += f" {status.st_ino} {_sample_checksum(path, status.st_size)}"
    return stamp + "\n"


def _sample_checksum(path: str, size: int) -> int:
    """Of 32 pages from all over a file, or of all of a small one."""
    checksum = 0
    with Path(path).open("rb", buffering=0) as file:
        for offset in range(0, size, max(PAGE, size // 32)):
            file.seek(offset)
            checksum = zlib.crc32(file.read(PAGE), checksum)
    return checksum


def _explained(action: Callable[[Item], str], item: Item, path: object) -> str | SimtlError:
    try:
        return attempt(action, item)
    except FileNotFoundError:
        return SimtlError(f"{path}: no such file; check the path")
    except OSError as error:
        return SimtlError(f"{path}: cannot be read ({error.strerror}); check the path")
