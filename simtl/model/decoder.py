"""What SimTLNet and the searches need of a language model."""

from typing import Any, Protocol

from torch import Tensor, nn


class KVCache(Protocol):
    """What a decoder keeps between tokens. Rows come clip by clip, as many for each clip."""

    def select(self, rows: Tensor, clips: Tensor | None = None) -> None:
        """Go on with these rows, which may repeat, and with only these clips if any are given."""


class Decoder(nn.Module):
    """`memory` is the encoded audio, (clips, steps, width)."""

    def forward(self, memory: Tensor, tokens: Tensor, keep: Tensor | None = None) -> Tensor:
        """Teacher forcing: (rows, length) -> logits (rows, length, vocabulary), or `logits[keep]`.

        A clip may have several rows. Padding goes at the end, and may be any token.
        """
        raise NotImplementedError

    def start(self, memory: Tensor) -> KVCache:
        """A cache with one row for each clip, and no tokens yet."""
        raise NotImplementedError

    def step(self, tokens: Tensor, kv_cache: Any) -> Tensor:
        """Read the prompt, or later one token a row. Return the next logits, (rows, vocabulary)."""
        raise NotImplementedError
