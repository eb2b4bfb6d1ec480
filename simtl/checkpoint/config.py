"""What a checkpoint's config.json holds."""

from dataclasses import dataclass, field
from typing import Any

from simtl.errors import SimtlError
from simtl.model import BartConfig, ModelConfig
from simtl.settings import Checked, setting

FORMAT_VERSION = 1
MOST_BEAMS, MOST_SAMPLES, MOST_TOKENS = 64, 128, 500


@dataclass
class DecodingConfig(Checked):
    beams: int = setting(4, "Beams in the search.")
    min_tokens: int = setting(1, "The shortest caption.")
    max_tokens: int = setting(50, "The longest caption.")
    no_repeat_ngram: int = setting(3, "No run of this many tokens repeats; 0 allows repeats.")
    length_penalty: float = setting(1.0, "Scores are divided by the length to this power.")
    early_stopping: bool = setting(True, "End a search once `beams` captions have ended.")
    samples: int = setting(0, "Samples that vote on the caption.")
    trained_tokens_only: bool = setting(False, "Choose among the training captions' tokens.")

    def check(self) -> None:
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
