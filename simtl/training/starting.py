"""The model as training finds it: new, on a pretrained BART, or from another run."""

from dataclasses import asdict, replace
from pathlib import Path

import torch

from simtl.checkpoint import (
    Checkpoint,
    Config,
    EncoderRecord,
    Vocabulary,
    load_checkpoint,
    read_bart,
)
from simtl.encoders import AudioEncoder, TextEncoder
from simtl.encoders.weights import load_strictly
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.model import BartConfig, SimTLNet
from simtl.training.corpus import Corpus
from simtl.training.run_folder import changes
from simtl.training.settings import Settings


def starting_point(
    settings: Settings, corpus: Corpus, audio: AudioEncoder, text: TextEncoder | None
) -> Checkpoint:
    torch.manual_seed(settings.seed)
    captions = [caption for clip in corpus.train for caption in clip.captions]
    shape, bart, parent = settings.model, settings.bart, None
    if settings.init:
        parent = load_checkpoint(expand(settings.init))
        vocabulary, bart = parent.vocabulary.extended(captions), parent.config.vocabulary["bart"]
        if settings.bart and bart:
            shape = replace(shape, bart=parent.config.model.bart)
    elif bart:
        size, vocabulary, pretrained = read_bart(bart)
        if shape.bart not in (size, BartConfig()):
            raise SimtlError(f"{bart} has a shape of its own: add bart=null to use model.bart")
        shape = replace(shape, bart=size)
    else:
        vocabulary = Vocabulary.of_words(captions)

    trained = None  # a vocabulary of the captions' own words has no others
    if bart:
        inherited = parent.config.vocabulary["trained"] if parent else vocabulary.prompt
        trained = sorted({*inherited, *(t for c in set(captions) for t in vocabulary.encode(c))})
    weights = settings.encoder_weights
    config = Config(
        shape,
        [EncoderRecord(audio.name, weights and _findable(weights), audio.width, audio.fingerprint)],
        EncoderRecord(_findable(text.name), None, text.width, text.fingerprint) if text else None,
        {"size": vocabulary.size, "bart": bart, "trained": trained},
        settings.decoding,
        settings.seed,
        corpus.sources,
    )
    model = SimTLNet(shape, audio.width, text.width if text else None, vocabulary.size)
    start = Checkpoint(config, model, vocabulary, corpus.seen_audio)
    if parent:
        _inherit(start, parent, str(settings.init))
    elif bart:
        own = {name: tensor.float().clone() for name, tensor in pretrained.items()}  # not mapped
        load_strictly(model.bart, own, Path(bart), "BART")
    else:
        model.bart.start_from_scratch()
    return start


def _inherit(child: Checkpoint, parent: Checkpoint, source: str) -> None:
    def essence(config: Config) -> dict[str, object]:
        return {
            "model": asdict(replace(config.model, dropout=0)),
            "encoder": config.audio_encoders[0].fingerprint,
            "text_encoder": config.text_encoder and config.text_encoder.fingerprint,
        }

    if differences := changes(essence(parent.config), essence(child.config)):
        raise SimtlError(f"init={source} is another kind of model ({differences}): match it")
    weights, table = parent.model.state_dict(), parent.model.bart.shared.weight.detach()
    new_words = 0.02 * torch.randn(child.vocabulary.size - len(table), table.shape[1])
    weights["bart.shared.weight"] = torch.cat([table, table.mean(0) + new_words])
    child.model.load_state_dict(weights)
    child.config.training_data = parent.config.training_data + child.config.training_data


def _findable(source: str) -> str:
    """A hub id as it is; a path made absolute, so that the model opens from any folder."""
    path = expand(source)
    return str(path.absolute()) if source != "random" and path.exists() else source
