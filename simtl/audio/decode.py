"""Reading a sound track of any file that FFmpeg decodes."""

import io
import math
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.filter import Graph
from numpy.typing import NDArray

from simtl.audio.channels import BLOCK
from simtl.audio.damage import SLACK_SECONDS, Losses, ends_early, is_flac_excerpt, stated_seconds
from simtl.audio.samples import (
    SHORTEST_SECONDS,
    Samples,
    check_not_longer,
    check_not_shorter,
    check_rate,
    to_mono,
)
from simtl.audio.track import Run, Track, choose_track
from simtl.errors import SimtlError

LISTS_OF_FILES = {"concat", "dash", "hls", "image2", "imf", "rtp", "rtsp", "sdp", "vobsub"}
OPTIONS = {
    # Neither a name that looks like a URL nor a playlist may make FFmpeg open anything else.
    "protocol_whitelist": "file",
    "format_whitelist": ",".join(av.formats_available - LISTS_OF_FILES),
}
# A broadcast's track may begin anywhere, so all of the file is searched, and none of it kept.
ALL = str(2**62)
BROADCAST = {"scan_all_pmts": "1", "probesize": ALL, "analyzeduration": ALL, "fflags": "+nobuffer"}
MERGED = {"merge_pmt_versions": "1"}  # a track that moves to another packet ID stays one track
# FFmpeg takes longer to search a WAV's samples for other formats than to decode them.
PLAIN_WAV = {"max_probe_packets": "1", "max_size": "32768"}
DTS_MARKS = (b"\xff\x1f\x00\xe8", b"\xfe\x7f\x01\x80")  # surround CDs hide it in 16-bit WAV
# PyAV 18 refuses a file whose tags are not UTF-8, unless told otherwise. 19 has no such argument.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
HEAD_BYTES, SCAN_BYTES = 1 << 17, 1 << 20
FIRST_OGG_PAGE = re.compile(rb"OggS\0\x02\0{8}")


def decode(
    source: Path | BinaryIO,
    sample_rate: int,
    longest: float,
    timed: bool,
    start: float,
    end: float,
    track: int | None,
    notes: list[str] | None,
) -> Iterator[Samples]:
    name = str(source if isinstance(source, Path) else getattr(source, "name", "the audio"))
    stretch = f"{name} from {start:g} s" + (f" to {end:g} s" if end < math.inf else "")
    if not 0 <= start < end:
        raise SimtlError(
            f"{stretch} is no stretch of time: start at 0 or later, and before the end"
        )
    whole = not start and end == math.inf
    label, seconds = name if whole else stretch, 0.0
    if end < math.inf:  # its length is known, and rounding to samples must not count
        check_not_longer(end - start, longest, label)
        longest = math.inf
    with _explained(name), _opened(source) as file:
        losses = Losses(name, start, end, notes)
        reader = _Reader(source, file, track, longest, timed or not whole, losses)
        for run, frames in groupby(reader, itemgetter(0)):
            check_rate(run.rate, name)
            blocks = _blocks(run, map(itemgetter(1), frames), start, end)
            for chunk in to_mono(blocks, run.rate, sample_rate, name, notes):
                seconds += len(chunk) / sample_rate
                check_not_longer(seconds, longest, label)
                yield chunk
    if (losses.damaged or losses.cut) and reader.now < SHORTEST_SECONDS:
        raise SimtlError(f"{name} is not audio, or is damaged or cut short: check that it plays")
    losses.report(reader.now)
    if not whole and (reader.now <= start or reader.now + SLACK_SECONDS < end < math.inf):
        raise SimtlError(
            f"{stretch} lies outside its sound, which ends at {reader.now:.2f} s: "
            "give times within it, in seconds"
        )
    check_not_shorter(seconds, label)


def open_audio(source: Path | BinaryIO) -> InputContainer:
    with _opened(source) as file:
        file.seek(0)
        head = file.read(HEAD_BYTES)
    plain = head[8:12] == b"WAVE" and not any(mark in head for mark in DTS_MARKS)
    container = _open(source, PLAIN_WAV if plain else {})
    if container.format.name != "mpegts":  # PyAV warns of options that a format lacks
        return container
    container.close()
    container = _open(source, BROADCAST)
    codecs = [track.codec_context and track.codec_context.name for track in container.streams.audio]
    if len(codecs) < 2 or len(set(codecs)) > 1:  # one decoder could not read a merged track
        return container
    container.close()
    return _open(source, BROADCAST | MERGED)


def _open(source: Path | BinaryIO, options: dict[str, str]) -> InputContainer:
    if not isinstance(source, Path):
        source.seek(0)
    url = f"file:{source}" if isinstance(source, Path) else source
    container: InputContainer = av.open(url, "r", container_options=OPTIONS | options, **ANY_TAGS)
    return container


