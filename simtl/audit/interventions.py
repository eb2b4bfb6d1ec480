"""Changes to a clip's audio that are made in the same way whatever its class."""

import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import soxr

from simtl.audio import SHORTEST_SECONDS, Samples, read_audio
from simtl.audit.cues import sounding

CONTAINERS = {"libmp3lame": "mp3", "libopus": "ogg", "aac": "mp4"}
FADE_SECONDS = 0.005
REVERSED = "reversed"


def round_trip(wave: Samples, rate: int, codec: str, kbps: int, codec_rate: int) -> Samples:
    """Encoded and decoded again, at the same length so that only the codec's traces differ."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "coded")
        with av.open(path, "w", format=CONTAINERS[codec]) as container:
            stream = container.add_stream(codec, codec_rate, layout="mono")
            assert isinstance(stream, av.AudioStream)
            stream.codec_context.bit_rate = 1000 * kbps
            # Encoders may keep the last samples to themselves.
            samples = np.pad(soxr.resample(wave, rate, codec_rate), (0, codec_rate // 10))
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = codec_rate, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
        return _at_length(read_audio(path, rate), len(wave))


def low_pass(wave: Samples, rate: int, hertz: int = 4000) -> Samples:
    return _at_length(
        soxr.resample(soxr.resample(wave, rate, 2 * hertz), 2 * hertz, rate), len(wave)
    )


def trim_silence(wave: Samples, rate: int) -> Samples:
    start, end = sounding(wave, rate)
    length = max(end - start, round(2 * SHORTEST_SECONDS * rate))  # a click keeps some silence
    return wave[max(0, min(start, len(wave) - length)) :][:length]


def add_noise(wave: Samples, rate: int, below_db: float = 20) -> Samples:
    random = np.random.default_rng(zlib.crc32(wave.tobytes()))  # the same on every run
    level = float(wave.std()) * 10 ** (-below_db / 20)
    return wave + np.float32(level) * random.standard_normal(len(wave), np.float32)


def reverse_order(wave: Samples, rate: int) -> Samples:
    """Each second still plays forwards: a sound played backwards would be another sound."""
    pieces = np.array_split(wave.copy(), max(2, round(len(wave) / rate)))
    fade = np.linspace(0, 1, round(FADE_SECONDS * rate), dtype=np.float32)
    for piece in pieces:
        piece[: len(fade)] *= fade
        piece[len(piece) - len(fade) :] *= fade[::-1]
    return np.concatenate(pieces[::-1])


def _at_length(wave: Samples, length: int) -> Samples:
    return np.pad(wave[:length], (0, max(0, length - len(wave))))


@dataclass(frozen=True)
class Intervention:
    title: str
    apply: Callable[[Samples, int], Samples]
    depends_on: str  # what a change in score supports
    alternative: str  # and what else would explain it


CODEC_ALTERNATIVE = (
    "A codec also removes real detail, and the model may never have met coded audio."
)
INTERVENTIONS = {
    "mp3": Intervention(
        "MP3 at 16 kbit/s",
        lambda wave, rate: round_trip(wave, rate, "libmp3lame", 16, 16_000),
        "the channel that the audio came through",
        CODEC_ALTERNATIVE,
    ),
    "opus": Intervention(
        "Opus at 12 kbit/s",
        lambda wave, rate: round_trip(wave, rate, "libopus", 12, 16_000),
        "the channel that the audio came through",
        CODEC_ALTERNATIVE,
    ),
    "low_pass": Intervention(
        "Low-pass at 4 kHz",
        low_pass,
        "what lies above 4 kHz",
        "That may be the sound itself, not the channel's bandwidth.",
    ),
    "trimmed_silence": Intervention(
        "Silence trimmed",
        trim_silence,
        "the silence around the sound",
        "Trimming also changes the clip's duration, and cuts quiet tails.",
    ),
    "added_silence": Intervention(
        "1 s of silence before",
        lambda wave, rate: np.pad(wave, (rate, 0)),
        "the silence before the sound",
        "The silence also makes the clip longer, and moves the sound within it.",
    ),
    "gain": Intervention(
        "12 dB quieter",
        lambda wave, rate: wave * np.float32(10 ** (-12 / 20)),
        "the recording's level",
        "Level is a fair cue for some sounds, and quiet parts may sink below the encoder's floor.",
    ),
    "noise": Intervention(
        "White noise 20 dB below",
        add_noise,
        "a quiet background",
        "Noise also hides quiet sounds, and is itself a sound that the model may name.",
    ),
    REVERSED: Intervention(
        "Seconds in reverse order",
        reverse_order,
        "the order of events",
        "The cuts also break up sounds that last longer than a second.",
    ),
}
