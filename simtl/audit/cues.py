"""What can be told of a recording without knowing what it is a recording of.

Each file is decoded once, for its cues and its digest, and both are remembered between runs.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import av
import numpy as np

from simtl.audio import Samples
from simtl.audio.clips import open_source, read_clip
from simtl.audio.decode import open_audio
from simtl.audio.fingerprints import power_spectra
from simtl.audio.samples import LOWEST_RATE, resample
from simtl.audio.track import audio_track
from simtl.data import identity
from simtl.errors import SimtlError
from simtl.files.digests import cached_per_clip
from simtl.manifest import Clip

KIND = f"audit-2-{identity.KIND}"  # raise it whenever a cue would come out otherwise
HIGHEST_RATE = 48_000  # faster files are measured at this rate
STEP_SECONDS = 0.01
SILENCE_DB = 40  # under the loudest step
SPECTRUM_SECONDS = 0.032
LOUD_DB = 25  # only frames this close to the loudest show what the channel can carry
EMPTY_DB = -96  # white noise at this level: 5 dB over the rounding noise of 16-bit samples
RANGE_DB = 85  # whatever lies this far under the spectrum's peak is empty too
BINS_A_BAND = 4

Value = float | str | None  # None where the file does not say


@dataclass(frozen=True)
class CueKind:
    title: str
    form: str  # how a value is written
    cause: str  # what, in the making of a dataset, sets it apart
    alternative: str  # why a class may differ in this cue with no fault in the data

    def show(self, value: Value) -> str:
        return "unknown" if value is None else self.form.format(value)


SOURCE = "another source or recorder", "The sources may differ in the same way in real use."
CHANNEL = (
    "a lossy codec such as MP3, or a low-pass filter",
    "Some sounds have no high frequencies, or only a few partials, on any channel.",
)
SILENCE = "padding or trimming", "Short sounds leave silence in a clip of any origin."
LENGTH = "another way of cutting clips", "Some sounds simply last longer than others."
LEVEL = "another gain or normalisation", "Some sounds are louder, or steadier, than others."
CUES = {
    "duration": CueKind("duration", "{:.2f} s", *LENGTH),
    "rate": CueKind("sample rate", "{:,.0f} Hz", *SOURCE),
    "channels": CueKind("channels", "{:.0f}", *SOURCE),
    "codec": CueKind("codec", "{}", *SOURCE),
    "bandwidth": CueKind("bandwidth", "{:,.0f} Hz", *CHANNEL),
    "spectral_holes": CueKind("spectral holes", "{:.1%}", *CHANNEL),
    "loudness": CueKind("loudness", "{:.1f} dB", *LEVEL),
    "leading_silence": CueKind("leading silence", "{:.2f} s", *SILENCE),
    "trailing_silence": CueKind("trailing silence", "{:.2f} s", *SILENCE),
}
STATED = ("rate", "channels", "codec")  # by the file's header; the others are measured


@dataclass(frozen=True)
class Recording:
    clip: Clip
    cues: dict[str, Value]  # every key of CUES
    digest: str  # of its samples; empty if it is silent


def survey(clips: Sequence[Clip]) -> tuple[list[Recording], list[SimtlError]]:
    """The clips that can be read, and what is wrong with each of the others."""
    recordings, errors = [], []
    for clip, entry in zip(clips, cached_per_clip(KIND, clips, _entry), strict=True):
        if isinstance(entry, SimtlError):
            errors.append(entry)
        else:
            digest, *values = json.loads(entry)
            recordings.append(Recording(clip, dict(zip(CUES, values, strict=True)), digest))
    return recordings, errors


def _entry(clip: Clip) -> str:
    stated = _header(clip)
    rate = max(LOWEST_RATE, min(int(stated.get("rate") or HIGHEST_RATE), HIGHEST_RATE))
    wave = read_clip(clip, rate)
    digest = identity.digest_samples(resample([wave], rate, identity.RATE))
    return json.dumps([digest, *map((stated | measure(wave, rate)).get, CUES)])


def _header(clip: Clip) -> dict[str, Value]:
    with suppress(av.FFmpegError, OSError, ValueError), open_audio(open_source(clip)) as container:
        if track := audio_track(container):
            coded = track.codec_context
            rate, channels = coded.sample_rate or None, coded.layout.nb_channels or None
            return {"rate": rate, "channels": channels, "codec": coded.codec.canonical_name}
    return {}  # `read_clip` says what is wrong


def measure(wave: Samples, rate: int) -> dict[str, Value]:
    """Of digital silence, only the duration is known."""
    cues: dict[str, Value] = {"duration": round(len(wave) / rate, 3)}
    if power := float(np.einsum("i,i", wave, wave, dtype=np.float64)) / len(wave):
        start, end = sounding(wave, rate)
        cues["loudness"] = round(10 * np.log10(power), 3)
        cues["leading_silence"] = round(start / rate, 2)
        cues["trailing_silence"] = round((len(wave) - end) / rate, 2)
        cues |= _channel(wave, rate)
    return cues


def sounding(wave: Samples, rate: int) -> tuple[int, int]:
    """The samples between the leading and the trailing silence."""
    step = max(1, round(STEP_SECONDS * rate))
    steps = wave[: len(wave) // step * step].reshape(-1, step)
    energy = steps.var(axis=1)  # a constant offset is silent too
    loud = np.flatnonzero(energy >= energy.max() * 10 ** (-SILENCE_DB / 10))
    start, end = int(loud[0]) * step, int(loud[-1] + 1) * step
    return start, len(wave) if end == steps.size else end


def _channel(wave: Samples, rate: int) -> dict[str, Value]:
    """Lossy codecs cut off the top of the spectrum, and empty bands below it now and then."""
    size = 2 * BINS_A_BAND * max(1, round(SPECTRUM_SECONDS * rate / (2 * BINS_A_BAND)))
    bands = [
        sum(block[:, 1 + k :: BINS_A_BAND] for k in range(BINS_A_BAND))
        for block in power_spectra(wave, size, size)
    ]
    power = np.concatenate(bands) / (BINS_A_BAND * size * 3 / 8)  # 3/8: the Hann window's power
    totals = power.sum(axis=1)
    levels = 10 * np.log10(power[totals >= totals.max() * 10 ** (-LOUD_DB / 10)] + 1e-15)
    usual = levels.mean(axis=0)
    empty = max(EMPTY_DB, usual.max() - RANGE_DB)
    if usual.max() <= empty + 10:
        return {}
    top = np.flatnonzero(usual > empty + 5)[-1] + 1
    carried = levels[:, levels.max(axis=0) > empty + 25]
    holes = round(float(np.mean(carried < empty + 5)), 4) if carried.size else None
    return {"bandwidth": float(top * BINS_A_BAND * rate / size), "spectral_holes": holes}
