"""The one way to write a file: it appears whole or not at all.

A user's output is never replaced by different content unless they ask for that.
"""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from simtl.errors import SimtlError
from simtl.files.paths import expand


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


def check_output(path: str | os.PathLike[str], overwrite: bool, option: str = "-o") -> Path:
    """Before any work, refuse an output that is taken or that could not be written."""
    path = expand(path)
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not an ordinary file"
        raise SimtlError(f"{path} is {kind}: give {option} a file name")
    if not overwrite and _holds_data(path):
        raise _taken(path)
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise SimtlError(f"{folder} is not a folder that can be written to: give another {option}")
    return path


def refuse_as_output(
    output: Path, inputs: Iterable[str | os.PathLike[str]], option: str = "-o"
) -> None:
    """Not even `--overwrite` may replace a file that is being read."""
    output, files = expand(output), filter(os.path.exists, map(expand, inputs))
    if output.is_file() and any(map(output.samefile, files)):
        raise SimtlError(f"{output} is one of the inputs: give {option} another name")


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


def _holds_data(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _taken(path: Path) -> SimtlError:
    return SimtlError(f"{path} already exists: choose another name, or add --overwrite")
