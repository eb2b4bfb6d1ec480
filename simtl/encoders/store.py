"""Features on disk, one small file each, so that runs can share them without a lock.

A file holds a CRC-32 of its key and the rest, then the number of rows, each row's time as
float32, and the rows in the precision that they were computed in.
"""

import hashlib
import os
import struct
import zlib
from pathlib import Path

import torch

from simtl.encoders.frames import Frames
from simtl.errors import SimtlError
from simtl.files import atomic, cache_dir
from simtl.hardware import Hardware

VERSION = 1  # raise it whenever the same weights would give other features, or other bytes
HEADER = struct.Struct("<II")


class Store:
    def __init__(self, fingerprint: str, width: int, hardware: Hardware) -> None:
        self.width, self.dtype = width, hardware.dtype
        identity = hashlib.sha256(f"{VERSION} {fingerprint} {width}".encode()).hexdigest()[:24]
        name = f"{identity}-{hardware.device.type}-{hardware.precision}"
        self.folder = (cache_dir() / "features" / name).absolute()

    def __contains__(self, key: str) -> bool:
        return os.access(self._file(key), os.F_OK)

    def read(self, key: str) -> Frames | None:
        """None if the entry is missing or damaged."""
        try:
            data = bytearray(Path(self._file(key)).read_bytes())
            checksum, rows = HEADER.unpack_from(data)
        except (OSError, struct.error):
            return None
        if checksum != zlib.crc32(memoryview(data)[4:], zlib.crc32(key.encode())):
            return None
        times = torch.frombuffer(data, dtype=torch.float32, count=rows, offset=HEADER.size)
        values = torch.frombuffer(data, dtype=self.dtype, offset=HEADER.size + times.nbytes)
        return Frames(values.view(rows, self.width).float(), times)

    def write(self, key: str, frames: Frames) -> None:
        parts = (frames.times.float(), frames.values.to(self.dtype))
        body = len(frames.times).to_bytes(4, "little") + b"".join(
            part.contiguous().view(torch.uint8).numpy().tobytes() for part in parts
        )
        checksum = zlib.crc32(body, zlib.crc32(key.encode()))
        try:
            with atomic(Path(self._file(key))) as scratch:
                scratch.write_bytes(checksum.to_bytes(4, "little") + body)
        except OSError as error:
            raise SimtlError(
                f"{self.folder} cannot be written ({error.strerror}): "
                "free some space, or set SIMTL_CACHE to another folder"
            ) from error

    def _file(self, key: str) -> str:
        return f"{self.folder}/{key[:2]}/{key}"  # building a Path costs more than the look-up
