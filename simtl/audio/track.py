"""The decoded frames of an open file's audio track."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from simtl.audio.channels import BLOCK
from simtl.audio.samples import LONGEST_SECONDS
from simtl.audio.truncation import STATE_THE_LONGEST_DURATION, format_name

SHORTEST_GAP_SECONDS = 0.1  # below this, timestamps only jitter


def audio_track(container: InputContainer) -> av.AudioStream | None:
    """The one that a player would play: the default track, or else the first."""
    tracks = [stream for stream in container.streams.audio if stream.codec_context]
    return max(tracks, key=lambda track: Disposition.default in track.disposition, default=None)


@dataclass
class Track:
    path: Path
    container: InputContainer
    stream: av.AudioStream
    timed: bool
    reached: float = 0.0  # by the timestamps, which run ahead of the samples after a dropout
    last_packet: "av.Packet[Any] | None" = None

    def __iter__(self) -> Iterator[av.AudioFrame]:
        return self._with_silences() if self.timed else self._frames()

    def _frames(self) -> Iterator[av.AudioFrame]:
        kind, decoder = format_name(self.container), self._decoder()
        # Where the stated duration is the longest track's, any track may be the one to reach it.
        streams = self.container.streams if kind in STATE_THE_LONGEST_DURATION else [self.stream]
        start = (self.container.start_time or 0) / av.time_base
        if len(streams) == 1:
            start = float((self.stream.start_time or 0) * (self.stream.time_base or 0))
        ticks = {stream.index: float(stream.time_base or 0) for stream in streams}
        for packet in self.container.demux(*streams):
            index = packet.stream_index
            if packet.pts is not None:
                end = (packet.pts + (packet.duration or 0)) * ticks[index]
                self.reached = max(self.reached, end - start)
            if index != self.stream.index:
                continue
            if packet.size:
                self.last_packet = packet
            try:
                yield from decoder.decode(packet)
            except av.InvalidDataError:
                if kind != "mp3":  # where tags lie between the frames
                    raise

    def _with_silences(self) -> Iterator[av.AudioFrame]:
        clock = (self.container.start_time or 0) / av.time_base
        tick = float(self.stream.time_base or 0)
        for frame in self._frames():
            gap = 0.0 if frame.pts is None else frame.pts * tick - clock
            if SHORTEST_GAP_SECONDS < gap < LONGEST_SECONDS:  # a longer one is a broken clock
                yield from _silence(round(gap * frame.sample_rate), frame.sample_rate)
                clock += gap
            clock += frame.samples / max(frame.sample_rate, 1)
            yield frame

    def _decoder(self) -> av.AudioCodecContext:
        """FFmpeg's choice, but for two that give wrong samples with no error."""
        own = self.stream.codec_context
        if own.name == "opus" and "libopus" in av.codecs_available:
            # Its own Opus decoder puts bursts 65 dB over full scale into some good files.
            name, options = "libopus", {"request_sample_fmt": "flt"}
        elif own.name.startswith("pcm_") and own.name.endswith("le") and self._is_big_endian():
            name, options = own.name.removesuffix("le") + "be", {}
        else:
            return own
        other = av.CodecContext.create(name, "r")
        assert isinstance(other, av.AudioCodecContext)
        other.extradata, other.layout = own.extradata, own.layout
        other.options.update(options)
        other.sample_rate = own.sample_rate
        return other

    def _is_big_endian(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(4) == b"RIFX"


def _silence(samples: int, rate: int) -> Iterator[av.AudioFrame]:
    for start in range(0, samples, BLOCK):
        zeros = np.zeros((1, min(BLOCK, samples - start)), np.float32)
        frame = av.AudioFrame.from_ndarray(zeros, "flt", "mono")
        frame.sample_rate = rate
        yield frame


def frame_format(frame: av.AudioFrame) -> tuple[int, int, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


def join_frames(frames: Iterator[av.AudioFrame]) -> Iterator[NDArray[Any]]:
    """A codec's many small frames as arrays of (channels, BLOCK), and then the rest."""
    # The resampler only interleaves and converts to float: the rate and channels stay.
    interleaver, queue = av.AudioResampler("flt"), av.AudioFifo()
    for frame in chain(frames, [None]):
        if frame is not None:
            frame.pts = None  # the queue would refuse a gap in the timestamps
            queue.write(frame)
        while joined := queue.read(BLOCK, partial=frame is None):
            for block in interleaver.resample(joined):
                yield block.to_ndarray().reshape(block.samples, -1).T
