"""What a checkpoint's config.json holds."""

from dataclasses import dataclass, field
from typing import Any

from simtl.decoding import DecodingConfig
from simtl.encoders.layers import LayerChoice
from simtl.model import BartConfig, ModelConfig

FORMAT_VERSION = 3


@dataclass
class EncoderRecord:
    name: str
    weights: str | None  # None for the published ones
    width: int
    fingerprint: str  # of those weights, even where the model has learned others
    layer: LayerChoice = None
    layer_widths: list[int] = field(default_factory=list)  # of the layers side by side in a frame
    learned: bool = False


@dataclass
class Config:
    model: ModelConfig
    audio_encoders: list[EncoderRecord]
    text_encoder: EncoderRecord | None
    vocabulary: dict[str, Any]  # size; bart: the pretrained one; trained, prompt, end: token ids
    decoding: DecodingConfig
    seed: int
    training_data: list[dict[str, Any]]  # each source, its clip counts and its fingerprint
    decoder: dict[str, Any] | None = None  # in place of BART: its name and transformers' config
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by split, then metric
    format_version: int = FORMAT_VERSION

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Config":
        if saved["format_version"] == 1:
            saved = {key: value for key, value in saved.items() if key != "style_tokens"}
            saved["decoding"] = {"early_stopping": False} | saved["decoding"]
        text = saved["text_encoder"]
        parts: dict[str, Any] = {
            "model": ModelConfig(**saved["model"] | {"bart": BartConfig(**saved["model"]["bart"])}),
            "audio_encoders": [EncoderRecord(**record) for record in saved["audio_encoders"]],
            "text_encoder": text and EncoderRecord(**text),
            "decoding": DecodingConfig(**saved["decoding"]),
        }
        return cls(**saved | parts)


def upgraded_name(name: str) -> str:
    """A weight's name today, given its name in any format."""
    name = name.replace("bart.shared.", "bart.lm_head.")
    return f"decoder.{name.removeprefix('bart.')}" if name.startswith("bart.") else name
