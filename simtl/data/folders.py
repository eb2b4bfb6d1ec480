"""Looking for a dataset's files where users keep them."""

import os
from collections.abc import Iterable
from pathlib import Path

from simtl.errors import SimtlError
from simtl.files import expand


def dataset_folder(root: str | Path, inner: str, offline: bool) -> Path:
    """`root`, or the folder `inner` that aac-datasets made in it."""
    folder = expand(root).resolve()
    if not folder.is_dir() and (offline or folder.exists()):
        raise SimtlError(f"{folder} is not a folder: give the dataset's folder")
    return folder / inner if (folder / inner).is_dir() else folder


def first_file(folders: Iterable[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def is_writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK)
