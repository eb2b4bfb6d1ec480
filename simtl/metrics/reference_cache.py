"""Work on a set of references that is worth keeping for the next system scored against them."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simtl.files import atomic, cache_dir

MOST_KEPT = 8  # sets of references, for each kind of work


def references_folder() -> Path:
    return cache_dir() / "references"


def cached(kind: str, key: Iterable[str], compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """`key` is everything that the result depends on. A damaged entry fails its CRC."""
    digest = hashlib.sha256("\n".join(key).encode()).hexdigest()
    path = references_folder() / kind / f"{digest}.zip"
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # damage raises many kinds
        stored: NDArray[Any] = np.load(io.BytesIO(archive.read("values.npy")))
        return stored
    values = compute()
    with suppress(OSError):  # a full or read-only cache only costs time
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, values=values)
        for old in sorted(path.parent.glob("*.zip"), key=lambda p: -p.stat().st_mtime)[MOST_KEPT:]:
            old.unlink()
    return values
