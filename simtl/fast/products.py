"""Matrix products on a CPU, by the route that suits their size and the processor.

oneDNN's packed and int8 products have no public name in PyTorch. They are the operators that
torch.compile and torchao lower to, and tests/fast fails if they change.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.hardware import has_onednn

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
    large = weight.is_cpu and weight.numel() >= SMALL_WEIGHT
    if large and int8:
        return _quantised(weight.float(), bias)
    weight = weight.to(dtype)
    if not (large and has_onednn(dtype)):
        return partial(_stock, weight, bias)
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


def _quantised(weight: Tensor, bias: Tensor | None) -> Product:
    """A scale for each output and for each row of `x`, so no row depends on its batch."""
    # Equalise the columns: a transformer's largest inputs tend to meet its smallest weights.
    norms = weight.norm(dim=0).clamp_min_(1e-12)
    weight = weight / norms
    # Without VNNI, two neighbouring products are summed in 16 bits, which hold 255 x 128.
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    scales = _peaks(weight).maximum(_peaks(pairs)) / 126  # rounding may add one
    rounded = weight.div_(scales).round_().to(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(rounded, [USUAL_ROWS, weight.shape[1]])
    weights = packed, scales[:, 0], torch.zeros(len(weight), dtype=torch.long)
    offset = torch.tensor(ZERO + 0.5)  # the conversion below rounds down

    def product(x: Tensor) -> Tensor:
        x = x * norms
        steps = _peaks(x).div_(ZERO - 1)
        unsigned = x.div_(steps).add_(offset).to(torch.uint8)
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1.0, ZERO, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(steps) if bias is None else torch.addcmul(bias, y, steps, out=y)

    return product


def _peaks(x: Tensor) -> Tensor:
    return x.abs().amax(-1, keepdim=True).clamp_min_(1e-12)


def _has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and has_onednn(torch.float32)
