"""Frames in the result cache.

An entry holds each row's time as float32, then the rows in the precision they were computed in.
"""

import torch

from simtl.encoders.frames import Frames
from simtl.files import Store
from simtl.hardware import Hardware
from simtl.progress import note

VERSION = 2  # raise it whenever the same file and weights would give other features, or bytes
MOST_IN_MEMORY = 1 << 30  # bytes, of entries that the disk would not take


class NotCached(LookupError):
    """A reader met a missing or damaged entry, which only the cache's own `get` can compute."""


class FrameStore:
    def __init__(
        self,
        fingerprint: str,
        width: int,
        hardware: Hardware,
        accelerated: bool,
        kind: str = "features",
    ) -> None:
        self.width, self.dtype = width, hardware.dtype
        how = [hardware.device.type, hardware.precision, accelerated]
        self.disk = Store(kind, [VERSION, fingerprint, width, *how])
        self.memory: dict[str, bytes] = {}
        self.room = MOST_IN_MEMORY

    def __contains__(self, key: str) -> bool:
        return key in self.memory or key in self.disk

    def get(self, key: str) -> Frames:
        data = bytearray(self.memory[key]) if key in self.memory else self.disk.buffer(key)
        if not data:
            raise NotCached(key)
        rows = len(data) // (4 + self.width * self.dtype.itemsize)
        times = torch.frombuffer(data, dtype=torch.float32, count=rows)
        values = torch.frombuffer(data, dtype=self.dtype, offset=times.nbytes)
        return Frames(values.view(rows, self.width).float(), times)

    def put(self, key: str, frames: Frames) -> None:
        parts = (frames.times.float(), frames.values.to(self.dtype))
        data = b"".join(part.contiguous().view(torch.uint8).numpy().tobytes() for part in parts)
        if self.disk.put(key, data) or self.room <= 0:
            return
        self.memory[key] = data
        self.room -= len(data)
        if self.room <= 0:
            note(
                f"{self.disk.folder} is full or read-only, so features are computed at every use: "
                "free some space, or set SIMTL_CACHE to another folder"
            )
