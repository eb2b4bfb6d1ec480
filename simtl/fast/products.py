"""Matrix products on a CPU, by the route that suits their size and the processor.

oneDNN's packed and int8 products have no public name in PyTorch. They are the operators that
torch.compile and torchao lower to, and tests/fast fails if they change.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Product = Callable[[Tensor], Tensor]
USUAL_ROWS = 128  # packed weights suit this many best
FEW_ROWS, MANY_ROWS = 32, 256
SMALL_WEIGHT = 2**17  # elements; below it, a detour costs more than it saves
SMALL_PRODUCT = 2**22  # multiplications; the same
ZERO = 128  # int8 inputs are unsigned


def compute_dtype(weight: Tensor) -> torch.dtype:
    device = "cpu" if weight.is_cpu else weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with gradients. In fp32 that calls MKL, which uses AVX-512 only on Intel."""
    fp32 = weight.is_cpu and x.dtype == compute_dtype(weight) == torch.float32
    if fp32 and x.numel() * len(weight) >= SMALL_PRODUCT and _has_avx512():
        return _Linear.apply(x, weight, bias)  # type: ignore[no-any-return]
    return F.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn(weight, bias, weight.dtype, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        rows, inputs = grad.reshape(-1, len(weight)), x.reshape(-1, x.shape[-1])
        return (
            linear(grad, weight.T) if wanted[0] else None,
            linear(rows.T, inputs.T) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


def pack(weight: Tensor, bias: Tensor | None, dtype: torch.dtype, int8: bool = False) -> Product:
    """`F.linear(x, weight, bias)` in `dtype` and without gradients, as a function of `x`."""
    weight, bias = weight.detach(), None if bias is None else bias.detach().to(dtype)
    if not weight.is_cpu or weight.numel() < SMALL_WEIGHT or not _has_onednn(dtype):
        return partial(_stock, weight.to(dtype), bias)
    if int8:
        return _quantised(weight.float(), bias, _weight_levels())
    weight = weight.to(dtype)
    if dtype == torch.bfloat16 or _has_avx512():
        weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), USUAL_ROWS)
        return partial(_onednn, weight, bias, dtype)
    return partial(_by_rows, weight, bias)  # with AVX2, packing only costs time and memory


def _stock(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return F.linear(x.to(weight.dtype), weight, bias)


def _onednn(weight: Tensor, bias: Tensor | None, dtype: torch.dtype, x: Tensor) -> Tensor:
    x = x if x.dtype == dtype else x.type(dtype)
    y: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return y


def _by_rows(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """`F.linear`'s own route through BLAS suits only many rows."""
    rows = x.shape[:-1].numel()
    if rows > MANY_ROWS:
        return _stock(weight, bias, x)
    if rows > FEW_ROWS:
        return _onednn(weight, bias, weight.dtype, x)
    columns = x.flatten(0, -2).T if x.ndim > 1 else x[:, None]  # weights first: up to 3x faster
    y = weight @ columns if bias is None else torch.addmm(bias[:, None], weight, columns)
    return y.T.contiguous().view(*x.shape[:-1], len(weight))


def _quantised(weight: Tensor, bias: Tensor | None, levels: int) -> Product:
    """A scale for each output and for each row of `x`, so no row depends on its batch."""
    scales = _peaks(weight) / levels
    rounded = (weight / scales).round_().to(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(rounded, [USUAL_ROWS, weight.shape[1]])
    weights = packed, scales[:, 0], torch.zeros(len(weight), dtype=torch.long)
    offset = torch.tensor(ZERO + 0.5)  # the conversion below rounds down

    def product(x: Tensor) -> Tensor:
        x = x.float()
        steps = _peaks(x).div_(ZERO - 1)
        unsigned = (x / steps).add_(offset).to(torch.uint8)
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1.0, ZERO, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(steps) if bias is None else torch.addcmul(bias, y, steps, out=y)

    return product


def _peaks(x: Tensor) -> Tensor:
    return x.abs().amax(-1, keepdim=True).clamp_min_(1e-12)


@cache
def _weight_levels() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which only 7-bit weights fit."""
    ones = torch.ones(64, 64)
    return 127 if _quantised(ones, None, 127)(ones).min() > 63 else 63


def _has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and _has_onednn(torch.float32)


def _has_onednn(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    has_bf16 = torch.ops.mkldnn._is_mkldnn_bf16_supported
    return dtype == torch.float32 or (dtype == torch.bfloat16 and bool(has_bf16()))
