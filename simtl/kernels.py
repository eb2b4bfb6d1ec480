"""Faster forms of two stock operations, where PyTorch's CPU versions are slow."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FEW_ROWS = 128


class PackedLinear(nn.Module):
    """A linear layer for inference, its weights laid out once as the processor reads them.

    Input of any float type is computed in `dtype`. It stays on the device of `weight`.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        if weight.is_cpu and _packing_pays(dtype):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(
                self.weight.contiguous(), FEW_ROWS
            )

    def forward(self, x: Tensor) -> Tensor:
        x, weight, bias = x.to(self.dtype), self.weight, self.bias
        if weight.is_mkldnn:
            return cast(Tensor, torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], ""))
        if not x.is_cpu or x.numel() > FEW_ROWS * x.shape[-1]:
            return F.linear(x, weight, bias)
        # With few rows, BLAS is up to three times faster when the weights come first.
        columns = x.reshape(-1, x.shape[-1]).T
        y = weight @ columns if bias is None else torch.addmm(bias[:, None], weight, columns)
        return y.T.contiguous().view(*x.shape[:-1], -1)


def _packing_pays(dtype: torch.dtype) -> bool:
    """oneDNN beats BLAS in bf16 and with AVX-512. Elsewhere packing only costs time and memory."""
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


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
