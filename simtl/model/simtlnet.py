"""The whole model, from the frozen encoders' features to logits.

audio features -> projection -> TRANSLATOR -> decoder -> logits
                                    | audio state
                                    | text state
text features  -> projection -> its twin
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from simtl.model.config import ModelConfig
from simtl.model.decoder import Decoder
from simtl.model.translator import Translator

Widths = int | Sequence[Sequence[int]]  # one width, or that of each layer of each encoder


class Output(NamedTuple):
    logits: Tensor  # (batch, length, vocabulary): of the token that follows each of `tokens`
    audio_state: Tensor  # (batch, width)
    text_state: Tensor | None


class LayerMix(nn.Module):
    """A learned, weighted sum of an encoder's layers. If their widths differ, they stay apart."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths, self.sums = list(widths), len(set(widths)) == 1
        self.width = widths[0] if self.sums else sum(widths)
        self.logits = nn.Parameter(torch.zeros(len(widths))) if len(widths) > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        if self.logits is None:
            return x
        shares, layers = self.logits.softmax(0), x.split(self.widths, -1)
        weighted = [share * layer for share, layer in zip(shares, layers, strict=True)]
        return torch.stack(weighted).sum(0) if self.sums else torch.cat(weighted, -1)


class Projection(nn.Module):
    """Encoders' features, which lie side by side, fused at the model's width and scale."""

    centre: Tensor
    spread: Tensor

    def __init__(self, features: Widths, width: int) -> None:
        super().__init__()
        self.widths = [[features]] if isinstance(features, int) else features
        mixes = [LayerMix(layers) for layers in self.widths]
        self.mixes, self.linear = (
            nn.ModuleList(mixes),
            nn.Linear(sum(m.width for m in mixes), width),
        )
        self.norm = nn.LayerNorm(width)
        self.register_buffer("centre", torch.zeros(sum(map(sum, self.widths))))
        self.register_buffer("spread", torch.ones_like(self.centre))

    def calibrate(self, sample: Tensor) -> None:
        """Standardise by training features, lest what all clips share drown what differs."""
        variance, mean = torch.var_mean(sample.flatten(0, -2), 0, correction=0)
        layers = variance.split([width for layers in self.widths for width in layers])
        self.centre.copy_(mean)
        # Within a layer, quiet features stay quiet.
        self.spread.copy_(torch.cat([layer + layer.mean() + 1e-12 for layer in layers]).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        encoders = ((features - self.centre) / self.spread).split([*map(sum, self.widths)], -1)
        x = torch.cat([mix(layers) for mix, layers in zip(self.mixes, encoders, strict=True)], -1)
        y: Tensor = self.norm(self.linear(x).type_as(x))  # under autocast, residuals stay in fp32
        return y


class SimTLNet(nn.Module):
    def __init__(
        self, config: ModelConfig, audio_width: Widths, text_width: int | None, decoder: Decoder
    ) -> None:
        super().__init__()
        self.config, width = config, config.bart.width
        self.audio_projection = Projection(audio_width, width)
        self.text_projection = Projection(text_width, width) if text_width else None
        shape = config.bart.heads, config.kernel, config.encoder_layers, config.decoder_layers
        self.translator = Translator(width, *shape) if config.translator else None
        self.twin: Translator | None = None  # without one, both branches use `translator`
        self.decoder = decoder

    def forward(
        self, audio: Tensor, tokens: Tensor, text: Tensor | None = None, keep: Tensor | None = None
    ) -> Output:
        """`audio` and `text` are (batch, steps, their encoder's width), `tokens` (batch, length).

        With `keep`, a mask over `tokens`, only those positions get logits: (kept, vocabulary).
        """
        memory, audio_state = self.encode_audio(audio)
        text_state = None if text is None else self.encode_text(text)
        return Output(self.decoder(memory, tokens, keep), audio_state, text_state)

    def encode_audio(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        """What the decoder reads, (batch, steps, width), and the audio state."""
        return self._translate(self.translator, self.audio_projection(audio))

    def encode_text(self, text: Tensor) -> Tensor:
        if self.text_projection is None:
            raise ValueError("this model has no text branch")
        return self._translate(self.twin or self.translator, self.text_projection(text))[1]

    def _translate(self, translator: Translator | None, x: Tensor) -> tuple[Tensor, Tensor]:
        if translator is None:
            return x, x.mean(1)
        outputs, states = translator(x)
        return outputs, states.mean(1) if self.config.pooling == "mean" else states[:, -1]

    def calibrate(self, audio: Tensor, text: Tensor | None) -> None:
        """Before training, with features from all over the training set."""
        self.audio_projection.calibrate(audio)
        if self.text_projection and text is not None:
            self.text_projection.calibrate(text)

    def add_twin(self) -> None:
        """Give the text branch its own TRANSLATOR, with its own gradients, for training."""
        if self.translator and self.text_projection:
            self.twin = copy.deepcopy(self.translator)
            for name, parameter in self.twin.layers[-1].named_parameters():
                if name.startswith("ffn_"):  # it comes after the state, so it feeds nothing
                    parameter.requires_grad_(False)

    @torch.no_grad()
    def merge_twin(self, alpha: float) -> None:
        """After each optimiser step, both go on from `alpha * audio + (1 - alpha) * text`."""
        if self.translator and self.twin:
            audio, text = list(self.translator.parameters()), list(self.twin.parameters())
            torch._foreach_lerp_(audio, text, 1 - alpha)  # type: ignore[arg-type]
            torch._foreach_copy_(text, audio)  # type: ignore[arg-type]
