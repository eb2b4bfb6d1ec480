"""Letting a command be run again over its own output, though it is checked before the work.

A receipt in the cache says which job wrote a content. Without one, the output is someone's work.
"""

import hashlib
import json
import os
from pathlib import Path

from simtl.files.outputs import check_output, write_output
from simtl.files.store import Store


def check_rerun(path: str | os.PathLike[str], overwrite: bool, job: object = None) -> Path:
    """`check_output`, but a file passes if `job` wrote it, or any job while that is None.

    `job` is all that decides the output's bytes, in a form that JSON can hold.
    """
    path = check_output(path, overwrite=True)
    if overwrite or not path.exists():
        return path
    receipt = _receipts().get(_content(path))
    return check_output(path, receipt is not None and (job is None or receipt == _digest(job)))


def save_with_receipt(path: Path, text: str, overwrite: bool, job: object) -> None:
    with write_output(path, overwrite) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")
        _receipts().put(_content(scratch, path), _digest(job))


def _receipts() -> Store:
    return Store("receipts", None)


def _content(file: Path, place: Path | None = None) -> str:
    """A digest of the file's bytes and of where they lie."""
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    digest.update(bytes((place or file).resolve()))
    return digest.hexdigest()


def _digest(job: object) -> bytes:
    return hashlib.sha256(json.dumps(job).encode()).digest()
