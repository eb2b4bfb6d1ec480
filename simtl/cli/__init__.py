"""The command line. An error is one line, and a bad file costs a job only its exit status."""

import os

from simtl.errors import SimtlError
from simtl.progress import note


class Failures:
    count = 0

    @property
    def status(self) -> int:
        """To exit with. wandb's exit hook fails on a bool."""
        return min(self.count, 1)

    def add(self, error: SimtlError) -> None:
        self.count += 1
        note(f"error: {error}")


def describe(error: SimtlError | OSError) -> str:
    """An error of the file system becomes `PATH: cause`, in the system's own words."""
    if isinstance(error, OSError) and isinstance(error.filename, str | bytes | os.PathLike):
        paths = (os.fsdecode(path) for path in (error.filename, error.filename2) if path)
        return f"{' -> '.join(paths)}: {error.strerror}"
    return str(error)
