"""What a file has lost: damaged packets, dropouts, or its end.

Of a file that was cut short, FFmpeg decodes what is there and says nothing. Most containers state
a duration, which FFmpeg reports. For the others it reports what is left, so their stated size in
bytes is read here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Literal

import av
from av.container import InputContainer

from simtl.errors import SimtlError, some_of

SLACK_SECONDS = 0.15  # codecs' delay and padding, which headers may or may not count
STATE_A_TRACKS_DURATION = {
    "aiff", "ape", "au", "flac", "mov", "mxf", "nistsphere", "rm", "tta", "wav", "wv",
}  # fmt: skip
STATE_THE_LONGEST_DURATION = {"flv", "matroska"}
# A program that writes to a pipe cannot know the size, and puts about 2 or 4 GiB instead.
PLACEHOLDERS = (range(0x7FFF_0000, 0x8001_0000), range(0xFFFF_0000, 0x1_0000_0000))
LONGEST_OGG_PAGE = 27 + 255 + 255 * 255
ASF, ASF_DATA = b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75"  # how their identifiers begin
Order = Literal["little", "big"]
Span = tuple[float, float]


@dataclass
class Losses:
    """Those between `start` and `end`. With no list of `notes` to add to, damage is an error."""

    name: str
    start: float
    end: float
    notes: list[str] | None
    cut: bool = False
    damaged: list[Span] = field(default_factory=list)
    dropouts: list[Span] = field(default_factory=list)

    def damage(self, at: float, seconds: float) -> None:
        self._add(self.damaged, at, at + seconds)
        if self.damaged and self.notes is None:
            raise SimtlError(
                f"{self.name} is damaged or cut short at {at:.1f} s: copy or download it again"
            )

    def dropout(self, at: float, seconds: float) -> None:
        self._add(self.dropouts, at, at + seconds)

    def report(self, seconds: float) -> None:
        """At the end of the sound, which came after `seconds`."""
        ending = f"is cut short (truncated), and ends after {seconds:.1f} s"
        if self.notes is None:
            if self.cut:
                raise SimtlError(f"{self.name} {ending}: copy or download it again")
            return
        if within := [span for span in self.damaged if span[0] < seconds]:
            self.notes.append(f"damaged sound was lost at {_times(within)}")
        if self.damaged and self.damaged[-1][1] >= seconds and not self.cut:
            self.notes.append(f"the sound after {seconds:.1f} s is damaged, and was lost")
        if self.dropouts:
            self.notes.append(f"the sound drops out at {_times(self.dropouts)}")
        if self.cut:
            self.notes.append(f"the file {ending}")

    def _add(self, spans: list[Span], start: float, end: float) -> None:
        if end < self.start or start >= self.end:
            return
        if spans and start - spans[-1][1] < 0.5:
            start = spans.pop()[0]
        spans.append((start, end))


def _times(spans: list[Span]) -> str:
    ends = (dict.fromkeys(f"{seconds:.1f}" for seconds in span) for span in spans)
    return some_of([f"{'-'.join(times)} s" for times in ends])


def format_name(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


def stated_seconds(container: InputContainer, stream: av.AudioStream, head: bytes) -> float:
    """The length that the header states, or 0 where FFmpeg's figure is only an estimate."""
    kind, seconds = format_name(container), float((stream.duration or 0) * (stream.time_base or 0))
    if kind in STATE_THE_LONGEST_DURATION:
        # The last picture may not say how long it stays.
        slack = max((2 / float(v.guessed_rate or 1) for v in container.streams.video), default=0)
        return ((container.duration or 0) - (container.start_time or 0)) / av.time_base - slack
    if kind == "mp3":
        # With no header, the length is the file's size over its first frames' bit rate, which
        # can be far too long. Only a header can promise more bytes than there are.
        stated_bytes = seconds * (stream.codec_context.bit_rate or 0) / 8
        return seconds if stated_bytes > (container.size or 0) - _id3_size(head) + 1 else 0
    return seconds if kind in STATE_A_TRACKS_DURATION else 0


