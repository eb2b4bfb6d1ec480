"""TRANSLATOR: a recurrence over the steps of a clip or caption.

    c = x + LN(slot_attention(conv(x), h))      context attention block
    h = c + LN(attention(conv(c), X))           global attention block
    h = h + LN(slot_attention(h, e))            decoder layers only
    y = h + FFN(LN(h))

`X` is the whole input, `x` a layer's input at one step, `h` its state from the step before, and
`e` the last encoder layer's output. No layer reads the state of a later one, so each finishes all
steps before the next begins, and what does not depend on `h` is computed for all steps at once.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.model.attention import Attention, split_heads

START_GAIN = 0.1  # the module starts as nearly an identity


class ConvLinear(nn.Module):
    """A convolution along the features of each vector, then a linear layer."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(1, 1, kernel, padding="same")
        self.linear = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.linear(self.conv(x.reshape(-1, 1, x.shape[-1])).view_as(x))
        return y


class Block(nn.Module):
    """An attention block. The layer calls `query`, `key` and `value` when their inputs exist."""

    def __init__(self, width: int, kernel: int | None) -> None:
        super().__init__()
        self.query = nn.Linear(width, width) if kernel is None else ConvLinear(width, kernel)
        self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(3))
        self.attention, self.norm = Attention(), nn.LayerNorm(width)
        nn.init.constant_(self.norm.weight, START_GAIN)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Projected and split as `Attention` takes them -> (batch, width)"""
        y: Tensor = self.norm(self.out(self.attention(query, key, value).flatten(1)))
        return y


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, kernel: int, decoder: bool) -> None:
        super().__init__()
        self.heads = heads
        self.context, self.whole = Block(width, kernel), Block(width, kernel)
        self.cross = Block(width, None) if decoder else None
        self.ffn_norm = nn.LayerNorm(width)
        self.ffn_in, self.ffn_out = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        with torch.no_grad():
            for parameter in self.ffn_out.parameters():
                parameter.mul_(START_GAIN)

    def forward(
        self, x: Tensor, h: Tensor, whole: Tensor, encoded: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each step's output and state. `h` is (batch, width), the rest (batch, steps, width)."""
        context, cross, slots = self.context, self.cross, self.slots
        queries = context.query(x).unbind(1)
        keys = split_heads(self.whole.key(whole), self.heads).contiguous()
        values = split_heads(self.whole.value(whole), self.heads).contiguous()
        if cross is not None:
            cross_keys, cross_values = cross.key(encoded).unbind(1), cross.value(encoded).unbind(1)

        states = []
        for t, x_t in enumerate(x.unbind(1)):
            c = x_t + context(*slots(queries[t], context.key(h), context.value(h)))
            h = c + self.whole(split_heads(self.whole.query(c)[:, None], self.heads), keys, values)
            if cross is not None:
                h = h + cross(*slots(cross.query(h), cross_keys[t], cross_values[t]))
            states.append(h)
        h = torch.stack(states, 1)
        return h + self.ffn_out(F.gelu(self.ffn_in(self.ffn_norm(h)))), h

    def slots(self, *vectors: Tensor) -> list[Tensor]:
        """Cut (batch, width) into slots that attend to each other: (batch, 1, slots, slot width).

        Uncut, there would be one key, a softmax of 1, and no gradient for the query and key.
        """
        return [vector.view(len(vector), 1, self.heads, -1) for vector in vectors]


class Translator(nn.Module):
    def __init__(self, width: int, heads: int, kernel: int, encoders: int, decoders: int) -> None:
        super().__init__()
        self.encoders = encoders
        self.layers = nn.ModuleList(
            Layer(width, heads, kernel, decoder=i >= encoders) for i in range(encoders + decoders)
        )

    def forward(self, whole: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, steps, width) -> the last layer's outputs and states, both in that shape."""
        x, encoded, start = whole, whole, torch.zeros_like(whole[:, 0])
        for depth, layer in enumerate(self.layers, 1):
            x, states = layer(x, start, whole, encoded)
            if depth == self.encoders:  # the decoder layers start over, from the final state
                x, encoded, start = whole, x, states[:, -1]
        return x, states
