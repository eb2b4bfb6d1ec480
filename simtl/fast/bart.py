"""BART with less copying of its cache, and with no work on padding, which is half of a batch."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.fast.linear import is_hooked
from simtl.model import bart
from simtl.model.attention import merge_heads, split_heads

MULTIPLE = 32  # of tokens; oneDNN compiles a kernel for every new shape


class Layout(NamedTuple):
    """Between padded (rows, length, width) and packed (1, tokens, width)."""

    real: Tensor  # (tokens,): each one's place among the padded
    slots: Tensor  # (rows, length): each one's place among the packed; any, for padding

    def pad(self, x: Tensor) -> Tensor:
        return x[0].index_select(0, self.slots.flatten()).view(*self.slots.shape, -1)

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.real)[None]


class MultiHeadAttention(bart.MultiHeadAttention):
    layout: Layout | None = None  # set while its input is packed

    def keys_values(self, x: Tensor) -> bart.KeysValues:
        if (layout := self.layout) is None:
            # A CPU attends in fp32, so its cache is kept in fp32 and not converted at every token.
            return [t.type_as(x) if t.is_cpu else t for t in super().keys_values(x)]
        return [split_heads(layout.pad(p(x)), self.heads) for p in (self.k_proj, self.v_proj)]

    def extend(self, past: Tensor, rows: Tensor | None, new: Tensor) -> Tensor:
        """In one copy, not two."""
        if rows is None or torch.is_grad_enabled():
            return super().extend(past, rows, new)
        both = new.new_empty(*new.shape[:2], past.shape[2] + new.shape[2], new.shape[3])
        torch.index_select(past, 0, rows, out=both[:, :, : past.shape[2]])
        both[:, :, past.shape[2] :] = new
        return both

    def forward(self, x: Tensor, key: Tensor, value: Tensor, causal: bool = False) -> Tensor:
        if (layout := self.layout) is None:
            return super().forward(x, key, value, causal)
        query = split_heads(layout.pad(self.q_proj(x)).view(len(key), -1, x.shape[2]), self.heads)
        y: Tensor = self.out_proj(
            layout.pack(merge_heads(self.attention(query, key, value, causal)))
        )
        return y


class Bart(bart.Bart):
    def forward(self, memory: Tensor, tokens: Tensor, keep: Tensor | None = None) -> Tensor:
        stack = self.decoder
        parts = [m for m in stack.modules() if isinstance(m, bart.MultiHeadAttention)]
        packable = [part for part in parts if type(part) is MultiHeadAttention]
        if keep is None or packable != parts or any(map(is_hooked, stack.modules())):
            return super().forward(memory, tokens, keep)

        needed = keep.flip(1).cumsum(1).flip(1) > 0  # all up to a row's last kept token
        slots = (needed.flatten().cumsum(0) - 1).clamp_min(0).view_as(needed)
        layout = Layout(_rounded_up(needed.flatten().nonzero()[:, 0]), slots)
        positions = bart.POSITION_OFFSET + layout.real % tokens.shape[1]
        x = F.embedding(tokens.flatten()[layout.real], self.lm_head.weight)
        x = stack.dropout(stack.layernorm_embedding(x + stack.embed_positions(positions)))[None]
        audio = self.start(memory).audio
        try:
            for part in packable:
                part.layout = layout
            for layer, keys_values in zip(stack.layers, audio, strict=True):
                x, _ = layer(x, keys_values)
        finally:
            for part in packable:
                part.layout = None
        kept = slots[keep]
        logits: Tensor = self.lm_head(x[0].index_select(0, _rounded_up(kept)))
        return logits[: len(kept)]


def _rounded_up(places: Tensor) -> Tensor:
    return F.pad(places, (0, -len(places) % MULTIPLE))
