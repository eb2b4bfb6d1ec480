"""Faster forms of two stock operations, where PyTorch's CPU versions are slow."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PackedLinear(nn.Module):
    """A linear layer for inference, its weights laid out once as the processor reads them.

    Input of any float type is computed in `dtype`. It stays on the device of `weight`.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        has_kernel = torch.backends.mkldnn.is_available() and (
            dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
        if weight.is_cpu and has_kernel:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), 128)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if not self.weight.is_mkldnn:
            return F.linear(x, self.weight, self.bias)
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return y


def dropout(x: Tensor, rate: float) -> Tensor:
    """`F.dropout`, but on the CPU each 64-bit draw decides four elements instead of one."""
    if rate == 0:
        return x
    if not x.is_cpu:
        return F.dropout(x, rate)
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    lots = draws.view(torch.int16)[: x.numel()].view(x.shape)
    dropped = round(rate * 2**16)
    keep = lots.ge_(dropped - 2**15).to(x.dtype)
    return x * keep.mul_(2**16 / (2**16 - dropped))