@contextmanager
def _opened(source: Path | BinaryIO) -> Iterator[BinaryIO]:
    if isinstance(source, Path) and not stat.S_ISREG(source.stat().st_mode):
        raise SimtlError(f"{source} is a folder, pipe or device: give an audio file")
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        yield file


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise SimtlError(
            f"{name} is not audio, or is damaged or cut short ({error.strerror}): "
            "check that it plays"
        ) from error
    except FileNotFoundError as error:
        raise SimtlError(f"{name} does not exist: check the path") from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SimtlError(f"{name} cannot be read ({cause}): check the file") from error


@dataclass
class _Reader:
    """A file's frames, from shortly before the stretch that `losses` covers to its end."""

    source: Path | BinaryIO
    file: BinaryIO
    number: int | None
    longest: float
    timed: bool
    losses: Losses
    now: float = 0.0

    def __iter__(self) -> Iterator[tuple[Run, av.AudioFrame]]:
        file, losses = self.file, self.losses
        if not (size := file.seek(0, io.SEEK_END)):
            raise SimtlError(f"{losses.name} is empty: copy or download it again")
        file.seek(0)
        head = file.read(HEAD_BYTES)
        cut = ends_early(file, head, size)
        if cut and losses.notes is None and losses.end == math.inf:
            raise SimtlError(f"{losses.name} is cut short (truncated): copy or download it again")
        links = _ogg_links(file) if head.startswith(b"OggS") else []
        if len(links) < 2:
            yield from self._frames(self.source, head, seek=True)
        else:  # FFmpeg stops where a chain changes its channels, and cannot seek in one
            for first, last in pairwise([*links, size]):
                if self.now < losses.end:
                    file.seek(first)
                    yield from self._link(io.BytesIO(file.read(last - first)), head)
        losses.cut |= cut and self.now < losses.end

    def _link(self, link: BinaryIO, head: bytes) -> Iterator[tuple[Run, av.AudioFrame]]:
        try:
            yield from self._frames(link, head, seek=False)
        except av.FFmpegError:  # its header, which says nothing of the next link's
            self.losses.damage(self.now, 0.0)

    def _frames(
        self, source: Path | BinaryIO, head: bytes, seek: bool
    ) -> Iterator[tuple[Run, av.AudioFrame]]:
        losses = self.losses
        with open_audio(source) as container:
            stream = choose_track(container, self.number, losses.name, losses.notes)
            stated = stated_seconds(container, stream, head)
            check_not_longer(min(stated, losses.end) - losses.start, self.longest, losses.name)
            track = Track(container, stream, head.startswith(b"RIFX"), losses)
            track.now = self.now
            if seek and track.can_seek(losses.start) and not track.seek(losses.start):
                yield from self._frames(source, head, seek=False)
                return
            for run, frame in track.runs(self.timed):
                self.now = track.now
                yield run, frame
                if self.now >= losses.end:
                    return
            self.now = track.now
            lacking = max(track.now, track.reached) < stated - SLACK_SECONDS
            losses.cut |= lacking and not is_flac_excerpt(container, track.last_packet)


def _ogg_links(file: BinaryIO) -> list[int]:
    """Where each of the recordings begins that were chained into one Ogg file."""
    links, after_last = list[int](), None
    for offset in range(0, file.seek(0, io.SEEK_END), SCAN_BYTES):
        file.seek(offset)
        data = file.read(SCAN_BYTES + 27 + 255)  # with the whole header of a page at its end
        for page in (match.start() for match in FIRST_OGG_PAGE.finditer(data)):
            if page < min(SCAN_BYTES, len(data) - 27):
                if offset + page != after_last:  # a link starts with one page for each stream
                    links.append(offset + page)
                sizes = data[page + 27 : page + 27 + data[page + 26]]
                after_last = offset + page + 27 + len(sizes) + sum(sizes)
    return links


def _blocks(
    run: Run, frames: Iterable[av.AudioFrame], start: float, end: float
) -> Iterator[NDArray[Any]]:
    """The run from `start` to `end`, as arrays of (channels, BLOCK) and then the rest."""
    first = round(run.start * run.rate)
    trim = f"start_sample={max(0, round(start * run.rate) - first)}"
    if end < math.inf:
        trim += f":end_sample={max(0, round(end * run.rate) - first)}"
    # `aresample=async=1` would fill a gap too, but it holds the whole gap in memory.
    filters = [("adelay", f"{run.silence}S:all=1")] if run.silence else []
    filters += [("atrim", trim), ("asetnsamples", f"{BLOCK}:pad=0"), ("aformat", "flt")]
    graph = Graph()
    graph.threads = 1
    entry = graph.add_abuffer(sample_rate=run.rate, format=run.format, layout=run.layout)
    nodes = [graph.add(*arguments) for arguments in filters]
    graph.link_nodes(entry, *nodes, sink := graph.add("abuffersink")).configure()

    def ready() -> Iterator[NDArray[Any]]:
        with suppress(av.BlockingIOError, av.EOFError):
            while isinstance(block := sink.pull(), av.AudioFrame):
                yield block.to_ndarray().reshape(block.samples, -1).T

    waiting = 0
    for frame in frames:
        entry.push(frame)
        if (waiting := waiting + frame.samples) >= BLOCK:
            waiting = 0
            yield from ready()
    entry.push(None)
    yield from ready()
