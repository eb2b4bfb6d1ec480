"""From a frozen encoder's frames to sentences, and to embeddings."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.checkpoint import Checkpoint, DecodingConfig
from simtl.decoding import Hypothesis, Scored, beam_search, by_consensus, sample
from simtl.encoders import Frames, resample_steps
from simtl.errors import SimtlError
from simtl.hardware import Hardware
from simtl.model import Inference
from simtl.model.cache import DecoderCache

ROWS_AT_ONCE = {"cpu": 128, "cuda": 1024}  # clips times beams or samples
Search = Callable[..., list[list[Hypothesis]]]


class Generator:
    """Keeps packed copies of the weights, so training makes a new one for each validation."""

    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        hardware: Hardware,
        decoding: DecodingConfig | None = None,
        accelerate: bool = True,
    ) -> None:
        [checkpoint] = checkpoints
        self.decoding = decoding or checkpoint.config.decoding
        checkpoint.model.to(hardware.device)
        self.model, self.vocabulary = checkpoint.for_decoding(self.decoding)
        self.device, self.run = hardware.device, Inference(hardware.dtype)
        rows = max(self.decoding.beams, self.decoding.samples)
        self.batch_size = ROWS_AT_ONCE[hardware.device.type] // rows

    @torch.inference_mode()
    def generate(self, clips: Sequence[Frames]) -> list[list[Scored]]:
        """For up to `batch_size` clips, each one's captions and their scores, best first."""
        if not clips:
            return []
        cache, _ = self.model(self._stack([clip.values for clip in clips]), None, self.run)
        found = self._say(beam_search, cache)
        if not all(found):
            raise SimtlError("the model gives no caption any probability: its weights are damaged")
        if not self.decoding.samples or self.decoding.beams == 1:
            return found
        drawn = self._say(sample, cache)
        return [by_consensus(*both) for both in zip(found, drawn, strict=True)]

    def _say(self, search: Search, cache: DecoderCache) -> list[list[Scored]]:
        unused = DecoderCache(cache.audio)
        found = search(self.model.bart, unused, self.vocabulary, self.decoding, self.run)
        return [[(self.vocabulary.decode(h.tokens), h.score) for h in clip] for clip in found]

    @torch.no_grad()
    def embed(self, features: Sequence[Tensor], text: bool = False) -> Tensor:
        """Clips' frames or captions' token states -> (rows, width) of unit length, on the CPU."""
        projection = self.model.text_projection if text else self.model.audio_projection
        assert projection is not None
        if not features:
            return torch.empty(0, self.model.config.bart.width)
        states = self.model.final_states(self._stack(features), projection, self.run)
        return F.normalize(states.float()).cpu()

    def _stack(self, features: Sequence[Tensor]) -> Tensor:
        steps = self.model.config.steps
        return torch.stack([resample_steps(rows, steps) for rows in features]).to(self.device)
