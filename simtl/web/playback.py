"""Copies of a recording's sound and picture that any browser plays, on the captions' clock."""

import wave
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from simtl.audio.clips import stream_clip
from simtl.audio.decode import open_audio
from simtl.audio.track import choose_track, track_names
from simtl.clip import Clip
from simtl.errors import SimtlError

# Browsers seek MP3 and raw AAC by estimate, and may play a video without sound they do not know.
EXACT_FORMATS = {"flac", "matroska", "mov", "ogg", "wav"}
KNOWN_CODECS = {"aac", "flac", "opus", "vorbis", "pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f32le"}
SOUND_RATE = 32_000
LONGEST_SIDE, FRAME_RATE = 640, 30


class Media(NamedTuple):
    seconds: float  # by the header, or 0
    video: bool
    exact: bool  # a browser that plays the file plays the captioned track, on the same clock
    tracks: list[str]  # the names of its sound tracks
    track: int  # the one that is read, from 1


def inspect_media(clip: Clip) -> Media:
    """For a file whose audio is known to open."""
    with open_audio(clip.path) as container:
        exact = (
            container.format.name.split(",")[0] in EXACT_FORMATS
            and len(container.streams.audio) == 1
            and container.streams.audio[0].codec_context.codec.canonical_name in KNOWN_CODECS
            and abs(container.start_time or 0) < av.time_base / 10
        )
        seconds = (container.duration or 0) / av.time_base
        stream = choose_track(container, clip.track, clip.key, None)
        number = container.streams.audio.index(stream) + 1
        video = _video_stream(container) is not None
        return Media(seconds, video, exact, track_names(container), number)


def copy_sound(clip: Clip, copy: Path, longest: float) -> Iterator[float]:
    """Write the track that the model gets as WAV, and yield the seconds done."""
    with wave.open(str(copy), "wb") as file:
        file.setparams((1, 2, SOUND_RATE, 0, "NONE", ""))
        for chunk in stream_clip(clip, SOUND_RATE, longest, timed=True, notes=[]):
            file.writeframes((chunk.clip(-1, 1) * 32767).astype(np.int16).tobytes())
            yield file.getnframes() / SOUND_RATE


def copy_picture(clip: Clip, copy: Path, longest: float) -> Iterator[float]:
    """Write a small, silent WebM, and yield the seconds done."""
    options = {"deadline": "realtime", "cpu-used": "8", "g": "60", "b": "1M"}
    try:
        with open_audio(clip.path) as source, av.open(str(copy), "w", "webm") as target:
            stream = target.add_stream("libvpx", FRAME_RATE, options)
            assert isinstance(stream, av.VideoStream)
            encoder = stream.codec_context
            encoder.thread_count = 1  # its threads wait by spinning, which crawls on a busy machine
            for number, (tick, pixels) in enumerate(_small_frames(source, longest)):
                if not number:
                    encoder.height, encoder.width = pixels.shape[:2]
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame.pts = tick
                target.mux(stream.encode(frame))
                if not number % FRAME_RATE:
                    yield tick / FRAME_RATE
            target.mux(stream.encode(None))
    except av.FFmpegError as error:
        raise SimtlError(
            f"the picture of {clip.path} cannot be shown ({error.strerror})"
        ) from error


def _small_frames(source: InputContainer, longest: float) -> Iterator[tuple[int, np.ndarray]]:
    """Upright pictures, with their times in ticks of FRAME_RATE."""
    if (stream := _video_stream(source)) is None:
        raise SimtlError("this recording has no picture")
    stream.codec_context.thread_type = "AUTO"
    start, last = (source.start_time or 0) / av.time_base, -1
    for frame in source.decode(stream):
        tick = last + 1 if frame.time is None else round((frame.time - start) * FRAME_RATE)
        if tick > longest * FRAME_RATE:
            return
        if tick > last:
            sides = float(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
            scale, last = min(1, LONGEST_SIDE / max(sides)), tick
            width, height = (max(2, round(side * scale)) for side in sides)
            pixels = frame.to_ndarray(width=width, height=height, format="rgb24")
            yield tick, np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


def _video_stream(container: InputContainer) -> av.VideoStream | None:
    cover = av.stream.Disposition.attached_pic
    moving = (stream for stream in container.streams.video if not stream.disposition & cover)
    return next((stream for stream in moving if stream.codec_context), None)
