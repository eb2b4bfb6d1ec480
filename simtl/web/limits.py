"""What the page accepts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    megabytes: int
    minutes: int

    @property
    def size(self) -> int:
        return self.megabytes * 10**6

    def __str__(self) -> str:
        return f"up to {self.megabytes} MB and {self.minutes} min"