def is_flac_excerpt(container: InputContainer, last_packet: "av.Packet[Any] | None") -> bool:
    """`ffmpeg -c copy` keeps the whole recording's length, but ends with a whole frame."""
    if format_name(container) != "flac" or last_packet is None:
        return False
    frame, crc = bytes(last_packet), 0
    for byte in frame:  # a frame ends with its CRC-16, which brings the remainder to zero
        crc ^= byte << 8
        for _ in range(8):
            crc = (crc << 1) ^ (0x18005 if crc & 0x8000 else 0)
    return not crc and any(frame[-3:])


def ends_early(file: BinaryIO, head: bytes, size: int) -> bool:
    """Whether the file stops inside a part that states its own size."""
    match head[:4], head[4:8], head[8:12]:
        case b"OggS", _, _:
            file.seek(max(0, size - LONGEST_OGG_PAGE))
            return _ends_inside_ogg_page(file.read())
        case b"RIFF" | b"RF64" | b"BW64" | b"RIFX", _, b"WAVE":
            return _lacks_samples(file, size, "big" if head[:4] == b"RIFX" else "little")
        case b"RIFF", _, b"AVI ":
            parts, name = _parts(file, 0, slice(0, 4), slice(4, 8), "little", 2), b"RIFF"
        case b"caff", _, _:
            parts, name = _parts(file, 8, slice(0, 4), slice(4, 12), "big"), b"data"
        case b"riff", _, _:  # Wave64
            parts = _parts(file, 40, slice(0, 4), slice(16, 24), "little", 8, whole=True)
            name = b"data"
        case _, b"ftyp", _:  # MP4, whose fragments state no duration
            parts, name = _parts(file, 0, slice(4, 8), slice(0, 4), "big", whole=True), b"mdat"
        case magic, _, _ if magic == ASF:
            parts = _parts(file, 0, slice(0, 4), slice(16, 24), "little", whole=True)
            name = ASF_DATA
        case _:
            return False
    return any(kind == name and start + length > size for kind, start, length in parts)


def _parts(
    file: BinaryIO,
    start: int,
    name: slice,
    size: slice,
    order: Order,
    align: int = 1,
    whole: bool = False,
) -> Iterator[tuple[bytes, int, int]]:
    """The name, offset and length of each chunk's content, up to one of unknown size.

    `name` and `size` are places in a chunk's header. A `whole` size counts that header.
    """
    header_size = max(name.stop, size.stop)
    while file.seek(start) == start and len(header := file.read(header_size)) == header_size:
        length = int.from_bytes(header[size], order) - whole * header_size
        unknown = not 0 <= length < 1 << 40 or any(length in sizes for sizes in PLACEHOLDERS)
        if unknown or not any(header):
            return
        yield header[name], start + header_size, length
        start += header_size + length + -length % align


def _lacks_samples(file: BinaryIO, size: int, order: Order) -> bool:
    """For WAV. Recorders get the size slightly wrong, most often by counting the header."""
    bytes_a_second = stated = start = 0
    for name, offset, length in _parts(file, 12, slice(0, 4), slice(4, 8), order, 2):
        start = offset + length + 8  # where the next chunk's content begins
        if name == b"fmt ":
            bytes_a_second = int.from_bytes(file.read(12)[8:], order)
        elif name == b"ds64":  # RF64 keeps the samples' size here
            stated = int.from_bytes(file.read(16)[8:], order)
        elif name == b"data":
            start, stated = offset, length
            break
    missing = start + stated - size
    slack = min(SLACK_SECONDS * bytes_a_second, stated / 20)
    return bool(stated) and missing > slack and abs(stated - size) > 8


def _id3_size(head: bytes) -> int:
    """The tag before an MP3's frames, whose cover picture can outweigh them."""
    digits = head[6:10] if head.startswith(b"ID3") else b""
    return sum(digit << 7 * place for place, digit in enumerate(reversed(digits)))


def _ends_inside_ogg_page(tail: bytes) -> bool:
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if len(page) < 27:
        return True
    segments = page[26]
    return len(page) < 27 + segments + sum(page[27 : 27 + segments])
