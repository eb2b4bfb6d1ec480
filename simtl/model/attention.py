"""Attention, as a module of its own so that a hook can see its queries and keys."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Attention(nn.Module):
    product = staticmethod(F.scaled_dot_product_attention)

    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout

    def forward(self, query: Tensor, key: Tensor, value: Tensor, causal: bool = False) -> Tensor:
        """Each is (batch, heads, its length, head width). The result has the query's shape."""
        dropout = self.dropout if self.training else 0.0
        return self.product(query, key, value, dropout_p=dropout, is_causal=causal)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(batch, length, width) -> (batch, heads, length, head width)"""
    return torch.unflatten(x, 2, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)
