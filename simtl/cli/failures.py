"""Bad files, which cost a job its exit status but not its other results."""

from simtl.errors import SimtlError
from simtl.progress import note


class Failures:
    count = 0

    def add(self, error: SimtlError) -> None:
        self.count += 1
        note(f"error: {error}")
