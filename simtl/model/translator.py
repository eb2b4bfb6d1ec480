"""TRANSLATOR: a recurrence over the steps of a clip or caption.

    c = x + LN(slot_attention(conv(x), h))      context attention block
    h = c + LN(attention(conv(c), X))           global attention block
    h = h + LN(slot_attention(h, e))            decoder layers only
    y = h + FFN(LN(h))

No layer reads the state of a later one, so each finishes all steps before the next begins, and
whatever does not depend on `h` is computed for all steps at once.
"""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn

from simtl.model.conv_linear import ConvLinear
from simtl.model.runners import Runner

START_GAIN = 0.1  # the module starts as nearly an identity


class Block(nn.Module):
    """The weights of one attention block."""

    def __init__(self, width: int, kernel: int | None) -> None:
        super().__init__()
        self.query = nn.Linear(width, width) if kernel is None else ConvLinear(width, kernel)
        self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(3))
        self.norm = nn.LayerNorm(width)
        nn.init.constant_(self.norm.weight, START_GAIN)

    def keys_values(self, x: Tensor, run: Runner) -> Sequence[Tensor]:
        return run.each((self.key, self.value), x)

    def finish(self, attended: Tensor, run: Runner) -> Tensor:
        return run(self.norm, run(self.out, attended))


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, kernel: int, decoder: bool) -> None:
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.context, self.whole = Block(width, kernel), Block(width, kernel)
        self.cross = Block(width, None) if decoder else None
        self.ffn_norm = nn.LayerNorm(width)
        self.ffn_in, self.ffn_out = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        for parameter in self.ffn_out.parameters():
            parameter.data *= START_GAIN

    def forward(self, x: Tensor, h: Tensor, whole: Tensor, encoded: Tensor, run: Runner) -> Tensor:
        """The state after each step. `h` is (rows, width), the rest (rows, steps, width)."""
        context, cross = self.context, self.cross
        queries = run(context.query, x).unbind(1)
        keys, values = (
            rearrange(t, "b t (h d) -> (b h) t d", h=self.heads).float()
            for t in self.whole.keys_values(whole, run)
        )
        match, mix = run.reuse(keys * self.scale), run.reuse(values.mT)
        if cross is not None:
            cross_keys, cross_values = (t.unbind(1) for t in cross.keys_values(encoded, run))

        states = []
        for t, x_t in enumerate(x.unbind(1)):
            recalled = self.attend_slots(run, queries[t], *context.keys_values(h, run))
            c = x_t + context.finish(recalled, run)
            query = run(self.whole.query, c).float().view(len(keys), 1, -1)
            h = c + self.whole.finish(mix(match(query).softmax(-1)).view(c.shape), run)
            if cross is not None:
                aligned = self.attend_slots(
                    run, run(cross.query, h), cross_keys[t], cross_values[t]
                )
                h = h + cross.finish(aligned, run)
            states.append(h)
        return torch.stack(states, 1)

    def attend_slots(self, run: Runner, *qkv: Tensor) -> Tensor:
        """Attention between two vectors cut into slots. Uncut, the softmax would always be 1."""
        return run.attend([t.view(len(t), self.heads, -1) for t in qkv], heads=1).flatten(1)

    def feed_forward(self, states: Tensor, run: Runner) -> Tensor:
        return states + run.feed_forward(self.ffn_in, self.ffn_out, run(self.ffn_norm, states))


class Translator(nn.Module):
    def __init__(self, width: int, heads: int, kernel: int, encoders: int, decoders: int) -> None:
        super().__init__()
        self.encoders = encoders
        self.layers = nn.ModuleList(
            Layer(width, heads, kernel, decoder=i >= encoders) for i in range(encoders + decoders)
        )

    def forward(self, whole: Tensor, outputs: int, run: Runner) -> tuple[Tensor, Tensor]:
        """(rows, steps, width) -> the first `outputs` rows in that shape, and every final state.

        The other rows are captions, of which only the final state is used.
        """
        x, encoded, start = whole, whole, torch.zeros_like(whole[:, 0])
        for depth, layer in enumerate(self.layers, 1):
            assert isinstance(layer, Layer)
            states = layer(x, start, whole, encoded, run)
            x = layer.feed_forward(states[:outputs] if depth == len(self.layers) else states, run)
            if depth == self.encoders:
                x, encoded, start = whole, x, states[:, -1]
        return x, states[:, -1]

    def text_parameters(self) -> list[nn.Parameter]:
        """What shapes the final state: all but the last FFN."""
        last_ffn = f"layers.{len(self.layers) - 1}.ffn_"
        return [p for name, p in self.named_parameters() if not name.startswith(last_ffn)]
