"""`simtl.load(folder).caption(audio)`, and what else a trained model can do."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from numbers import Number
from typing import Any, NoReturn, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor

from simtl.audio import prepare_samples
from simtl.captioning.generator import Generator
from simtl.captioning.recordings import find_recordings
from simtl.captioning.results import Caption, CaptionError, Cue, Match
from simtl.captioning.search import embed_moments, rank
from simtl.captioning.timeline import Source, analyse, merge
from simtl.captioning.windows import Windowing
from simtl.checkpoint import Checkpoint, DecodingConfig, normalise
from simtl.encoders import AudioEncoder, Frames, TextEncoder, encode_audio, load_text_encoder
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.model import SimTLNet

PathLike: TypeAlias = str | os.PathLike[str]
Audio: TypeAlias = PathLike | np.ndarray[Any, Any] | Tensor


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
        self.encoder, self.text_weights = encoder, text_weights
        self.generator = Generator(self.checkpoints, encoder.hardware, decoding, accelerate)

    @property
    def model(self) -> SimTLNet:
        """The network, in eval mode. Loaded with `accelerate=False`, it is all plain modules."""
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
        for heard in self._hear(audio, sample_rate):
            said = iter(
                self.generator.generate([h for h in heard if not isinstance(h, SimtlError)])
            )
            for clip in heard:
                yield clip if isinstance(clip, SimtlError) else Caption.best_of(next(said))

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
        sources, generator = (self._source(item, sample_rate) for item in audio), self.generator
        usual = min(
            filter(None, (data["seconds"] for data in self.config.training_data)), default=0
        )
        cutting, size = Windowing(**windowing), generator.batch_size
        for windows in analyse(self.encoder, sources, cutting, generator.generate, size, usual):
            yield merge(Cue(start, end, Caption.best_of(said)) for start, end, said in windows)

    def embed_audio(self, audio: Any, sample_rate: float | None = None) -> Tensor:
        """A whole clip's unit vector (width,), or (clips, width) for a list."""
        single, rows = _is_single(audio), [self.generator.embed([])]
        for heard in self._hear([audio] if single else audio, sample_rate):
            frames = [_raise(clip) if isinstance(clip, SimtlError) else clip for clip in heard]
            rows.append(self.generator.embed([clip.values for clip in frames]))
        return rows[1][0] if single else torch.cat(rows)

    def embed_text(self, text: str | Iterable[str]) -> Tensor:
        """The same for sentences. Its product with a clip's vector is their similarity."""
        texts = [text] if isinstance(text, str) else list(text)
        normal = [normalise(each) for each in texts]
        if "" in normal:
            raise SimtlError(f"{texts[normal.index('')]!r} has no words: describe the sound")
        encoder, size, rows = (
            self.text_encoder,
            self.generator.batch_size,
            [self.generator.embed([])],
        )
        for start in range(0, len(normal), size):
            rows.append(
                self.generator.embed(encoder.encode(normal[start : start + size]), text=True)
            )
        return rows[1][0] if isinstance(text, str) else torch.cat(rows)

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
        files = find_recordings(
            [paths] if isinstance(paths, str | os.PathLike) else paths, on_error
        )
        moments = embed_moments(
            self.generator, self.encoder, self.fingerprint, files, cutting, on_error
        )
        return rank(moments, wanted, top, per_file)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        """Loaded on first use, as captions do not need it."""
        record = self.config.text_encoder
        if record is None:
            raise SimtlError(
                "this model has no text branch, so it cannot search or embed text: "
                "train one with model.text_branch=true"
            )
        source = self.text_weights or record.name
        try:
            encoder = load_text_encoder(source, self.encoder.hardware)
        except SimtlError as error:
            raise SimtlError(
                f"the model needs its text encoder (if it has moved, give --text-encoder): {error}"
            ) from error
        if encoder.fingerprint != record.fingerprint:
            raise SimtlError(
                f"the model was trained with another text encoder than the one at {source}: "
                "give the right one with --text-encoder"
            )
        return encoder

    @cached_property
    def fingerprint(self) -> str:
        """Of all that is in the model's folder, and of the device and precision."""
        digest, hardware = hashlib.sha256(), self.encoder.hardware
        for checkpoint in self.checkpoints:
            words = checkpoint.vocabulary.tokenizer.to_str()
            digest.update(f"{checkpoint.config} {hardware} {words}".encode())
            for tensor in checkpoint.model.state_dict().values():
                digest.update(tensor.flatten().view(torch.uint8).numpy(force=True).data)
        return digest.hexdigest()

    def _hear(
        self, audio: Iterable[Audio], sample_rate: float | None
    ) -> Iterator[list[Frames | SimtlError]]:
        waiting = iter(audio)
        while batch := list(islice(waiting, self.generator.batch_size)):
            sources = [self._source(item, sample_rate) for item in batch]
            encoded = encode_audio(
                self.encoder, [s for s in sources if not isinstance(s, SimtlError)]
            )
            yield [s if isinstance(s, SimtlError) else next(encoded) for s in sources]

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


def _is_single(audio: object) -> bool:
    return not isinstance(audio, Iterable) or isinstance(audio, str | np.ndarray | Tensor)
