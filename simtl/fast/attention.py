"""Attention over a few dozen keys, where plain products beat a CPU's fused kernel."""

import torch
from torch import Tensor

from simtl.fast.deferred import Deferred
from simtl.fast.dropout import dropout
from simtl.model import attention


class Attention(attention.Attention):
    uses = 0  # set by a recurrence that will attend this often to the same keys and values
    deferred: tuple[Deferred, Deferred] | None = None

    def forward(self, query: Tensor, key: Tensor, value: Tensor, causal: bool = False) -> Tensor:
        if torch.compiler.is_compiling() or not (query.is_cpu or self.uses):
            return super().forward(query, key, value, causal)
        if not query.is_cpu:
            return self._reusing(query, key, value)
        # Products this small are slower in bf16, and `torch.autocast` costs as much as they do.
        autocast = torch.is_autocast_enabled("cpu")
        torch.set_autocast_enabled("cpu", False)
        try:
            return self._on_cpu(query.float() if autocast else query, key, value, causal)
        finally:
            torch.set_autocast_enabled("cpu", autocast)

    def _on_cpu(self, query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
        if self.uses:
            return self._reusing(query, key, value)
        key, value = key.type_as(query), value.type_as(query)
        if not torch.is_grad_enabled():
            return super().forward(query, key, value, causal)
        logits = query * query.shape[-1] ** -0.5 @ key.mT
        if causal:
            logits = logits + torch.full(logits.shape[-2:], -torch.inf).triu(1)
        return dropout(logits.softmax(-1), self.dropout if self.training else 0) @ value

    def _reusing(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.deferred is None:
            key, value = key.type_as(query) * query.shape[-1] ** -0.5, value.type_as(query).mT
            self.deferred = Deferred(key, None, self.uses), Deferred(value, None, self.uses)
        match, mix = self.deferred
        return mix(match(query).softmax(-1))
