"""TRANSLATOR's layer, with the gradients of all that its steps reuse deferred to the end."""

import torch
from torch import Tensor

from simtl.fast.attention import Attention
from simtl.fast.deferred import Deferred
from simtl.fast.linear import Projection, is_hooked
from simtl.model import translator


class Layer(translator.Layer):
    def forward(
        self, x: Tensor, h: Tensor, whole: Tensor, encoded: Tensor
    ) -> tuple[Tensor, Tensor]:
        blocks = [block for block in (self.context, self.whole, self.cross) if block is not None]
        plain = all(type(block) is translator.Block for block in blocks)
        # Inference leaves the modules as they are, since several threads may be running it.
        if torch.compiler.is_compiling() or not (plain and torch.is_grad_enabled()):
            return super().forward(x, h, whole, encoded)

        steps, attention = x.shape[1], self.whole.attention
        in_loop = [self.context.key, self.context.value, self.whole.query]
        in_loop += [block.out for block in blocks] + ([self.cross.query] if self.cross else [])
        projections = [m for m in in_loop if isinstance(m, Projection) and m.sources()]
        try:
            for projection in projections:
                projection.deferred = Deferred(*projection.matrix(), steps)
            # A hook could hand it other keys at each step.
            if type(attention) is Attention and not (is_hooked(attention) or is_hooked(self.whole)):
                attention.uses = steps
            return super().forward(x, h, whole, encoded)
        finally:
            for projection in projections:
                projection.deferred = None
            if type(attention) is Attention:
                attention.uses, attention.deferred = 0, None
