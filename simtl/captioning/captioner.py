"""`simtl.load(folder).caption(audio)`, and what else a trained model can do."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain, starmap
from numbers import Number
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, TypeVar, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from simtl.audio.clips import find_clips, on_track
from simtl.captioning.cache import ResultCache
from simtl.captioning.generator import Generator
from simtl.captioning.inference import Compute, Timed, infer_clips, infer_moments
from simtl.captioning.results import SILENCE, Caption, CaptionError, Cue, Match, Noted
from simtl.captioning.search import Embedded, index, rank
from simtl.captioning.timeline import Windowing, merge
from simtl.checkpoint import Checkpoint, open_checkpoint
from simtl.checkpoint.encoders import open_encoder
from simtl.checkpoint.weights import digest
from simtl.clip import Array, Clip
from simtl.decoding import DecodingConfig
from simtl.encoders import (
    AudioEncoder,
    Frames,
    TextEncoder,
    encode_audio,
    load_text_encoder,
    reopen_encoder,
)
from simtl.encoders.pipeline import Workers
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.hardware import choose_hardware
from simtl.metrics import normalise
from simtl.model import SimTLNet

PathLike: TypeAlias = str | os.PathLike[str]
Audio: TypeAlias = PathLike | Clip | bytes | np.ndarray[Any, Any] | Tensor
Result = TypeVar("Result")


def _raise(error: SimtlError) -> NoReturn:
    raise error


def load(
    model: PathLike | Sequence[PathLike] = "builtin",
    *,
    device: str = "auto",
    precision: str = "auto",
    accelerate: bool = True,
    decoding: Mapping[str, Any] | None = None,
    beams: int | None = None,
    encoder: AudioEncoder | None = None,
    encoder_weights: PathLike | Sequence[PathLike | None] | None = None,
    text_encoder: PathLike | None = None,
) -> "Captioner":
    """Open the built-in model, a folder, or a hub id such as "owner/name". A list is an ensemble.

    `decoding` changes the model's own settings, as in {"samples": 16}.
    `encoder_weights` and `text_encoder` say where its frozen encoders now lie.
    `encoder` is an instance of the one that it was trained with, if that is not installed.
    """
    names = [model] if isinstance(model, str | os.PathLike) else list(model)
    if not names:
        raise SimtlError("the list of models is empty: give at least one")
    changes = dict(decoding or {})
    if beams is not None and str(changes.setdefault("beams", beams)) != str(beams):
        raise SimtlError(f"beams is given as {beams} and as {changes['beams']}: give it once")
    if encoder is not None and encoder_weights is not None:
        raise SimtlError("an encoder's instance has its weights already: leave out encoder_weights")
    if device == precision == "auto" and encoder is not None and hasattr(encoder, "hardware"):
        hardware = encoder.hardware  # as `train` left it
    else:
        hardware = choose_hardware(device, precision)
    checkpoints = [open_checkpoint(name) for name in names]
    folder, settings = names[0], checkpoints[0].config.decoding
    if changes:
        settings = settings.updated(changes, "decoding.")
    records, learned = checkpoints[0].config.audio_encoders, checkpoints[0].encoder_weights
    for name, other in zip(names[1:], checkpoints[1:], strict=True):
        if _encoder_identity(other) != _encoder_identity(checkpoints[0]):
            ours, theirs = records[0].name, other.config.audio_encoders[0].name
            uses = f"'{theirs}'" if theirs != ours else "other weights of it"
            raise SimtlError(
                f"{folder} uses the encoder '{ours}', and {name} uses {uses}: "
                "give an ensemble models that were trained on the same audio encoder"
            )
    moved: str | list[str | None] | None = None
    if isinstance(encoder_weights, str | os.PathLike):
        moved = os.fspath(encoder_weights)
    elif encoder_weights:
        moved = [None if path is None else os.fspath(path) for path in encoder_weights]
    encoder = open_encoder(records, learned, hardware, accelerate, moved, encoder, folder)
    text_weights = None if text_encoder is None else os.fspath(text_encoder)
    return Captioner(checkpoints, encoder, settings, text_weights, accelerate)


def _encoder_identity(checkpoint: Checkpoint) -> list[str]:
    published = [record.fingerprint for record in checkpoint.config.audio_encoders]
    return [*published, digest(checkpoint.encoder_weights)]


class Captioner:
    """Several checkpoints on one audio encoder are an ensemble. The first gives the embeddings."""

    def __init__(
        self,
        checkpoints: Checkpoint | Sequence[Checkpoint],
        encoder: AudioEncoder,
        decoding: DecodingConfig | None = None,
        text_weights: str | None = None,
        accelerate: bool = True,
    ) -> None:
        self.checkpoints = [checkpoints] if isinstance(checkpoints, Checkpoint) else [*checkpoints]
        self.checkpoint, self.config = self.checkpoints[0], self.checkpoints[0].config
        self.encoder, self.text_weights, self.accelerate = encoder, text_weights, accelerate
        reranks = (decoding or self.config.decoding).rerank
        if reranks and self.config.text_encoder is None:
            raise SimtlError(
                "decoding.rerank needs a text branch, and this model has none: "
                "leave it out, or train one with model.text_branch=true"
            )
        text = self.text_encoder if reranks else None
        self.generator = Generator(self.checkpoints, encoder.hardware, decoding, accelerate, text)
        self._handed_out = False  # once the model has been, its file's checksum may be out of date

    @property
    def model(self) -> SimTLNet:
        """The network, in eval mode. Loaded with `accelerate=False`, it is all plain modules."""
        self._handed_out = True
        return self.generator.model

    @overload
    def caption(  # type: ignore[overload-overlap]
        self, audio: Audio, sample_rate: float | None = None, *, track: int | None = None
    ) -> Caption: ...
    @overload
    def caption(
        self, audio: Iterable[Audio], sample_rate: float | None = None, *, track: int | None = None
    ) -> list[Caption]: ...
    def caption(
        self, audio: Any, sample_rate: float | None = None, *, track: int | None = None
    ) -> Caption | list[Caption]:
        """Caption a path, a clip, a file's bytes or an array, or each of a list of them."""
        single = _is_single(audio)
        results = list(self.caption_each([audio] if single else audio, sample_rate, track=track))
        captions = [result for result in results if isinstance(result, Caption)]
        if len(captions) < len(results):
            raise SimtlError(results[0]) if single else CaptionError(results)
        return captions[0] if single else captions

    def caption_each(
        self, audio: Iterable[Audio], sample_rate: float | None = None, *, track: int | None = None
    ) -> Iterator[Caption | SimtlError]:
        """Each clip's caption, or what is wrong with the clip, as soon as its batch is done."""
        clips, size = on_track(_clips(audio, sample_rate), track), self.generator.batch_size
        for result, notes in infer_clips(self.encoder, clips, self._captions, size, SILENCE):
            yield replace(result, notes=tuple(notes)) if isinstance(result, Caption) else result

    def timeline(
        self, audio: Audio, sample_rate: float | None = None, **options: Any
    ) -> Noted[Cue]:
        """Timed captions for a recording of any length, as they come. Silence gets none.

        `options` may set `track`, `quiet_db`, and `window` and `pause` in seconds.
        """
        return next(self.timeline_each([audio], sample_rate, **options))

    def timeline_each(
        self,
        audio: Iterable[Audio],
        sample_rate: float | None = None,
        *,
        track: int | None = None,
        **windowing: float,
    ) -> Iterator[Noted[Cue]]:
        """Each recording's timeline, to be read before the next. Only a bad one's raises."""
        each = self._cues(on_track(_clips(audio, sample_rate), track), Windowing(**windowing))
        return (Noted(merge(cues), cues.notes) for cues in each)

    def caption_windows(
        self, path: PathLike | Clip, batch_size: int | None = None, **windowing: float
    ) -> Iterator[Cue]:
        """A timeline before equal neighbours are merged. A `batch_size` stops work ahead."""
        return chain.from_iterable(self._cues(_clips([path]), Windowing(**windowing), batch_size))

    def embed_windows(
        self, path: PathLike | Clip, batch_size: int | None = None, **windowing: float
    ) -> Iterator[Timed[NDArray[np.float32]]]:
        """The start, end and unit vector of each moment that `search` ranks. None is cached."""
        cutting = Windowing(**windowing)
        return chain.from_iterable(self._embedded(_clips([path]), cutting, batch_size))

    @overload
    def features(self, audio: Audio, sample_rate: float | None = None) -> Frames: ...  # type: ignore[overload-overlap]
    @overload
    def features(
        self, audio: Iterable[Audio], sample_rate: float | None = None
    ) -> list[Frames]: ...
    def features(self, audio: Any, sample_rate: float | None = None) -> Frames | list[Frames]:
        """The frozen encoder's frames for a clip, or for each of a list.

        They have `values` (frames, width) and `times` (frames,), their middles in seconds.
        """
        single = _is_single(audio)
        clips = list(_clips([audio] if single else audio, sample_rate))
        frames = [_checked(each) for each in encode_audio(self.encoder, clips)]
        return frames[0] if single else frames

    def embed_audio(self, audio: Any, sample_rate: float | None = None) -> Tensor:
        """A whole clip's unit vector (width,), or (clips, width) for a list."""
        single = _is_single(audio)
        clips = _clips([audio] if single else audio, sample_rate)
        vectors = infer_clips(self.encoder, clips, self._embed, self.generator.batch_size)
        rows = [_checked(vector) for vector, _ in vectors]
        return rows[0] if single else torch.stack(rows) if rows else self._embed([])

    def embed_text(self, text: str | Iterable[str]) -> Tensor:
        """The same for sentences. Its product with a clip's vector is their similarity."""
        texts = [text] if isinstance(text, str) else list(text)
        normal = [normalise(each) for each in texts]
        if "" in normal:
            raise SimtlError(f"{texts[normal.index('')]!r} has no words: describe the sound")
        rows = self.generator.embed_texts(normal, self.text_encoder)
        return rows[0] if isinstance(text, str) else rows

    def search(
        self,
        paths: PathLike | Iterable[PathLike | Clip],
        query: str,
        top: int = 10,
        per_file: int = 1,
        on_error: Callable[[SimtlError], None] = _raise,
        *,
        track: int | None = None,
        **windowing: float,
    ) -> list[Match]:
        """The moments in these files and folders that are most like `query`, best first.

        A bad file stops the search, unless there is an `on_error` to take its error.
        """
        if min(top, per_file) < 1:
            raise SimtlError(f"cannot list {min(top, per_file)} matches: ask for 1 or more")
        cutting, wanted = Windowing(**windowing), self.embed_text(query).numpy()
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        clips = list(on_track(find_clips(given, on_error), track))
        cache = self.search_cache(clips, cutting)
        moments = index(
            clips, lambda new: self._embedded(new, cutting), len(wanted), cache, on_error
        )
        return rank(moments, wanted, top, per_file)

    def search_cache(self, clips: Sequence[Clip], windowing: Windowing) -> ResultCache:
        return ResultCache("search", [self.fingerprint, asdict(windowing)], self.encoder, clips)

    def caption_cache(self, clips: Sequence[Clip], windowing: Windowing | None) -> ResultCache:
        settings = [asdict(self.generator.decoding), windowing and asdict(windowing)]
        return ResultCache("captions", [self.fingerprint, settings], self.encoder, clips)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        """Loaded on first use, as captions need it only for `decoding.rerank`."""
        record = self.config.text_encoder
        if record is None:
            raise SimtlError(
                "this model has no text branch, so it cannot search or embed text: "
                "train one with model.text_branch=true"
            )
        source, hardware = self.text_weights or record.name, self.encoder.hardware
        return reopen_encoder(
            lambda: load_text_encoder(source, hardware, self.accelerate),
            record.fingerprint,
            "the model",
            source,
            "--text-encoder",
        )

    @property
    def fingerprint(self) -> str:
        """Of all that is in the model's folder, and of the device and precision."""
        parts = [str(self.encoder.hardware)]
        for checkpoint in self.checkpoints:
            weights = (replace(checkpoint) if self._handed_out else checkpoint).checksum
            parts += [weights, str(checkpoint.config), checkpoint.vocabulary.tokenizer.to_str()]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def _captions(self, clips: Sequence[Frames]) -> list[Caption]:
        return [Caption.best_of(scored) for scored in self.generator.generate(clips)]

    def _embed(self, clips: Sequence[Frames]) -> Tensor:
        return self.generator.embed([clip.values for clip in clips])

    def _cues(
        self, clips: Iterable[Clip], windowing: Windowing, batch_size: int | None = None
    ) -> Iterator[Noted[Cue]]:
        lengths = filter(None, (data["seconds"] for data in self.config.training_data))
        each = self._moments(clips, windowing, self._captions, batch_size, min(lengths, default=0))
        return (Noted(starmap(Cue, moments), moments.notes) for moments in each)

    def _embedded(
        self, clips: Iterable[Clip], windowing: Windowing, batch_size: int | None = None
    ) -> Iterator[Embedded]:
        return self._moments(clips, windowing, lambda c: self._embed(c).numpy(), batch_size)

    def _moments(
        self,
        clips: Iterable[Clip],
        windowing: Windowing,
        compute: Compute[Result],
        batch_size: int | None,
        shortest: float = 0,
    ) -> Iterator[Noted[Timed[Result]]]:
        """Given a `batch_size`, each batch is computed when it is asked for, and none ahead."""
        workers = Workers(most=1) if batch_size else Workers()
        size = min(batch_size or self.generator.batch_size, self.generator.batch_size)
        return infer_moments(self.encoder, workers, clips, windowing, compute, size, shortest)


def _clips(audio: Iterable[Audio], sample_rate: float | None = None) -> Iterator[Clip]:
    for item in audio:
        if isinstance(item, Clip):
            yield item
        elif isinstance(item, str | os.PathLike):
            yield Clip(expand(item))
        elif isinstance(item, bytes):
            yield Clip(Path("the audio given as bytes"), held=item)
        elif item is None or isinstance(item, Number):
            raise SimtlError(f"{item!r} is not audio: give a path, or samples as an array")
        elif sample_rate is None:
            raise SimtlError("an array does not say its sample rate: add sample_rate=")
        else:
            if isinstance(item, Tensor):
                item = (item.float() if item.is_floating_point() else item).numpy(force=True)
            yield Clip(Path("the audio array"), held=Array(item, sample_rate))


def _checked(result: Result | SimtlError) -> Result:
    return _raise(result) if isinstance(result, SimtlError) else result


def _is_single(audio: object) -> bool:
    return not isinstance(audio, Iterable) or isinstance(audio, str | bytes | np.ndarray | Tensor)
