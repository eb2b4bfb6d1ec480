"""A dataset's files: where users keep them, and taking the wanted ones out of a 7z archive."""

import errno
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath

import py7zr
from py7zr.callbacks import ExtractCallback

from simtl.errors import SimtlError
from simtl.files import expand
from simtl.files.downloads import Show, byte_bar, require_space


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


def unpack(archive: Path, names: Collection[str], folder: Path) -> None:
    """Put the members with these file names straight into `folder`. One run at a time.

    Files appear there only whole and CRC-checked, and never replace one that exists.
    """
    staging = folder / ".unpacking"
    shutil.rmtree(staging, ignore_errors=True)  # what a killed run left
    staging.mkdir(parents=True)
    try:
        for member in _extract(archive, names, staging):
            target = folder / PurePosixPath(member).name
            if not target.exists():
                (staging / member).replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _extract(archive: Path, names: Collection[str], staging: Path) -> list[str]:
    try:
        with py7zr.SevenZipFile(archive) as contents:
            sizes = {}
            for member in contents.files:
                path = PureWindowsPath(member.filename)  # knows drives and both separators
                if path.anchor or ".." in path.parts or member.is_symlink or member.is_junction:
                    raise SimtlError(
                        f"{archive} holds {member.filename}, a link or a path that leaves its "
                        "folder: delete the archive, it is not the published one"
                    )
                if path.name in names and not member.is_directory:
                    sizes[member.filename] = member.uncompressed
            require_space(staging, sum(sizes.values()))
            if sizes:
                with byte_bar(f"unpacking {archive.name}") as show:
                    contents.extract(staging, list(sizes), callback=_Progress(sizes, show))
            return list(sizes)
    except Exception as error:  # py7zr passes on whatever its parser and its decoders raise
        if isinstance(error, SimtlError) or _disk_fault(error):
            raise
        raise SimtlError(
            f"{archive} is damaged or cut short ({type(error).__name__}): download it again"
        ) from error


def _disk_fault(error: Exception) -> bool:
    # A damaged header can send a seek anywhere, which is EINVAL; bz2 raises with no number.
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


class _Progress(ExtractCallback):
    def __init__(self, sizes: dict[str, int], show: Show) -> None:
        self.sizes, self.show, self.done, self.total = sizes, show, 0, sum(sizes.values())

    def report_end(self, processing_file_path: str, wrote_bytes: str) -> None:
        self.done += self.sizes.get(processing_file_path, 0)
        self.show(self.done, self.total)

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    report_start_preparation = report_start = report_update = _ignore
    report_warning = report_postprocess = _ignore
