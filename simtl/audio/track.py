"""The decoded frames of one sound track, each at its place on a player's clock."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from simtl.audio.damage import Losses, format_name
from simtl.audio.samples import LONGEST_SECONDS
from simtl.errors import SimtlError, counted, some_of

JITTER_SECONDS = 0.1  # timestamps stray this far with nothing lost
JUMP_SECONDS = 10  # beyond this, a broadcast's clock was reset: the `ffmpeg` command's own limit
WARM_UP_SECONDS = 1  # a lossy frame depends on those before it
MOST_READ_ERRORS = 100
# Elsewhere a timestamp does not tell the place, so a stretch is decoded from the file's start.
SEEKABLE = {"flac", "matroska", "mov", "mp3", "ogg", "wv"}
SEEKABLE_PCM = {"aiff", "au", "caf", "nistsphere", "w64", "wav"}
HOW_TO_CHOOSE = ": choose with --track, or track= in Python"


class Run(NamedTuple):
    """Frames of one format, with no gap between them."""

    start: float  # of its silence, in seconds
    silence: int  # samples that are missing before its first frame
    rate: int
    layout: str
    format: str


def audio_track(container: InputContainer) -> av.AudioStream | None:
    """The one that a player would play: the default track, or else the first."""
    tracks = [stream for stream in container.streams.audio if stream.codec_context]
    return max(tracks, key=lambda track: Disposition.default in track.disposition, default=None)


def choose_track(
    container: InputContainer, number: int | None, name: str, notes: list[str] | None
) -> av.AudioStream:
    """The track of this number, from 1, or the one that plays, with a note of any others."""
    tracks, names = container.streams.audio, track_names(container)
    if (stream := audio_track(container)) is None:
        raise SimtlError(f"{name} has no audio track to decode: give a file with sound")
    if number is None:
        read = names.pop(tracks.index(stream))
        note = f"sound track {read} was read, and not {some_of(names)}{HOW_TO_CHOOSE}"
        if names and notes is not None and note not in notes:
            notes.append(note)
        return stream
    if number not in range(1, len(tracks) + 1):
        raise SimtlError(
            f"{name} has {counted(len(tracks), 'sound track')}, and no track {number!r}: "
            f"choose {some_of(names)}"
        )
    if not (stream := tracks[int(number) - 1]).codec_context:
        raise SimtlError(f"FFmpeg cannot decode track {number} of {name}: choose another")
    return stream


def track_names(container: InputContainer) -> list[str]:
    """`1`, or `2 (eng)` where the language is given."""
    languages = (track.language or "und" for track in container.streams.audio)
    return [
        f"{number} ({language})" if language.isalpha() and language != "und" else str(number)
        for number, language in enumerate(languages, 1)
    ]


class Track:
    def __init__(
        self, container: InputContainer, stream: av.AudioStream, big_endian: bool, losses: Losses
    ) -> None:
        self.container, self.stream, self.losses = container, stream, losses
        self.now = 0.0  # the end of the last frame
        self.reached = 0.0  # by any track's timestamps, from the container's start
        self.last_packet: av.Packet[Any] | None = None
        self._kind, flags = format_name(container), Flags(container.format.flags)
        self._broadcast = Flags.ts_discont in flags
        # A bare stream has no timestamps. FFmpeg makes them up from its first sample rate.
        self._stamped = self._broadcast or Flags.generic_index not in flags or self._kind == "flac"
        self._start = (container.start_time or 0) / av.time_base
        self._missing = 0.0  # seconds lost since the last frame
        self._skipped = False  # whether a packet has failed since the last frame
        self._watched = 0.0  # seconds that other tracks have run since the last frame
        self._decoder = _decoder(stream, big_endian)
        self._frames = self._decoded()

    def runs(self, timed: bool) -> Iterator[tuple[Run, av.AudioFrame]]:
        """Without `timed`, no gap ends a run or becomes silence."""
        origin, run = self._start - self.now, None  # the timestamp of the recording's time 0
        for stamp, frame in self._frames:
            rate = max(frame.sample_rate, 1)
            if stamp is not None:
                origin += self._follow(stamp - origin - self.now - self._missing)
            gap = round(self._missing * rate)
            self._missing, self._skipped, self._watched = 0.0, False, 0.0
            form = frame.sample_rate, frame.layout.name, frame.format.name
            if run is None or form != run[2:] or (gap and timed):
                run = Run(self.now, gap * timed, *form)
            self.now += (gap + frame.samples) / rate
            yield run, frame

    def _follow(self, drift: float) -> float:
        """Take a timestamp's lead over the samples for a dropout, or return the clock's jump."""
        if self._broadcast:
            earliest, latest = -JITTER_SECONDS, JUMP_SECONDS + self._watched
        else:
            earliest, latest = -JUMP_SECONDS, LONGEST_SECONDS
        if not earliest < drift < latest:
            return drift
        numbered = self._kind == "flac" and self.now and drift > 1e-3  # so a frame is missing
        if numbered or (self._skipped and drift > JITTER_SECONDS):  # more than was skipped
            self.losses.damage(self.now + self._missing, drift)
            self._missing += drift
        elif drift > JITTER_SECONDS:
            if self.now:  # sound may start after the picture
                self.losses.dropout(self.now + self._missing, drift)
            self._missing += drift
        return 0.0

    def can_seek(self, seconds: float) -> bool:
        formats = SEEKABLE | SEEKABLE_PCM if self._decoder.name.startswith("pcm_") else SEEKABLE
        return self._kind in formats and seconds > 2 * WARM_UP_SECONDS

    def seek(self, seconds: float) -> bool:
        """Go to shortly before `seconds`. After False, the track's place is unknown."""
        # A decoder trims its first frames, so the third is the one that ties timestamps to samples.
        _, first = next(islice(self.runs(timed=True), 2, None), (None, None))
        if first is None or first.pts is None:
            return False
        tick, rate = float(self.stream.time_base or 0), first.sample_rate
        place = self.now - first.samples / rate
        target = seconds - WARM_UP_SECONDS - 3 * first.samples / rate
        try:
            self.container.seek(first.pts + int((target - place) / tick), stream=self.stream)
        except av.FFmpegError:
            return False
        self._decoder.flush_buffers()
        self._frames = self._decoded()
        _, frame = next(islice(self._frames, 2, None), (None, None))
        if frame is None or frame.pts is None:
            return False
        passed = (frame.pts - first.pts) * tick
        # Matroska counts in milliseconds, but most codecs' frames are all of one length.
        whole_frames = round(passed * rate / frame.samples) * frame.samples / rate
        if tick > 1 / rate and abs(whole_frames - passed) <= tick:
            passed = whole_frames
        self.now, self._missing = place + passed + frame.samples / frame.sample_rate, 0.0
        self._start = frame.pts * tick + frame.samples / frame.sample_rate
        return self.now <= seconds

    def _decoded(self) -> Iterator[tuple[float | None, av.AudioFrame]]:
        """Each frame, after its timestamp if the file holds one for it."""
        tick = float(self.stream.time_base or 0)
        for packet in self._packets():
            try:
                frames = self._decoder.decode(packet)
            except av.FFmpegError:
                self._skip(packet, tick)
                continue
            if packet and packet.is_corrupt and self._broadcast:  # part of it never arrived
                self.losses.damage(self.now + self._missing, (packet.duration or 0) * tick)
            # Of the frames that a broadcast packs together, only the first has its own.
            stamped = self._stamped and not (self._broadcast and packet and packet.pos is None)
            for frame in frames:
                yield frame.pts * tick if stamped and frame.pts is not None else None, frame

    def _skip(self, packet: "av.Packet[Any] | None", tick: float) -> None:
        seconds = (packet.duration or 0) * tick if packet else 0.0
        content = bytes(packet or b"")
        if self._kind != "mp3":
            self.losses.damage(self.now + self._missing, seconds)
        elif b"ID3" not in content and b"TAG" not in content:  # tags lie between its frames
            self.losses.dropout(self.now + self._missing, seconds)
        self._missing, self._skipped = self._missing + seconds, True

    def _packets(self) -> Iterator["av.Packet[Any] | None"]:
        """The track's packets, and then None, which empties the decoder."""
        ticks = [float(stream.time_base or 0) for stream in self.container.streams]
        start, shown = (self.container.start_time or 0) / av.time_base, 0.0
        for _ in range(MOST_READ_ERRORS):
            try:
                for packet in self.container.demux():
                    index = packet.stream_index
                    if packet.pts is not None:
                        end = (packet.pts + (packet.duration or 0)) * ticks[index] - start
                        self.reached = max(self.reached, end)
                        if index != self.stream.index:
                            self._watched += (end - shown) * (abs(end - shown) < JUMP_SECONDS)
                            shown = end
                    if index == self.stream.index and packet.size:
                        self.last_packet = packet
                        yield packet
                break
            except av.FFmpegError:
                self.losses.damage(self.now + self._missing, 0.0)
        else:
            self.losses.cut = True
        yield None


def _decoder(stream: av.AudioStream, big_endian: bool) -> av.AudioCodecContext:
    """FFmpeg's choice, but for those that give wrong samples with no error."""
    chosen = stream.codec_context
    if chosen.name == "opus" and "libopus" in av.codecs_available:
        # Its own Opus decoder puts bursts 65 dB over full scale into some good files.
        name, options = "libopus", {"request_sample_fmt": "flt"}
    elif big_endian and chosen.name.startswith("pcm_") and chosen.name.endswith("le"):
        name, options = chosen.name.removesuffix("le") + "be", {}
    else:
        if chosen.name == "flac":  # a damaged frame may decode, to noise
            chosen.options["err_detect"] = "crccheck+explode"
        return chosen
    other = av.CodecContext.create(name, "r")
    assert isinstance(other, av.AudioCodecContext)
    other.extradata, other.layout = chosen.extradata, chosen.layout
    other.options.update(options)
    other.sample_rate = chosen.sample_rate
    return other
