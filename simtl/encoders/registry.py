"""Audio encoders by name. An installed plug-in takes the place of ours of the same name."""

import os
from collections.abc import Callable, Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from simtl.encoders.base import AudioEncoder
from simtl.encoders.fusion import Fused
from simtl.encoders.layers import LayerChoice, LayeredEncoder, choose_layer, fix_unused_weights
from simtl.encoders.text import TextEncoder
from simtl.encoders.weights import RANDOM
from simtl.errors import SimtlError
from simtl.files import expand, protect
from simtl.hardware import Hardware

Encoder = TypeVar("Encoder", bound=AudioEncoder | TextEncoder)
BATCH_SECONDS = 320  # of audio
GROUP = "simtl.audio_encoders"
OURS = {  # name: what makes it, within this package
    "audioset-labels": "labels:AudioSetLabels",
    "clap": "htsat:Clap",
    "cnn14": "cnn14:Cnn14",
    "convnext": "convnext:ConvNeXt",
    "convnext-bl-ac": "convnext:without_audiocaps",
    "efficientat": "efficientat:mn04",
    "efficientat-mn10": "efficientat:mn10",
    "efficientat-mn10-tags": "efficientat:mn10_tags",
    "efficientat-tags": "efficientat:mn04_tags",
    "htsat": "htsat:HTSAT",
    "hubert": "pretrained:hubert",
    "npy": "precomputed:Precomputed",
    "wav2vec2": "pretrained:wav2vec2",
    "whisper": "whisper:base",
    "whisper-base": "whisper:base",
    "whisper-small": "whisper:small",
    "whisper-tags": "whisper:WhisperTags",
    "whisper-tiny": "whisper:tiny",
    "yamnet": "yamnet:YAMNet",
    "yamnet-tags": "yamnet:YAMNetTags",
}


def _makers() -> dict[str, EntryPoint]:
    ours = [EntryPoint(name, f"{__package__}.{target}", GROUP) for name, target in OURS.items()]
    first_wins = [*entry_points(group=GROUP), *ours]
    return {maker.name: maker for maker in reversed(first_wins)}


def audio_encoder_names() -> list[str]:
    return sorted(_makers())


def listed(text: str) -> list[str]:
    """The items of "[A,B]", which is how a command line gives a list. Other text is one item."""
    if text.startswith("[") and text.endswith("]") and not expand(text).exists():
        return [item.strip() for item in text[1:-1].split(",")]
    return [text]


def listed_weights(weights: str | Sequence[str | None] | None, count: int) -> Sequence[str | None]:
    """The weights of each of `count` encoders, with None for the published ones."""
    if isinstance(weights, str):
        return [None if item == "null" else item for item in listed(weights)]
    return weights or [None] * count


def full_encoder_name(name: str) -> str:
    """The name under which an encoder opens from anywhere: a folder's is absolute."""
    if (parts := listed(name)) != [name]:
        return f"[{','.join(map(full_encoder_name, parts))}]"
    if name in _makers():
        return name
    if name and expand(name).is_dir():
        return str(expand(name).resolve())
    if name and expand(name).is_file():
        raise SimtlError(
            f"{name} is a file: give the folder of a transformers model as the encoder, "
            "or name the encoder and give the file as its weights"
        )
    if "/" not in name and os.sep not in name:
        raise SimtlError(
            f"unknown audio encoder '{name}': choose one of {', '.join(audio_encoder_names())}, "
            "give a hub id or a folder, install the package that provides it, "
            "or give `simtl.load` an instance as encoder="
        )
    return name


