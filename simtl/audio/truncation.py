"""Telling that a file was cut short. FFmpeg decodes what is there and says nothing."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

from av.container import InputContainer

# A program that writes WAV to a pipe cannot know the size, and puts about 2 or 4 GiB instead.
PLACEHOLDERS = (range(0x7FFF_0000, 0x8001_0000), range(0xFFFF_0000, 0x1_0000_0000))
LONGEST_OGG_PAGE = 27 + 255 + 255 * 255


def promised_seconds(container: InputContainer, path: Path) -> float:
    """The length that the header states, or 0 where FFmpeg's figure is only an estimate."""
    stream, kind = container.streams.audio[0], container.format.name.split(",")[0]
    seconds = float((stream.duration or 0) * (stream.time_base or 0))
    if kind == "matroska" and len(container.streams) == 1:
        return ((container.duration or 0) - (container.start_time or 0)) / 1e6
    if kind == "mp3":
        # With no header, the length is the file's size over its first frames' bit rate, which
        # can be far too long. Only a header can promise more bytes than there are.
        promised_bytes = seconds * (stream.bit_rate or 0) / 8
        return seconds if promised_bytes > path.stat().st_size - _id3_size(path) + 1 else 0
    return seconds if kind in ("aiff", "flac", "mov", "wav", "wv") else 0


def ends_early(path: Path) -> bool:
    """For WAV and Ogg, whose length FFmpeg takes from what is left of the file."""
    with path.open("rb") as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(12)
        if head[:4] in (b"RIFF", b"RF64") and head[8:] == b"WAVE":
            return _end_of_wav_samples(file) > size
        if head[:4] == b"OggS":
            file.seek(max(0, size - LONGEST_OGG_PAGE))
            return _ends_inside_ogg_page(file.read())
    return False


def _id3_size(path: Path) -> int:
    """The tag before an MP3's frames, whose cover picture can outweigh them."""
    with path.open("rb") as file:
        head = file.read(10)
    digits = head[6:] if head.startswith(b"ID3") else b""
    return sum(digit << 7 * place for place, digit in enumerate(reversed(digits)))


def _end_of_wav_samples(file: BinaryIO) -> int:
    while len(header := file.read(8)) == 8:
        kind, size = struct.unpack("<4sI", header)
        if kind == b"ds64":  # RF64 keeps the samples' size here
            return int.from_bytes(file.read(16)[8:], "little")
        if kind == b"data":
            return 0 if any(size in sizes for sizes in PLACEHOLDERS) else file.tell() + int(size)
        if not size and not kind.strip(b"\0"):
            break
        file.seek(size + size % 2, os.SEEK_CUR)
    return 0


def _ends_inside_ogg_page(tail: bytes) -> bool:
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if len(page) < 27:
        return True
    segments = page[26]
    return len(page) < 27 + segments + sum(page[27 : 27 + segments])
