"""Opening a trained model from a folder or the Hugging Face hub."""

import os
import re
from dataclasses import replace
from pathlib import Path

from simtl.captioning.captioner import Captioner, PathLike
from simtl.checkpoint import load_checkpoint, read_config
from simtl.checkpoint.folder import CONFIG, SEEN_AUDIO, TOKENIZER, WEIGHTS
from simtl.encoders import load_audio_encoder
from simtl.encoders.hub import model_file
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.hardware import choose_hardware

HUB_ID = re.compile(r"(\w[\w.-]*)/\w[\w.-]*", re.ASCII)


def load(
    folder: PathLike,
    *,
    device: str = "auto",
    precision: str = "auto",
    beams: int | None = None,
    encoder_weights: PathLike | None = None,
    text_encoder: PathLike | None = None,
) -> Captioner:
    """Open a trained model: a folder, or a hub id such as "owner/name".

    `encoder_weights` and `text_encoder` say where its frozen encoders now lie.
    """
    hardware = choose_hardware(device, precision)
    checkpoint = load_checkpoint(_locate(folder))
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
    text_weights = None if text_encoder is None else os.fspath(text_encoder)
    return Captioner(checkpoint, encoder, decoding, text_weights)


def _locate(model: PathLike) -> Path:
    named = isinstance(model, str) and HUB_ID.fullmatch(model)
    # A slip in "checkpoints/run" must not fetch a stranger's model.
    if not named or Path(named[1]).exists():
        return expand(model)
    snapshot = model_file(named[0], CONFIG).parent
    read_config(snapshot)  # another kind of model is refused before its weights are fetched
    for name in (TOKENIZER, SEEN_AUDIO, WEIGHTS):
        model_file(named[0], name, revision=snapshot.name)  # all of one commit
    return snapshot
