"""The model's shape. The defaults are the paper's."""

from dataclasses import dataclass, field

from simtl.settings import Checked, InvalidSetting, setting


@dataclass
class BartConfig(Checked):
    """bart-base, unless changed. A pretrained BART brings its own shape."""

    width: int = setting(768, "The width of BART, TRANSLATOR and the projections.", 2, 8192)
    heads: int = setting(12, "Attention heads, and TRANSLATOR's slots.", 1, 128)
    encoder_layers: int = setting(6, "Layers in BART's encoder.", 0, 64)
    decoder_layers: int = setting(6, "Layers in BART's decoder.", 1, 64)
    ffn_width: int = setting(3072, "The width inside BART's feed-forward layers.", 1, 32768)
    positions: int = setting(1024, "Rows in BART's position tables.", 1024, 16384)

    def check(self) -> None:
        super().check()
        if self.width % self.heads:
            raise InvalidSetting(
                f"width={self.width} cannot be cut into {self.heads} equal parts, one for each "
                "head: change the width or the heads"
            )


@dataclass
class ModelConfig(Checked):
    steps: int = setting(32, "Every clip and caption is resampled to this many steps.", 1, 1024)
    translator: bool = setting(True, "Put TRANSLATOR between the projections and the decoder.")
    text_branch: bool = setting(True, "Train with the text encoder and the contrastive loss.")
    pooling: str = setting(
        "final", "Contrast TRANSLATOR's final state, or its mean state.", choices=("final", "mean")
    )
    encoder_layers: int = setting(3, "TRANSLATOR's encoder layers, the paper's M.", 1, 64)
    decoder_layers: int = setting(2, "TRANSLATOR's decoder layers, the paper's N.", 1, 64)
    kernel: int = setting(45, "The size of TRANSLATOR's convolutions.", 1, 4096)
    dropout: float = setting(0.1, "Dropout in BART.", 0, 0.99)
    bart: BartConfig = field(default_factory=BartConfig)
