"""What a run trains on: its clips, its frozen encoders and their caches."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from simtl.checkpoint import (
    Checkpoint,
    Config,
    EncoderRecord,
    open_checkpoint,
)
from simtl.checkpoint.encoders import open_encoder, records_of, with_learned
from simtl.data.seen import Seen
from simtl.encoders import (
    AudioEncoder,
    FeatureCache,
    TextCache,
    TextEncoder,
    load_audio_encoder,
    load_text_encoder,
    ready_encoder,
)
from simtl.encoders.registry import listed_weights
from simtl.errors import SimtlError, some_of
from simtl.hardware import Hardware
from simtl.model.vocabulary import require_style
from simtl.progress import note
from simtl.training.corpus import Corpus, build_corpus, read_sources, styles_of
from simtl.training.processes import Processes
from simtl.training.resolving import absolute_source
from simtl.training.run_folder import RunFolder
from simtl.training.settings import Settings
from simtl.training.sharing import share_out


class Inputs(NamedTuple):
    settings: Settings  # with what they take from the captions
    parent: Checkpoint | None
    corpus: Corpus
    audio: FeatureCache
    text: TextCache | None
    records: list[EncoderRecord]
    reopen: Callable[[Checkpoint, bool], AudioEncoder]  # with its learned weights; accelerated?


def prepare(
    settings: Settings,
    hardware: Hardware,
    encoder: AudioEncoder | None,
    processes: Processes | None = None,
) -> Inputs:
    data = replace(settings.data, views=0) if settings.encoder_learns else settings.data
    data = replace(data, styles=False) if RunFolder(settings).pools_styles else data
    with processes.first_on_each_machine() if processes else nullcontext():  # it downloads
        parent = open_checkpoint(settings.init) if settings.init else None
        sources, fast = read_sources(data), settings.train.accelerate
        audio, records = _frozen_encoder(settings, hardware, encoder, parent)
        text = None
        if settings.model.text_branch:
            text = TextCache(load_text_encoder(settings.text_encoder, hardware, fast))
    if parent:  # before any audio is encoded
        _require_same_encoders(parent.config, records, text.encoder if text else None, settings)
        if parent.encoder_weights:
            audio = with_learned(audio, parent.encoder_weights, fast)

    def reopen(checkpoint: Checkpoint, accelerate: bool) -> AudioEncoder:
        weights, instance = checkpoint.encoder_weights, copy.deepcopy(encoder)
        return open_encoder(records, weights, hardware, accelerate, instance=instance)

    count = settings.train.processes
    note(f"device: {hardware}" + (f", the first of {count} processes" if count > 1 else ""))
    cache, seen = FeatureCache(audio), parent.seen if parent else Seen()
    known_styles = parent.vocabulary.styles if parent else {}
    if settings.decoding.style:
        require_style(settings.decoding.style, styles_of(sources.values(), known_styles))
    corpus = build_corpus(sources, data, cache, seen, processes, known_styles)
    if corpus.styles:
        note(f"styles: {some_of(corpus.styles, 20)}")
    captions = [caption for clip in corpus.train for caption in clip.captions]
    note(
        f"clips: {len(corpus.train):,} to train on, with {len(captions):,} captions; "
        f"{len(corpus.val):,} to validate; {len(corpus.test):,} to test"
    )
    if text:
        share_out(processes, text.fill, captions)
        text.fill(captions)
    if quantile := settings.train.min_tokens_quantile:
        words = sorted(len(caption.split()) for caption in captions)[int(quantile * len(captions))]
        least = min(max(words, settings.decoding.min_tokens), settings.decoding.max_tokens)
        settings = settings.updated({"decoding.min_tokens": least})
    return Inputs(settings, parent, corpus, cache, text, records, reopen)


def _frozen_encoder(
    settings: Settings, hardware: Hardware, instance: AudioEncoder | None, parent: Checkpoint | None
) -> tuple[AudioEncoder, list[EncoderRecord]]:
    """With its published weights. It fills the cache, and an encoder that learns is another."""
    inherits = bool(parent and parent.encoder_weights)
    fast = settings.train.accelerate and not inherits
    if instance is None:
        weights, layer = settings.audio_weights, settings.encoder_layer
        encoder = load_audio_encoder(settings.encoder, hardware, weights, fast, layer)
    elif settings.audio_weights or settings.encoder_layer is not None:
        raise SimtlError("an encoder's instance is complete: leave out its weights and layer")
    else:
        changes = inherits or settings.encoder_learns
        encoder = ready_encoder(copy.deepcopy(instance) if changes else instance, hardware, fast)
    if not (settings.encoder_learns or inherits):
        encoder.check_frozen()
    return encoder, _records(settings, encoder)


def _records(settings: Settings, encoder: AudioEncoder) -> list[EncoderRecord]:
    sources = listed_weights(settings.audio_weights or None, len(encoder.parts))
    return records_of(encoder, [absolute_source(source) if source else None for source in sources])


def _require_same_encoders(
    parent: Config, audio: list[EncoderRecord], text: TextEncoder | None, settings: Settings
) -> None:
    sides: list[tuple[Sequence[Any], Sequence[Any]]] = [(parent.audio_encoders, audio)]
    if parent.text_encoder and text:
        sides.append(([parent.text_encoder], [text]))
    for pair in sides:
        if len({tuple(each.fingerprint for each in side) for side in pair}) > 1:
            theirs, ours = (" and ".join(f"'{each.name}'" for each in side) for side in pair)
            raise SimtlError(
                f"init={settings.init} was trained on the encoder {theirs}, not "
                f"{'other weights or layers of it' if theirs == ours else ours}: "
                "leave out the settings that change it"
            )
