"""A model's audio encoder: published weights by name, and over them any that it learned."""

import copy
from collections.abc import Mapping, Sequence

from torch import Tensor

from simtl.checkpoint.config import EncoderRecord
from simtl.checkpoint.folder import ENCODER
from simtl.checkpoint.weights import digest
from simtl.encoders import AudioEncoder, fuse, load_audio_encoder, ready_encoder
from simtl.errors import SimtlError
from simtl.hardware import Hardware


def records_of(encoder: AudioEncoder, weights: Sequence[str | None]) -> list[EncoderRecord]:
    """One for each of the fused encoders, which have not learned yet."""
    return [
        EncoderRecord(
            *(part.name, source, part.width, part.fingerprint),
            layer=getattr(part, "layer", None),
            layer_widths=list(part.layer_widths),
        )
        for part, source in zip(encoder.parts, weights, strict=True)
    ]


def open_encoder(
    records: Sequence[EncoderRecord],
    learned: Mapping[str, Tensor],
    hardware: Hardware,
    accelerate: bool = True,
    weights: str | Sequence[str | None] | None = None,
    instance: AudioEncoder | None = None,
    model: object = "the model",
) -> AudioEncoder:
    """`weights` says where the published weights now lie, or `instance` already has them."""
    at_once = accelerate and not learned  # faster layers are made from the final weights
    if instance is not None:
        encoder = ready_encoder(copy.deepcopy(instance) if learned else instance, hardware, at_once)
    else:
        names, layers = [record.name for record in records], [record.layer for record in records]
        weights = weights or [record.weights for record in records]
        try:
            encoder = load_audio_encoder(names, hardware, weights, at_once, layers)
        except SimtlError as error:
            hint = " (if its weights have moved, give --encoder-weights)" * any(weights)
            raise SimtlError(f"{model} needs its encoder{hint}: {error}") from error

    expected, actual = (
        " and ".join(each.fingerprint for each in side) for side in (records, encoder.parts)
    )
    if instance is not None and expected != actual:
        raise SimtlError(
            f"{model} was trained on '{records[0].name}' with the fingerprint {expected}, "
            f"and '{encoder.name}' has {actual}: give the encoder that it knows"
        )
    if expected != actual:
        given = weights if isinstance(weights, str) else ", ".join(filter(None, weights or ()))
        raise SimtlError(
            f"{model} was trained on other '{encoder.name}' weights than "
            f"{given or 'the published ones'}: give the right ones with --encoder-weights"
        )
    return with_learned(encoder, learned, accelerate) if learned else encoder


def with_learned(
    encoder: AudioEncoder, learned: Mapping[str, Tensor], accelerate: bool
) -> AudioEncoder:
    """It changes `encoder`, which gets a fingerprint of its own so that no cache confuses them."""
    if encoder.accelerated:
        raise SimtlError(f"'{encoder.name}' is already frozen for speed: give a new instance")
    for number, part in enumerate(encoder.parts):
        prefix = f"{ENCODER}{number}."
        weights = {n.removeprefix(prefix): w for n, w in learned.items() if n.startswith(prefix)}
        if unknown := part.load_state_dict(weights, strict=False).unexpected_keys:
            raise SimtlError(f"'{part.name}' has no {unknown[0]}: open it with the code it had")
        part.fingerprint += f"-learned-{digest({n: w.cpu() for n, w in weights.items()})[:16]}"
        if accelerate:
            part.prepare()
            part.accelerated = True
    return fuse(encoder.parts)
