"""Audio encoders by name. A name is only ever looked up among the installed entry points."""

from importlib.metadata import entry_points

from simtl.encoders.base import AudioEncoder
from simtl.errors import SimtlError
from simtl.hardware import Hardware, keep_freed_memory

GROUP = "simtl.audio_encoders"


def audio_encoder_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def load_audio_encoder(name: str, hardware: Hardware, weights: str | None = None) -> AudioEncoder:
    """`weights`: None for the published ones, a path, a hub id, or "random"."""
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        raise SimtlError(
            f"unknown audio encoder '{name}': choose one of {', '.join(audio_encoder_names())}, "
            "or install the package that provides it"
        )
    try:
        encoder: AudioEncoder = installed[name].load()(weights)
    except ImportError as error:
        raise SimtlError(
            f"the encoder '{name}' cannot be imported ({error}): install what it needs"
        ) from error
    keep_freed_memory()
    encoder.name, encoder.hardware = name, hardware
    encoder.requires_grad_(False).eval().to(hardware.device)
    encoder.prepare()
    return encoder
