"""Audio encoders by name. An installed plug-in takes the place of ours of the same name."""

from importlib.metadata import EntryPoint, entry_points

from simtl.encoders.base import AudioEncoder
from simtl.errors import SimtlError
from simtl.hardware import Hardware, keep_freed_memory

GROUP = "simtl.audio_encoders"
OURS = {  # name: what makes it, within this package
    "audioset-labels": "labels:AudioSetLabels",
    "clap": "htsat:Clap",
    "cnn14": "cnn14:Cnn14",
    "convnext": "convnext:ConvNeXt",
    "convnext-bl-ac": "convnext:without_audiocaps",
    "htsat": "htsat:HTSAT",
    "hubert": "speech:hubert",
    "npy": "precomputed:Precomputed",
    "wav2vec2": "speech:wav2vec2",
    "whisper": "whisper:base",
    "whisper-base": "whisper:base",
    "whisper-small": "whisper:small",
    "whisper-tags": "whisper_tags:WhisperTags",
    "whisper-tiny": "whisper:tiny",
    "yamnet": "yamnet:YAMNet",
    "yamnet-tags": "yamnet:YAMNetTags",
}


def _makers() -> dict[str, EntryPoint]:
    ours = [EntryPoint(name, f"{__package__}.{target}", GROUP) for name, target in OURS.items()]
    return {maker.name: maker for maker in (*ours, *entry_points(group=GROUP))}


def audio_encoder_names() -> list[str]:
    return sorted(_makers())


def load_audio_encoder(name: str, hardware: Hardware, weights: str | None = None) -> AudioEncoder:
    """`weights`: None for the published ones, a path, a hub id, or "random"."""
    makers = _makers()
    if name not in makers:
        raise SimtlError(
            f"unknown audio encoder '{name}': choose one of {', '.join(audio_encoder_names())}, "
            "or install the package that provides it"
        )
    try:
        encoder: AudioEncoder = makers[name].load()(weights)
    except ImportError as error:
        raise SimtlError(
            f"the encoder '{name}' cannot be imported ({error}): install what it needs"
        ) from error
    keep_freed_memory()
    encoder.name, encoder.hardware = name, hardware
    encoder.requires_grad_(False).eval().to(hardware.device)
    encoder.prepare()
    return encoder
