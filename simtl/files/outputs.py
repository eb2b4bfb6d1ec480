"""The one way to write a file: it appears whole or not at all.

A user's output is never replaced by different content unless they ask for that, and never if the
command also reads it. Readers say what they read with `protect`, and writers with `check_output`.
"""

import filecmp
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import SameFileError

from simtl.errors import SimtlError
from simtl.files.paths import expand
from simtl.files.store import Store

PathLike = str | os.PathLike[str]
Inode = tuple[int, int]  # with its device: one file, whatever its links and spelling


class _Ledger:
    """One command's inputs and outputs. Whichever of a clashing pair comes second raises.

    The error is no SimtlError, which a job would take for one bad file among many, and go on.
    """

    def __init__(self) -> None:
        self.unchecked: set[PathLike] = set()  # inputs cost no stat until an output exists
        self.inputs: set[Inode] = set()
        self.outputs: dict[Inode, tuple[Path, str]] = {}  # each with the option that named it

    def add_inputs(self, paths: Iterable[PathLike]) -> None:
        self.unchecked.update(paths)
        with suppress(KeyError):  # none is left
            while self.outputs:
                if inode := _inode(self.unchecked.pop()):
                    self.inputs.add(inode)
                    self._require_apart(inode)

    def add_output(self, path: Path, option: str) -> None:
        if inode := _inode(path):
            self.outputs[inode] = path, option
            self._require_apart(inode)
            self.add_inputs(())

    def _require_apart(self, inode: Inode) -> None:
        if inode in self.inputs and inode in self.outputs:
            path, option = self.outputs[inode]
            if _inode(path) == inode:  # once it is replaced, a new file may get its inode
                raise SameFileError(
                    f"{path} is one of the inputs, which not even --overwrite replaces: "
                    f"give {option} another name"
                )


_ledgers: list[_Ledger] = []


@contextmanager
def sparing_inputs() -> Iterator[None]:
    """Around a whole command. A Python program may read a file and then replace it."""
    _ledgers.append(_Ledger())
    try:
        yield
    finally:
        _ledgers.pop()


def protect(paths: Iterable[PathLike]) -> None:
    """Declare files that the command reads or lists, which not even `--overwrite` may replace."""
    if _ledgers:
        _ledgers[-1].add_inputs(paths)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` on success. For files that are simtl's own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):  # a failed write names no file
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        scratch.unlink(missing_ok=True)


def save_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def check_output(path: PathLike, overwrite: bool, option: str = "-o") -> Path:
    """Before any work, refuse an output that is taken or that could not be written."""
    path = expand(path)
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not an ordinary file"
        raise SimtlError(f"{path} is {kind}: give {option} a file name")
    if _ledgers:
        _ledgers[-1].add_output(path, option)
    if not overwrite and _holds_data(path):
        raise _taken(path)
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise SimtlError(f"{folder} is not a folder that can be written to: give another {option}")
    return path


@contextmanager
def write_output(path: Path, overwrite: bool) -> Iterator[Path]:
    """`atomic` for a user's output, which may have appeared since `check_output`."""
    with atomic(path.resolve()) as scratch:  # a link stays a link
        yield scratch
        if not overwrite and _holds_data(path) and not filecmp.cmp(scratch, path, shallow=False):
            raise _taken(path)


def save_output(path: Path, text: str, overwrite: bool) -> None:
    with write_output(path, overwrite) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")


def check_rerun(path: PathLike, overwrite: bool, job: object = None) -> Path:
    """`check_output`, but a file passes if `job` wrote it, or any job while that is None.

    `job` is all that decides the output's bytes, in a form that JSON can hold. A receipt in the
    cache says which job wrote a content. Without one, the output is someone's work.
    """
    path = check_output(path, overwrite=True)
    if overwrite or not path.exists():
        return path
    receipt = Store("receipts", None).get(_content(path))
    return check_output(path, receipt is not None and (job is None or receipt == _digest(job)))


def save_with_receipt(path: Path, text: str, overwrite: bool, job: object) -> None:
    with write_output(path, overwrite) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")
        Store("receipts", None).put(_content(scratch, path), _digest(job))


def _content(file: Path, place: Path | None = None) -> str:
    """A digest of the file's bytes and of where they lie."""
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    digest.update(bytes((place or file).resolve()))
    return digest.hexdigest()


def _digest(job: object) -> bytes:
    return hashlib.sha256(json.dumps(job).encode()).digest()


def _inode(path: PathLike) -> Inode | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (no Path is built for each of 50,000 names)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _holds_data(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _taken(path: Path) -> SimtlError:
    return SimtlError(f"{path} already exists: choose another name, or add --overwrite")
