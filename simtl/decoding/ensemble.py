"""Several models that decode as one, by the mean of their probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from simtl.model import Decoder, KVCache


@dataclass
class EnsembleCache:
    members: list[KVCache]

    def select(self, rows: Tensor, clips: Tensor | None = None) -> None:
        for member in self.members:
            member.select(rows, clips)


class Ensemble(Decoder):
    """Its `memory` is the members' own, each of `shapes` (steps, width), flattened and joined."""

    def __init__(self, decoders: Sequence[Decoder], shapes: Sequence[torch.Size]) -> None:
        super().__init__()
        self.decoders, self.shapes = decoders, shapes

    def start(self, memory: Tensor) -> EnsembleCache:
        parts = memory.split([shape.numel() for shape in self.shapes], 1)
        members = zip(self.decoders, parts, self.shapes, strict=True)
        return EnsembleCache([d.start(part.unflatten(1, shape)) for d, part, shape in members])

    def step(self, tokens: Tensor, kv_cache: EnsembleCache) -> Tensor:
        members = zip(self.decoders, kv_cache.members, strict=True)
        logits = [decoder.step(tokens, cache).float() for decoder, cache in members]
        return torch.stack(logits).log_softmax(-1).logsumexp(0)
