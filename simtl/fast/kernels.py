"""Faster forms of stock operations, where PyTorch's CPU versions are slow."""

from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

USUAL_ROWS = 128  # packed weights suit this many best
FEW_ROWS, MANY_ROWS = 32, 256
SMALL_WEIGHT = 2**17  # elements; below it, choosing a route costs more than it saves
TOP_BLOCK = 128


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` without gradients. Its own route through BLAS suits only many rows."""
    if weight.is_mkldnn:
        return _onednn_linear(x, weight, bias)
    rows = x.numel() // x.shape[-1]
    if rows > MANY_ROWS or weight.numel() < SMALL_WEIGHT or not is_cpu_fp32(x):
        return F.linear(x, weight, bias)
    if rows > FEW_ROWS and has_onednn(x.dtype):
        return _onednn_linear(x, weight, bias)
    columns = x.reshape(rows, -1).T  # up to three times faster when the weights come first
    y = weight @ columns if bias is None else torch.addmm(bias[:, None], weight, columns)
    return y.T.contiguous().view(*x.shape[:-1], -1)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return cast(Tensor, torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], ""))


class PackedLinear(nn.Module):
    """A linear layer for inference, its weights laid out once as the processor reads them.

    Input of any float type is computed in `dtype`. It stays on the device of `weight`.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype, self.weight, self.ready = dtype, weight.detach(), False
        self.bias = None if bias is None else bias.detach().to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        if not self.ready:  # an encoder whose features are all cached never gets here
            self.weight, self.ready = _packed(self.weight, self.dtype), True
        return linear(x.to(self.dtype), self.weight, self.bias)


def _packed(weight: Tensor, dtype: torch.dtype) -> Tensor:
    if weight.is_mkldnn or not weight.is_cpu or not _packing_pays(dtype):
        return weight.to(dtype)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), USUAL_ROWS)
    return cast(Tensor, packed)


def packs_in_place(weight: Tensor, dtype: torch.dtype) -> bool:
    """Whether `PackedLinear` would use this very memory, and so cost nothing to make."""
    return weight.is_cpu and weight.dtype == dtype and not _packing_pays(dtype)


def is_cpu_fp32(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32


def has_onednn(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _packing_pays(dtype: torch.dtype) -> bool:
    """oneDNN beats BLAS in bf16 and with AVX-512. Elsewhere packing only costs time and memory."""
    suits = dtype == torch.bfloat16 or torch.backends.cpu.get_cpu_capability() == "AVX512"
    return suits and has_onednn(dtype)


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)` for long rows: the k best lie in the k blocks with the highest peaks."""
    rows, length = scores.shape
    if not scores.is_cpu or length < 4 * k * TOP_BLOCK:
        return scores.topk(k)
    blocks = scores.unfold(1, TOP_BLOCK, TOP_BLOCK).amax(2).topk(k).indices
    inside = (blocks[..., None] * TOP_BLOCK + torch.arange(TOP_BLOCK)).flatten(1)
    left_over = torch.arange(length - length % TOP_BLOCK, length).expand(rows, -1)
    places = torch.cat([inside, left_over], 1)
    best, picks = scores.gather(1, places).topk(k)
    return best, places.gather(1, picks)


def dropout(x: Tensor, rate: float) -> Tensor:
    return draw_dropout(x, rate)(x) if x.is_cpu else F.dropout(x, rate)


def draw_dropout(x: Tensor, rate: float) -> Callable[[Tensor], Tensor]:
    """One dropout for CPU tensors like `x`. Each 64-bit draw decides four elements, not one."""
    if rate == 0:
        return lambda x: x
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    lots = draws.view(torch.int16)[: x.numel()].view(x.shape)
    dropped = round(rate * 2**16)
    keep = lots.ge_(dropped - 2**15).to(torch.uint8)  # it is held until the backward pass
    return lambda x: (x * keep).mul_(2**16 / (2**16 - dropped))
