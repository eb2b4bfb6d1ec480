"""`simtl.load(folder).caption(audio)`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Number
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np
from torch import Tensor

from simtl.audio import Samples, prepare_samples
from simtl.captioning.speaker import Speaker
from simtl.checkpoint import Checkpoint, DecodingConfig, load_checkpoint
from simtl.encoders import AudioEncoder, encode_audio, load_audio_encoder
from simtl.errors import SimtlError, some_of
from simtl.hardware import choose_hardware

Audio: TypeAlias = str | os.PathLike[str] | np.ndarray[Any, Any] | Tensor


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # mean log-probability of its tokens, under the default length penalty

    def __str__(self) -> str:
        return self.text


class CaptionError(SimtlError):
    """Some clips of a list were bad. `results` has every clip's caption or error, in order."""

    def __init__(self, results: Sequence[Caption | SimtlError]) -> None:
        self.results = results
        errors = [result for result in results if isinstance(result, SimtlError)]
        super().__init__(f"{len(errors)} of {len(results)} clips failed: {some_of(errors, 3)}")


class Captioner:
    def __init__(
        self, checkpoint: Checkpoint, encoder: AudioEncoder, decoding: DecodingConfig | None = None
    ) -> None:
        self.checkpoint, self.config, self.encoder = checkpoint, checkpoint.config, encoder
        self.speaker = Speaker(checkpoint, encoder.hardware, decoding)

    @overload
    def caption(self, audio: Audio, sample_rate: float | None = None) -> Caption: ...  # type: ignore[overload-overlap]
    @overload
    def caption(
        self, audio: Iterable[Audio], sample_rate: float | None = None
    ) -> list[Caption]: ...
    def caption(self, audio: Any, sample_rate: float | None = None) -> Caption | list[Caption]:
        """Caption a path or an array, or each of a list of them. Arrays need `sample_rate`."""
        single = not isinstance(audio, Iterable) or isinstance(audio, str | np.ndarray | Tensor)
        results = list(self.caption_each([audio] if single else audio, sample_rate))
        captions = [result for result in results if isinstance(result, Caption)]
        if len(captions) < len(results):
            raise SimtlError(results[0]) if single else CaptionError(results)
        return captions[0] if single else captions

    def caption_each(
        self, audio: Iterable[Audio], sample_rate: float | None = None
    ) -> Iterator[Caption | SimtlError]:
        """Each clip's caption, or what is wrong with the clip, as soon as its batch is done."""
        waiting = iter(audio)
        while batch := list(islice(waiting, self.speaker.batch_size)):
            sources = [self._source(item, sample_rate) for item in batch]
            encoded = encode_audio(
                self.encoder, [s for s in sources if not isinstance(s, SimtlError)]
            )
            heard = [s if isinstance(s, SimtlError) else next(encoded) for s in sources]
            said = iter(self.speaker.describe([h for h in heard if not isinstance(h, SimtlError)]))
            for clip in heard:
                yield clip if isinstance(clip, SimtlError) else Caption(*next(said)[0])

    def _source(self, audio: Audio, sample_rate: float | None) -> Path | Samples | SimtlError:
        if isinstance(audio, str | os.PathLike):
            return Path(audio).expanduser()
        if audio is None or isinstance(audio, Number):
            raise SimtlError(f"{audio!r} is not audio: give a path, or samples as an array")
        if sample_rate is None:
            raise SimtlError("an array does not say its sample rate: add sample_rate=")
        if isinstance(audio, Tensor):
            audio = (audio.float() if audio.is_floating_point() else audio).numpy(force=True)
        try:
            return prepare_samples(audio, sample_rate, self.encoder.sample_rate)
        except SimtlError as error:
            return error


def load(
    folder: str | os.PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    beams: int | None = None,
    encoder_weights: str | os.PathLike[str] | None = None,
) -> Captioner:
    """Open a trained model. `encoder_weights` says where its encoder's weights now lie."""
    hardware = choose_hardware(device, precision)
    checkpoint = load_checkpoint(Path(folder).expanduser())
    [record], decoding = checkpoint.config.audio_encoders, checkpoint.config.decoding
    weights = record.weights if encoder_weights is None else os.fspath(encoder_weights)
    try:
        encoder = load_audio_encoder(record.name, hardware, weights)
    except SimtlError as error:
        hint = " (if its weights have moved, give --encoder-weights)" if record.weights else ""
        raise SimtlError(f"{folder} needs its encoder{hint}: {error}") from error
    if encoder.fingerprint != record.fingerprint:
        raise SimtlError(
            f"{folder} was trained on other '{record.name}' weights than "
            f"{weights or 'the published ones'}: give the right ones with --encoder-weights"
        )
    if beams is not None:
        decoding = replace(decoding, beams=beams)
    return Captioner(checkpoint, encoder, decoding)
