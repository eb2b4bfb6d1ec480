"""Users' paths, and the folder where results are cached between runs."""

import os
from pathlib import Path


def expand(path: str | os.PathLike[str]) -> Path:
    """A user's path, with `~` as the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111, as Path's raises on a file named ~x.wav


def relative_path(path: Path, folder: Path) -> str | None:
    """From `folder`, with forward slashes. None on Windows, if they lie on different drives."""
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:
        return None


def cache_dir() -> Path:
    """`$SIMTL_CACHE`, or `simtl` in the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return expand(os.environ.get("SIMTL_CACHE") or user_cache / "simtl")
