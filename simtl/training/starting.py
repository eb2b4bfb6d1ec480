"""The model as training finds it: new, on a pretrained decoder, or from another run."""

from dataclasses import asdict, replace
from typing import Any

import torch

from simtl.checkpoint import Checkpoint, Config, EncoderRecord
from simtl.checkpoint.folder import TABLE, assemble, build_model
from simtl.checkpoint.pretrained import bart_shape, load_bart, load_decoder
from simtl.encoders import AudioEncoder, TextEncoder
from simtl.errors import SimtlError
from simtl.metrics.corpus_cider import CorpusCider
from simtl.model import Bart, BartConfig, Decoder, SimTLNet, Vocabulary
from simtl.model.lora import add_lora
from simtl.progress import note
from simtl.settings import flatten
from simtl.training.corpus import Corpus
from simtl.training.run_folder import absolute_source, changes
from simtl.training.settings import Settings

INHERITED = ("model.", "decoding.", "encoder", "text_encoder")


def inherited(settings: Settings, parent: Checkpoint) -> Settings:
    """With the parent's shape, encoders and decoding wherever the defaults were left."""
    config, [audio] = parent.config, parent.config.audio_encoders
    theirs = flatten({"model": asdict(config.model), "decoding": asdict(config.decoding)})
    theirs["encoder"] = audio.name
    if settings.encoder in (audio.name, Settings.encoder):
        theirs["encoder_weights"] = audio.weights
    if config.text_encoder:
        theirs["text_encoder"] = config.text_encoder.name
    untouched = settings.at_default() - set(settings.init_except)
    if config.vocabulary["bart"]:  # a pretrained BART has a shape of its own
        untouched |= {name for name in theirs if name.startswith("model.bart.")}
    settings = settings.updated({name: theirs[name] for name in theirs.keys() & untouched})
    before, now = (
        {"model": asdict(replace(c.model, dropout=0, pooling="final"))} for c in (config, settings)
    )
    _require_same(before, now, settings)
    if settings.decoder:
        decoder = config.decoder["name"] if config.decoder else config.vocabulary["bart"]
        old, new = ({"decoder": d and absolute_source(d)} for d in (decoder, settings.decoder))
        _require_same(old, new, settings)
    return settings


def require_same_encoders(
    parent: Checkpoint, audio: AudioEncoder, text: TextEncoder | None, settings: Settings
) -> None:
    def fingerprints(*encoders: Any) -> dict[str, str | None]:
        named = zip(("encoder", "text_encoder"), encoders, strict=True)
        return {name: encoder and encoder.fingerprint for name, encoder in named}

    theirs = fingerprints(*parent.config.audio_encoders, parent.config.text_encoder)
    _require_same(theirs, fingerprints(audio, text), settings)


def starting_point(
    settings: Settings,
    corpus: Corpus,
    audio: AudioEncoder,
    text: TextEncoder | None,
    parent: Checkpoint | None,
) -> Checkpoint:
    torch.manual_seed(settings.seed)
    captions = [caption for clip in corpus.train for caption in clip.captions]
    weights = settings.audio_weights and absolute_source(settings.audio_weights)
    text_record = None
    if text:
        text_record = EncoderRecord(absolute_source(text.name), None, text.width, text.fingerprint)
    config = Config(
        settings.model,
        [EncoderRecord(audio.name, weights, audio.width, audio.fingerprint)],
        text_record,
        {"bart": None, "trained": None},
        settings.decoding,
        settings.seed,
        corpus.sources,
    )
    if parent:
        vocabulary = parent.vocabulary.extended(captions)
        model = _inherit(config, parent, vocabulary)
    else:
        decoder, vocabulary = _new_decoder(config, settings, captions)
        model = build_model(config, decoder)
    if config.vocabulary["bart"]:  # only a pretrained vocabulary has tokens that go unused
        used = (token for caption in set(captions) for token in vocabulary.encode(caption))
        before = config.vocabulary["trained"] or vocabulary.prompt
        config.vocabulary["trained"] = sorted({*before, *used})
    config.vocabulary |= {
        "size": vocabulary.size,
        "prompt": vocabulary.prompt,
        "end": vocabulary.end,
    }
    cider = CorpusCider.of([clip.captions for clip in corpus.train])
    return Checkpoint(config, model, vocabulary, corpus.seen, cider)


def with_lora(checkpoint: Checkpoint, settings: Settings) -> Checkpoint:
    if (lora := settings.lora).rank:
        torch.manual_seed(settings.seed)  # the same adapters, however the run came here
        try:
            add_lora(checkpoint.model, lora.rank, lora.alpha, lora.modules)
        except ValueError as error:
            cause = str(error).partition(". ")[0]
            raise SimtlError(f"{cause}: give lora.modules the decoder's linear layers") from error
        if checkpoint.vocabulary.whole_words:  # words that `init` has added are yet to be learned
            checkpoint.model.get_parameter(TABLE).requires_grad_(True)
    return checkpoint


def _new_decoder(
    config: Config, settings: Settings, captions: list[str]
) -> tuple[Decoder, Vocabulary]:
    """Also records in `config` what the decoder is."""
    source, model = settings.decoder or settings.bart, config.model
    if source is None:
        vocabulary = Vocabulary.of_words(captions)
        bart = Bart(model.bart, vocabulary.size, model.dropout)
        bart.start_from_scratch()
        return bart, vocabulary
    if shape := bart_shape(source):
        if model.bart not in (shape, BartConfig()):
            note(f"{source} has a shape of its own, {shape.width} wide, so model.bart is not used")
        config.model, config.vocabulary["bart"] = replace(model, bart=shape), source
        return load_bart(source, shape, model.dropout)
    if not settings.decoder:
        raise SimtlError(f"{source} is not built like facebook/bart-base: give it as decoder=")
    decoder, vocabulary, its_config = load_decoder(source, model.bart.width)
    config.decoder = {"name": source, "config": its_config}
    return decoder, vocabulary


def _inherit(config: Config, parent: Checkpoint, vocabulary: Vocabulary) -> SimTLNet:
    config.vocabulary, config.decoder = dict(parent.config.vocabulary), parent.config.decoder
    config.training_data = parent.config.training_data + config.training_data
    weights = parent.weights()
    if added := vocabulary.size - parent.vocabulary.size:
        table = weights[TABLE]
        weights[TABLE] = torch.cat(
            [table, table.mean(0) + 0.02 * torch.randn(added, table.shape[1])]
        )
    return assemble(config, weights)


def _require_same(parent: dict[str, Any], child: dict[str, Any], settings: Settings) -> None:
    if differences := changes(parent, child):
        raise SimtlError(
            f"init={settings.init} is another kind of model ({differences}): "
            "use experiment=adapt, and leave out the settings that change it"
        )
