"""Opening a trained model from a folder or the Hugging Face hub."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from simtl.captioning.captioner import Captioner, PathLike
from simtl.checkpoint import open_checkpoint
from simtl.encoders import AudioEncoder, load_audio_encoder, ready_encoder, reopen_encoder
from simtl.errors import SimtlError
from simtl.hardware import choose_hardware


def load(
    model: PathLike | Sequence[PathLike] = "builtin",
    *,
    device: str = "auto",
    precision: str = "auto",
    accelerate: bool = True,
    decoding: Mapping[str, Any] | None = None,
    beams: int | None = None,
    encoder: AudioEncoder | None = None,
    encoder_weights: PathLike | None = None,
    text_encoder: PathLike | None = None,
) -> Captioner:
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
    [record] = checkpoints[0].config.audio_encoders
    for name, checkpoint in zip(names, checkpoints, strict=True):
        [other] = checkpoint.config.audio_encoders
        if other.fingerprint != record.fingerprint:
            found = f"'{other.name}'" if other.name != record.name else "other weights of it"
            raise SimtlError(
                f"{folder} uses the encoder '{record.name}', and {name} uses {found}: "
                "give an ensemble models that were trained on the same audio encoder"
            )
    if encoder is None:
        weights = record.weights if encoder_weights is None else os.fspath(encoder_weights)
        opening = partial(load_audio_encoder, record.name, hardware, weights, accelerate)
        encoder = reopen_encoder(opening, record.fingerprint, folder, weights)
    elif ready_encoder(encoder, hardware, accelerate).fingerprint != record.fingerprint:
        raise SimtlError(
            f"{folder} was trained on '{record.name}' with the fingerprint {record.fingerprint}, "
            f"and '{encoder.name}' has {encoder.fingerprint}: give the encoder that it knows"
        )
    text_weights = None if text_encoder is None else os.fspath(text_encoder)
    return Captioner(checkpoints, encoder, settings, text_weights, accelerate)
