"""Where `-o` may write, and how."""

import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from simtl.errors import SimtlError
from simtl.files import cache_dir, expand

# How the formats begin that nothing but a captioner writes.
PREDICTIONS = re.compile(
    rb"file_name,(caption_predicted|(start,end,)?rank,caption,score)\r?\n"
    rb'|\{"file_name": .*"caption_predicted"'
)


def check_output(
    path: Path | None, option: str = "-o", heading: re.Pattern[bytes] = PREDICTIONS
) -> Path | None:
    """Earlier results may be replaced. A recording, a manifest or someone's subtitles may not."""
    if path is None:
        return None
    path = expand(path)
    if not path.exists():
        return path
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "not an ordinary file"
        raise SimtlError(f"{path} is {kind}: give {option} a file name")
    if path.stat().st_size and not (_begins_with(heading, path) or _is_ours(path)):
        raise SimtlError(
            f"{path} was not written by simtl, or was edited since: "
            f"give {option} another name, or remove the file"
        )
    return path


@contextmanager
def open_output(path: Path) -> Iterator[TextIO]:
    """A stream whose every write reaches the file at once."""
    from filelock import FileLock, Timeout

    copy = _copy_of(path)
    for folder in (path.parent, copy.parent):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with (
            FileLock(copy.with_suffix(".lock"), timeout=0),
            (check_output(path) or path).open("wb") as file,
            open(copy, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as spare,
        ):
            both = _Tee(spare, file)
            yield io.TextIOWrapper(both, "utf-8", "surrogateescape", "", write_through=True)
    except Timeout as error:
        raise SimtlError(f"another simtl is writing {path}: give -o another name") from error


class _Tee(io.BytesIO):
    """The copy is written first, so however the job ends, the output is the start of its copy."""

    def __init__(self, *files: BinaryIO) -> None:
        self.files = files

    def write(self, data: bytes) -> int:  # type: ignore[override]
        for file in self.files:
            file.write(data)
            file.flush()
        return len(data)


def _begins_with(heading: re.Pattern[bytes], path: Path) -> bool:
    with path.open("rb") as file:
        return bool(heading.match(file.readline(10_000)))


def _is_ours(path: Path) -> bool:
    """Text and subtitles look like a person's, so they are known by their copy in the cache."""
    copy = _copy_of(path)
    if not copy.is_file() or path.stat().st_size > copy.stat().st_size:
        return False
    return copy.read_bytes().startswith(path.read_bytes())


def _copy_of(path: Path) -> Path:
    return cache_dir() / "outputs" / hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]
