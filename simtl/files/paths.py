"""Users' paths, and the folder where results are cached between runs."""

import os
from pathlib import Path


def expand(path: str | os.PathLike[str]) -> Path:
    """A user's path, with `~` as the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111, as Path's raises on a file named ~x.wav


def cache_dir() -> Path:
    """`$SIMTL_CACHE`, or `simtl` in the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return expand(os.environ.get("SIMTL_CACHE") or user_cache / "simtl")
