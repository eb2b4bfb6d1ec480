"""The whole model: projections, TRANSLATOR and BART."""

import torch
from torch import Tensor, nn

from simtl.model.bart import Bart
from simtl.model.cache import DecoderCache
from simtl.model.config import ModelConfig
from simtl.model.runners import Runner
from simtl.model.translator import Translator


class Projection(nn.Module):
    """A frozen encoder's features, brought to the model's width and scale."""

    centre: Tensor
    spread: Tensor

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(features, width), nn.LayerNorm(width)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))

    def calibrate(self, sample: Tensor) -> None:
        """Standardise by training features, lest what all clips share drown what differs."""
        variance, mean = torch.var_mean(sample.flatten(0, -2), 0, correction=0)
        self.centre.copy_(mean)
        self.spread.copy_((variance + variance.mean() + 1e-12).sqrt())  # quiet features stay quiet

    def forward(self, features: Tensor, run: Runner) -> Tensor:
        return run(self.norm, run(self.linear, (features - self.centre) / self.spread))


class SimTLNet(nn.Module):
    def __init__(
        self, config: ModelConfig, audio_width: int, text_width: int | None, vocabulary: int
    ) -> None:
        super().__init__()
        self.config, width = config, config.bart.width
        self.audio_projection = Projection(audio_width, width)
        self.text_projection = Projection(text_width, width) if text_width else None
        layers = config.encoder_layers, config.decoder_layers
        self.translator = (
            Translator(width, config.bart.heads, config.kernel, *layers)
            if config.translator
            else None
        )
        self.bart = Bart(config.bart, vocabulary, config.dropout)

    def forward(
        self, audio: Tensor, text: Tensor | None, run: Runner
    ) -> tuple[DecoderCache, Tensor]:
        """Features (rows, steps, any width) -> the decoder's view of the audio, and final states.

        The states are the audio's, then the text's if there is any.
        """
        x = self.audio_projection(audio, run)
        if text is not None:
            assert self.text_projection is not None
            x = torch.cat([x, self.text_projection(text, run)])
        heard, states = self._translate(x, len(audio), run)
        return self.bart.encode(heard, run), states

    def final_states(self, features: Tensor, projection: Projection, run: Runner) -> Tensor:
        """One branch's features (rows, steps, any width) -> (rows, width), without BART."""
        return self._translate(projection(features, run), 1, run)[1]  # the output is not used

    def _translate(self, x: Tensor, outputs: int, run: Runner) -> tuple[Tensor, Tensor]:
        if self.translator is None:
            return x[:outputs], x.mean(1)
        return self.translator.forward(x, outputs, run)
