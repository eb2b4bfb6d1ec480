"""`simtl.load(folder).caption(audio)`, and what else a trained model can do."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain, starmap
from numbers import Number
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, TypeVar, overload

import numpy as np
import torch
from torch import Tensor

from simtl.audio import prepare_samples
from simtl.captioning.cache import ResultCache
from simtl.captioning.clips import process_clips
from simtl.captioning.generator import Generator
from simtl.captioning.pipeline import Source
from simtl.captioning.recordings import name_recordings
from simtl.captioning.results import SILENCE, Caption, CaptionError, Cue, Match
from simtl.captioning.search import Embedded, index, rank
from simtl.captioning.timeline import Timed, merge, process_windows
from simtl.captioning.windows import Windowing
from simtl.captioning.workers import Workers
from simtl.checkpoint import Checkpoint
from simtl.decoding import DecodingConfig
from simtl.encoders import (
    AudioEncoder,
    Frames,
    TextEncoder,
    encode_audio,
    load_text_encoder,
    reopen_encoder,
)
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.metrics import normalise
from simtl.model import SimTLNet

PathLike: TypeAlias = str | os.PathLike[str]
Audio: TypeAlias = PathLike | np.ndarray[Any, Any] | Tensor
Result = TypeVar("Result")


def _raise(error: SimtlError) -> NoReturn:
    raise error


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
        self.generator = Generator(self.checkpoints, encoder.hardware, decoding, accelerate)
        self._handed_out = False  # once the model has been, its file's checksum may be out of date

    @property
    def model(self) -> SimTLNet:
        """The network, in eval mode. Loaded with `accelerate=False`, it is all plain modules."""
        self._handed_out = True
        return self.generator.model

    @overload
    def caption(self, audio: Audio, sample_rate: float | None = None) -> Caption: ...  # type: ignore[overload-overlap]
    @overload
    def caption(
        self, audio: Iterable[Audio], sample_rate: float | None = None
    ) -> list[Caption]: ...
    def caption(self, audio: Any, sample_rate: float | None = None) -> Caption | list[Caption]:
        """Caption a path or an array, or each of a list of them. Arrays need `sample_rate`."""
        single = _is_single(audio)
        results = list(self.caption_each([audio] if single else audio, sample_rate))
        captions = [result for result in results if isinstance(result, Caption)]
        if len(captions) < len(results):
            raise SimtlError(results[0]) if single else CaptionError(results)
        return captions[0] if single else captions

    def caption_each(
        self, audio: Iterable[Audio], sample_rate: float | None = None
    ) -> Iterator[Caption | SimtlError]:
        """Each clip's caption, or what is wrong with the clip, as soon as its batch is done."""
        sources, size = self._sources(audio, sample_rate), self.generator.batch_size
        return process_clips(self.encoder, sources, self._captions, size, SILENCE)

    def timeline(
        self, audio: Audio, sample_rate: float | None = None, **windowing: float
    ) -> Iterator[Cue]:
        """Timed captions for a recording of any length, as they come. Silence gets none.

        `windowing` may set `window` and `pause`, in seconds, and `quiet_db`.
        """
        return next(self.timeline_each([audio], sample_rate, **windowing))

    def timeline_each(
        self, audio: Iterable[Audio], sample_rate: float | None = None, **windowing: float
    ) -> Iterator[Iterator[Cue]]:
        """Each recording's timeline, to be read before the next. Only a bad one's raises."""
        sources = self._sources(audio, sample_rate)
        return map(merge, self._cues(sources, Windowing(**windowing)))

    def caption_windows(
        self, path: PathLike, batch_size: int | None = None, **windowing: float
    ) -> Iterator[Cue]:
        """A timeline before equal neighbours are merged. A `batch_size` stops work ahead."""
        return chain.from_iterable(self._cues([expand(path)], Windowing(**windowing), batch_size))

    def embed_windows(
        self, path: PathLike, batch_size: int | None = None, **windowing: float
    ) -> Embedded:
        """The start, end and unit vector of each moment that `search` ranks. None is cached."""
        cutting = Windowing(**windowing)
        return chain.from_iterable(self._embedded([expand(path)], cutting, batch_size))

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
        sources = map(_checked, self._sources([audio] if single else audio, sample_rate))
        frames = [_checked(clip) for clip in encode_audio(self.encoder, list(sources))]
        return frames[0] if single else frames

    def embed_audio(self, audio: Any, sample_rate: float | None = None) -> Tensor:
        """A whole clip's unit vector (width,), or (clips, width) for a list."""
        single = _is_single(audio)
        sources = self._sources([audio] if single else audio, sample_rate)
        vectors = process_clips(self.encoder, sources, self._embed, self.generator.batch_size)
        rows = [_checked(vector) for vector in vectors]
        return rows[0] if single else torch.stack(rows) if rows else self._embed([])

    def embed_text(self, text: str | Iterable[str]) -> Tensor:
        """The same for sentences. Its product with a clip's vector is their similarity."""
        texts = [text] if isinstance(text, str) else list(text)
        normal = [normalise(each) for each in texts]
        if "" in normal:
            raise SimtlError(f"{texts[normal.index('')]!r} has no words: describe the sound")
        encoder, size = self.text_encoder, self.generator.batch_size
        batches = (encoder.encode(normal[at : at + size]) for at in range(0, len(normal), size))
        rows = torch.cat([self._embed([]), *(self.generator.embed(b, text=True) for b in batches)])
        return rows[0] if isinstance(text, str) else rows

    def search(
        self,
        paths: PathLike | Iterable[PathLike],
        query: str,
        top: int = 10,
        per_file: int = 1,
        on_error: Callable[[SimtlError], None] = _raise,
        **windowing: float,
    ) -> list[Match]:
        """The moments in these files and folders that are most like `query`, best first.

        A bad file stops the search, unless there is an `on_error` to take its error.
        """
        if min(top, per_file) < 1:
            raise SimtlError(f"cannot list {min(top, per_file)} matches: ask for 1 or more")
        cutting, wanted = Windowing(**windowing), self.embed_text(query).numpy()
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        files = list(name_recordings(given, on_error))
        cache = self.search_cache(files, cutting)
        moments = index(
            files, lambda new: self._embedded(new, cutting), len(wanted), cache, on_error
        )
        return rank(moments, wanted, top, per_file)

    def search_cache(self, files: Sequence[Path], windowing: Windowing) -> ResultCache:
        return ResultCache("search", [self.fingerprint, asdict(windowing)], self.encoder, files)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        """Loaded on first use, as captions do not need it."""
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
        return [Caption.best_of(found) for found in self.generator.generate(clips)]

    def _embed(self, clips: Sequence[Frames]) -> Tensor:
        return self.generator.embed([clip.values for clip in clips])

    def _cues(
        self, sources: Iterable[Source], windowing: Windowing, batch_size: int | None = None
    ) -> Iterator[Iterator[Cue]]:
        lengths = filter(None, (data["seconds"] for data in self.config.training_data))
        each = self._windows(
            sources, windowing, self._captions, batch_size, min(lengths, default=0)
        )
        return (starmap(Cue, windows) for windows in each)

    def _embedded(
        self, sources: Iterable[Source], windowing: Windowing, batch_size: int | None = None
    ) -> Iterator[Embedded]:
        return self._windows(sources, windowing, lambda c: self._embed(c).numpy(), batch_size)

    def _windows(
        self,
        sources: Iterable[Source],
        windowing: Windowing,
        compute: Callable[[Sequence[Frames]], Iterable[Result]],
        batch_size: int | None,
        shortest: float = 0,
    ) -> Iterator[Iterator[Timed[Result]]]:
        """Given a `batch_size`, each batch is computed when it is asked for, and none ahead."""
        workers = Workers(most=1) if batch_size else Workers()
        size = min(batch_size or self.generator.batch_size, self.generator.batch_size)
        return process_windows(self.encoder, workers, sources, windowing, compute, size, shortest)

    def _sources(self, audio: Iterable[Audio], sample_rate: float | None) -> Iterator[Source]:
        return (self._source(item, sample_rate) for item in audio)

    def _source(self, audio: Audio, sample_rate: float | None) -> Source:
        if isinstance(audio, str | os.PathLike):
            return expand(audio)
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


def _checked(result: Result | SimtlError) -> Result:
    return _raise(result) if isinstance(result, SimtlError) else result


def _is_single(audio: object) -> bool:
    return not isinstance(audio, Iterable) or isinstance(audio, str | np.ndarray | Tensor)
