"""The decoded frames of an open file's first audio track."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from simtl.audio.samples import LONGEST_SECONDS

CHUNK = 1 << 16  # samples
SHORTEST_GAP_SECONDS = 0.1  # below this, timestamps only jitter


@dataclass
class Track:
    container: InputContainer
    timed: bool
    reached: float = 0.0  # by the timestamps, which run ahead of the samples after a dropout

    def __iter__(self) -> Iterator[av.AudioFrame]:
        return self._with_silences() if self.timed else self._frames()

    def _frames(self) -> Iterator[av.AudioFrame]:
        stream = self.container.streams.audio[0]
        start, tick = stream.start_time or 0, float(stream.time_base or 0)
        decoder = _decoder(stream)
        for packet in self.container.demux(stream):
            if packet.pts is not None:
                self.reached = (packet.pts + (packet.duration or 0) - start) * tick
            try:
                yield from decoder.decode(packet)
            except av.InvalidDataError:
                if self.container.format.name != "mp3":  # where tags lie between the frames
                    raise

    def _with_silences(self) -> Iterator[av.AudioFrame]:
        clock = (self.container.start_time or 0) / av.time_base
        tick = float(self.container.streams.audio[0].time_base or 0)
        for frame in self._frames():
            gap = 0.0 if frame.pts is None else frame.pts * tick - clock
            if SHORTEST_GAP_SECONDS < gap < LONGEST_SECONDS:  # a longer one is a broken clock
                yield from _silence(round(gap * frame.sample_rate), frame.sample_rate)
                clock += gap
            clock += frame.samples / max(frame.sample_rate, 1)
            yield frame


def _silence(samples: int, rate: int) -> Iterator[av.AudioFrame]:
    for start in range(0, samples, CHUNK):
        zeros = np.zeros((1, min(CHUNK, samples - start)), np.float32)
        frame = av.AudioFrame.from_ndarray(zeros, "flt", "mono")
        frame.sample_rate = rate
        yield frame


def _decoder(stream: av.AudioStream) -> av.AudioCodecContext:
    """FFmpeg's own Opus decoder puts bursts 65 dB over full scale into some good files."""
    own = stream.codec_context
    if own.name != "opus" or "libopus" not in av.codecs_available:
        return own
    reference = av.CodecContext.create("libopus", "r")
    reference.extradata, reference.layout = own.extradata, own.layout
    reference.options = {"request_sample_fmt": "flt"}
    return reference


def frame_format(frame: av.AudioFrame) -> tuple[int, int, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


def join_frames(frames: Iterator[av.AudioFrame]) -> Iterator[NDArray[Any]]:
    """A codec's many small frames as few arrays of (channels, samples)."""
    # The resampler only interleaves and converts to float: the rate and channels stay.
    interleaver, queue = av.AudioResampler("flt"), av.AudioFifo()
    for frame in chain(frames, [None]):
        for interleaved in interleaver.resample(frame):
            interleaved.pts = None  # the queue would refuse a gap in the timestamps
            queue.write(interleaved)
        if (frame is None or queue.samples >= CHUNK) and (joined := queue.read()):
            yield joined.to_ndarray().reshape(joined.samples, -1).T
