"""From samples of any type, rate and channel count to mono float32 at one rate."""

from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simtl.audio.channels import BLOCK, mix_down
from simtl.errors import SimtlError

Samples = NDArray[np.float32]

SHORTEST_SECONDS = 0.05
LONGEST_SECONDS = 4 * 3600  # held in memory at once: 1.8 GB at 32 kHz
LOUDEST = 1000.0  # 60 dB over full scale. Beyond it lie integers that were never scaled.
FAINTEST_POWER = 1e-7  # -70 dB. Below it lies dither, which is shaped to be mostly ultrasound.
MOST_CHANNELS = 64
LOWEST_RATE, HIGHEST_RATE = 100, 10_000_000


def prepare_samples(
    array: ArrayLike,
    rate: float,
    target_rate: int,
    name: str = "the audio array",
    notes: list[str] | None = None,
) -> Samples:
    """(samples,), (channels, samples) or (samples, channels) -> mono float32 at `target_rate`."""
    try:
        samples = np.atleast_2d(np.asarray(array))
    except (TypeError, ValueError, RuntimeError) as error:
        raise SimtlError(f"{name} is not an array of numbers: {error}") from error
    if samples.ndim > 2 or min(samples.shape) > MOST_CHANNELS:
        raise SimtlError(
            f"{name} has shape {samples.shape}: give (samples,), (channels, samples) or "
            f"(samples, channels), with at most {MOST_CHANNELS} channels"
        )
    if samples.shape[0] > samples.shape[1] > 0:
        samples = samples.T
    check_rate(rate, name)
    check_not_shorter(samples.shape[1] / rate, name)
    check_not_longer(samples.shape[1] / rate, LONGEST_SECONDS, name)
    blocks = (samples[:, start : start + BLOCK] for start in range(0, samples.shape[1], BLOCK))
    return np.concatenate(list(to_mono(blocks, rate, target_rate, name, notes)))


def to_mono(
    blocks: Iterable[NDArray[Any]],
    rate: float,
    target_rate: int,
    name: object,
    notes: list[str] | None = None,
) -> Iterator[Samples]:
    """Blocks of (channels, BLOCK) of any type -> chunks of mono float32 at `target_rate`."""
    mono = mix_down(_to_float(block, name) for block in blocks)
    if notes is None or rate <= target_rate:
        yield from resample(mono, rate, target_rate)
        return
    recorded, kept = _Meter(), _Meter()
    yield from map(kept, resample(map(recorded, mono), rate, target_rate))
    note = f"nearly all of the sound lies above the {target_rate / 2000:g} kHz that the model hears"
    if recorded.power > max(FAINTEST_POWER, 10 * kept.power) and note not in notes:
        notes.append(note)


class _Meter:
    """The mean power of the chunks that pass through it, without their offset from zero."""

    energy, samples = 0.0, 0

    def __call__(self, chunk: Samples) -> Samples:
        if len(chunk):
            self.energy += float(chunk.var()) * len(chunk)
            self.samples += len(chunk)
        return chunk

    @property
    def power(self) -> float:
        return self.energy / max(self.samples, 1)


def check_rate(rate: object, name: object) -> None:
    if not (isinstance(rate, Real) and LOWEST_RATE <= float(rate) <= HIGHEST_RATE):
        raise SimtlError(f"{name} has the sample rate {rate!r}: give it in hertz, such as 44100")


def check_not_shorter(seconds: float, name: object) -> None:
    if seconds < SHORTEST_SECONDS - 1e-3:  # a length in whole samples may round down
        raise SimtlError(
            f"{name} holds {seconds:.3f} s of audio: give {SHORTEST_SECONDS} s or more"
        )


def check_not_longer(seconds: float, longest: float, name: object) -> None:
    if seconds > longest:
        limit = f"{longest / 3600:g} hours" if longest > 3600 else f"{longest / 60:g} min"
        raise SimtlError(f"{name} is longer than {limit}: cut it in parts")


def _to_float(channels: NDArray[Any], name: object) -> Samples:
    """A contiguous copy, with full scale at 1."""
    kind, bits = channels.dtype.kind, 8 * channels.dtype.itemsize
    if kind != "f" and not (kind in "iu" and bits <= 32):
        raise SimtlError(
            f"{name} holds {channels.dtype} values, whose full scale is unknown: "
            "give floats from -1 to 1, or 8, 16 or 32-bit integers"
        )
    if kind == "f":
        peak = float(np.maximum(channels.max(initial=0), -channels.min(initial=0)))
        if not np.isfinite(peak):
            raise SimtlError(f"{name} has NaN or infinite samples: repair or leave out this audio")
        if peak > LOUDEST:
            raise SimtlError(f"{name} has samples as large as {peak:.3g}: scale them to -1..1")
    scaled = channels.astype(np.float32, order="C")
    if kind != "f":
        scaled /= 2 ** (bits - 1)
    return scaled - np.float32(1) if kind == "u" else scaled


def resample(chunks: Iterable[Samples], rate: float, target_rate: int) -> Iterator[Samples]:
    """The result does not depend on where the chunks were cut."""
    if rate == target_rate:
        yield from chunks
        return
    import soxr

    stream = soxr.ResampleStream(float(rate), target_rate, 1)
    yield from map(stream.resample_chunk, chunks)
    yield stream.resample_chunk(np.empty(0, np.float32), last=True)
