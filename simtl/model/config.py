"""The model's shape. The defaults are the paper's."""

from dataclasses import dataclass, field


@dataclass
class BartConfig:
    """bart-base, unless changed."""

    width: int = 768
    heads: int = 12
    encoder_layers: int = 6
    decoder_layers: int = 6
    ffn_width: int = 3072
    positions: int = 1024


@dataclass
class ModelConfig:
    steps: int = 32  # every clip and caption is resampled to this many
    translator: bool = True
    text_branch: bool = True
    encoder_layers: int = 3  # M
    decoder_layers: int = 2  # N
    kernel: int = 45
    dropout: float = 0.1  # in BART
    bart: BartConfig = field(default_factory=BartConfig)  # its width and heads are everyone's
