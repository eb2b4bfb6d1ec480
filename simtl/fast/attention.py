"""Attention over a few dozen keys, where plain products beat a CPU's fused kernel."""

import torch
from torch import Tensor

from simtl.fast.decoder import dropout
from simtl.fast.deferred import Deferred
from simtl.model import attention


class Attention(attention.Attention):
    uses = 0  # set by a recurrence that will attend this often to the same keys and values
    deferred: tuple[Deferred, Deferred] | None = None

    def forward(self, query: Tensor, key: Tensor, value: Tensor, causal: bool = False) -> Tensor:
        scale = query.shape[-1] ** -0.5
        if self.uses:
            if self.deferred is None:
                pair = key * scale, value.mT
                self.deferred = (
                    Deferred(pair[0], None, self.uses),
                    Deferred(pair[1], None, self.uses),
                )
            match, mix = self.deferred
            return mix(match(query).softmax(-1))
        fused_is_faster = query.dtype == torch.float32 and not torch.is_grad_enabled()
        if not query.is_cpu or fused_is_faster or torch.compiler.is_compiling():
            return super().forward(query, key, value, causal)
        logits = (query @ key.mT).float() * scale
        if causal:
            logits = logits + torch.full(logits.shape[-2:], -torch.inf).triu(1)
        weights = logits.softmax(-1).type_as(value)
        return dropout(weights, self.dropout if self.training else 0) @ value