def load_audio_encoder(
    name: str | Sequence[str],
    hardware: Hardware,
    weights: str | Sequence[str | None] | None = None,
    accelerate: bool = True,
    layer: LayerChoice | Sequence[LayerChoice] = None,
) -> AudioEncoder:
    """`name` is an encoder's own, or the hub id or folder of one of transformers' audio models.

    `weights` is None for the published ones, a path, a hub id, or "random". `layer` is None for
    the usual output, a layer's number, or "mix" for all layers side by side. Several names are
    fused, as a list or "[A,B]"; they take a list of weights, and a list of layers or one for all.
    """
    names = listed(name) if isinstance(name, str) else list(name)
    if not names:
        raise SimtlError("the list of encoders is empty: name at least one")
    files = listed_weights(weights, len(names))
    layers = [layer] * len(names) if isinstance(layer, str | int | float | None) else layer
    for kind, given in (("weights", files), ("layers", layers)):
        if len(given) != len(names):
            raise SimtlError(
                f"the encoders {', '.join(names)} were given {len(given)} {kind}: "
                f"give a list of {len(names)}, with null for the usual"
            )
    protect(expand(file) for file in files if file)
    parts = [_open(*each) for each in zip(names, files, layers, strict=True)]
    return fuse([ready_encoder(part, hardware, accelerate) for part in parts])


def fuse(parts: Sequence[AudioEncoder]) -> AudioEncoder:
    """Encoders that are ready on the same hardware, as one."""
    if len(parts) == 1:
        return parts[0]
    return ready_encoder(Fused(parts), parts[0].hardware, all(part.accelerated for part in parts))


def _open(name: str, weights: str | None, layer: LayerChoice) -> AudioEncoder:
    name = full_encoder_name(name)
    try:
        if maker := _makers().get(name):
            encoder: AudioEncoder = maker.load()(weights)
        elif weights == RANDOM:
            raise SimtlError(f"{name} has no random weights: leave them out, or give a copy of it")
        else:
            from simtl.encoders.pretrained import open_pretrained

            encoder = open_pretrained(weights or name)
    except ImportError as error:
        raise SimtlError(
            f"the encoder '{name}' cannot be imported ({error}): install what it needs"
        ) from error
    encoder.name = name
    if layer is not None:
        choose_layer(encoder, layer)
    return encoder


def ready_encoder(
    encoder: AudioEncoder, hardware: Hardware, accelerate: bool = True
) -> AudioEncoder:
    """Any instance, named, frozen and on `hardware`. That changes it in place, and only once."""
    if not isinstance(encoder, AudioEncoder):
        raise SimtlError(f"{encoder!r:.60} is not an encoder: give an instance of an AudioEncoder")
    encoder.name = getattr(encoder, "name", type(encoder).__name__)
    if unset := [
        key for key in ("sample_rate", "width", "fingerprint") if not hasattr(encoder, key)
    ]:
        raise SimtlError(f"the encoder '{encoder.name}' has no {unset[0]}: set it in its class")
    if "accelerated" in vars(encoder):  # `prepare` may have rounded its weights
        if encoder.hardware != hardware:
            raise SimtlError(
                f"the encoder '{encoder.name}' is ready for {encoder.hardware}, not {hardware}: "
                "choose that device and precision, or give a new instance"
            )
        return encoder
    encoder.hardware, encoder.accelerated = hardware, accelerate
    encoder.unfrozen = tuple(name for name, p in encoder.named_parameters() if p.requires_grad)
    if isinstance(encoder, LayeredEncoder) and not accelerate:
        fix_unused_weights(encoder.eval())
    encoder.requires_grad_(False).eval().to(hardware.device)
    if encoder.batchable and hardware.device.type == "cuda":  # on a CPU, batches gain nothing
        encoder.batch_samples = BATCH_SECONDS * encoder.sample_rate
    if accelerate:
        encoder.prepare()
    return encoder


def reopen_encoder(
    load: Callable[[], Encoder],
    fingerprint: str,
    model: object,
    weights: str | None,
    option: str = "--encoder-weights",
) -> Encoder:
    """The encoder that `model` was trained with, which `load` opens from `weights`.

    The last three arguments are only for the messages.
    """
    try:
        encoder = load()
    except SimtlError as error:
        hint = f" (if its weights have moved, give {option})" if weights else ""
        raise SimtlError(f"{model} needs its encoder{hint}: {error}") from error
    if encoder.fingerprint != fingerprint:
        raise SimtlError(
            f"{model} was trained on other '{encoder.name}' weights than "
            f"{weights or 'the published ones'}: give the right ones with {option}"
        )
    return encoder
