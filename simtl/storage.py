"""Where files are kept between runs, and how they are written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def expand(path: str | os.PathLike[str]) -> Path:
    """A user's path, with `~` as the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111, as Path's raises on a file named ~x.wav


def cache_dir() -> Path:
    """`$SIMTL_CACHE`, or `simtl` in the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return expand(os.environ.get("SIMTL_CACHE") or user_cache / "simtl")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` on success, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def save_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
