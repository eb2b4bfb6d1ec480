"""What the cache takes on disk, and freeing what is of no more use."""

import os
import re
import shutil
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from simtl.files.digests import INDEX
from simtl.files.paths import cache_dir
from simtl.files.store import packs_in

UNUSED_DAYS = 30
BY_CONTENT = (
    "features",
    "fingerprints",
    "captions",
    "labels",
    "search",
)  # keys start with a digest
OTHERS = ("text-features", "matches", "probe-fits", "receipts", "references")
DIGEST, KEY_DIGITS = re.compile(rb"[0-9a-f]{64}"), 32


def disk_usage(folder: Path) -> tuple[int, int]:
    """The number of files, and the bytes that they and their folders take, as `du` counts them."""
    files = size = 0
    for parent, _, names in os.walk(folder):
        files += len(names)
        for name in (".", *names):
            with suppress(OSError):  # another run may have deleted it
                status = Path(parent, name).lstat()
                size += 512 * getattr(status, "st_blocks", -(-status.st_size // 512))
    return files, size


def prune() -> None:
    """Delete the entries of recordings that are gone, stores long unused, and 0.3's small files.

    Downloads stay. So does anything of a shape that simtl did not write.
    """
    root, oldest = cache_dir().absolute(), time.time() - UNUSED_DAYS * 86_400
    stores: dict[str, list[Path]] = {}
    used: dict[Path, float] = {}
    for kind in (INDEX, *BY_CONTENT, *OTHERS):
        for folder in root.glob(f"{kind}/{'[0-9a-f]' * 24}/"):
            status = folder.stat()
            if status.st_mtime < oldest or not any(folder.glob("*.index")):
                shutil.rmtree(folder, ignore_errors=True)
            else:
                stores.setdefault(kind, []).append(folder)
                used[folder] = status.st_mtime
                for small_files in folder.glob("[0-9a-f][0-9a-f]/"):
                    shutil.rmtree(small_files, ignore_errors=True)
    for old in root.glob(f"{INDEX}/*/{'[0-9]' * 19}-*.json"):
        old.unlink(missing_ok=True)
        with suppress(OSError):  # it is not empty yet
            old.parent.rmdir()

    digests: set[bytes] = set()
    size = cache(_size)

    def is_of_a_file(folder: Path, key: bytes) -> bool:
        entry = bytes(packs_in(folder).get(key) or b"")
        if size(key.partition(b"\0")[0]) not in (entry.partition(b" ")[0], None):
            return False
        digests.update(digest[:KEY_DIGITS] for digest in DIGEST.findall(entry))
        return True

    for folder in stores.pop(INDEX, []):
        packs_in(folder).prune(partial(is_of_a_file, folder))
    for kind, folders in stores.items():
        for folder in folders:
            packs_in(folder).prune(
                bool if kind in OTHERS else lambda key: key[:KEY_DIGITS] in digests
            )
    for folder, last in used.items():
        with suppress(OSError):
            os.utime(folder, (last, last))  # pruning is no use of a store


def _size(path: bytes) -> bytes | None:
    """As a stamp begins. None if this user may not look."""
    try:
        return b"%d" % Path(path.decode(errors="surrogatepass")).stat().st_size
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return b"gone"
    except OSError:
        return None
