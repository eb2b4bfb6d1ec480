"""What a checkpoint's config.json holds."""

from dataclasses import dataclass, field
from typing import Any

from simtl.errors import SimtlError
from simtl.model import BartConfig, ModelConfig

FORMAT_VERSION = 1
MOST_BEAMS, MOST_SAMPLES, MOST_TOKENS = 64, 128, 500


@dataclass
class DecodingConfig:
    beams: int = 4
    min_tokens: int = 1
    max_tokens: int = 50
    no_repeat_ngram: int = 3  # 0 allows repeats
    length_penalty: float = 1.0
    early_stopping: bool = True  # end a search when `beams` captions have ended, as BART does
    samples: int = 0  # if any are drawn, the caption that agrees most with them is chosen
    trained_tokens_only: bool = False  # faster: choose among the training captions' tokens

    def __post_init__(self) -> None:
        if not 1 <= self.beams <= MOST_BEAMS:
            raise SimtlError(f"cannot search with {self.beams} beams: give 1 to {MOST_BEAMS}")
        if not 0 <= self.samples <= MOST_SAMPLES:
            raise SimtlError(f"cannot draw {self.samples} samples: give 0 to {MOST_SAMPLES}")
        if not 1 <= self.min_tokens <= self.max_tokens <= MOST_TOKENS:
            raise SimtlError(
                f"captions cannot have {self.min_tokens} to {self.max_tokens} tokens: "
                f"keep 1 <= min_tokens <= max_tokens <= {MOST_TOKENS}"
            )


@dataclass
class EncoderRecord:
    name: str
    weights: str | None  # None for the published ones
    width: int
    fingerprint: str


@dataclass
class Config:
    model: ModelConfig
    audio_encoders: list[EncoderRecord]
    text_encoder: EncoderRecord | None
    vocabulary: dict[str, Any]  # size; bart: the pretrained one, if any; trained: token ids
    decoding: DecodingConfig
    seed: int
    training_data: list[dict[str, Any]]  # each source, its clip counts and its fingerprint
    style_tokens: list[str] = field(default_factory=list)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by split, then metric
    format_version: int = FORMAT_VERSION

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Config":
        text = saved["text_encoder"]
        parts: dict[str, Any] = {
            "model": ModelConfig(**saved["model"] | {"bart": BartConfig(**saved["model"]["bart"])}),
            "audio_encoders": [EncoderRecord(**record) for record in saved["audio_encoders"]],
            "text_encoder": text and EncoderRecord(**text),
            "decoding": DecodingConfig(**{"early_stopping": False} | saved["decoding"]),
        }
        return cls(**saved | parts)
