"""Linear layers that pack their weights for inference, and can defer their gradient."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.fast.products import Product, compute_dtype, linear, pack
from simtl.model import translator

BLOCK = 64  # columns folded at a time; a whole Toeplitz matrix would be mostly zeros


def is_hooked(module: nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)


class Projection(nn.Module):
    """Any module that is one linear map.

    The packed copy of its weights is made again when they are changed or moved. A change through
    `.data` cannot be seen, so call `eval()` after one.
    """

    int8 = False
    packed: tuple[object, Product] | None = None  # with what it was made from
    deferred: Product | None = None  # set by a recurrence while it runs

    def sources(self) -> list[Tensor]:
        """The parameters of the map; none if the plain `forward` must run."""
        raise NotImplementedError

    def matrix(self) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not (sources := self.sources()):
            return super().forward(x)  # type: ignore[no-any-return]
        if self.deferred:
            return self.deferred(x)
        if self.training or torch.is_grad_enabled():
            self.packed = None  # fused optimisers do not mark the weights as changed
            return linear(x, *self.matrix())
        dtype = compute_dtype(sources[0])
        stamp = dtype, [(p.data_ptr(), p.is_inference() or p._version) for p in sources]
        packed = self.packed
        if packed is None or packed[0] != stamp:
            with torch.autocast(x.device.type, enabled=False):  # it is rounded only once
                packed = self.packed = stamp, pack(*self.matrix(), dtype, self.int8)
        return packed[1](x)

    def train(self, mode: bool = True) -> Self:
        self.packed = None
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "packed": None}  # type: ignore[no-untyped-call]


class Linear(Projection, nn.Linear):
    def sources(self) -> list[Tensor]:
        return [p for p in self._parameters.values() if p is not None]

    def matrix(self) -> tuple[Tensor, Tensor | None]:
        return self.weight, self.bias


class ConvLinear(Projection, translator.ConvLinear):
    """Convolving the input is the same as convolving each row of weights the other way."""

    def sources(self) -> list[Tensor]:
        conv, linear = self.conv, self.linear
        plain = type(conv) is nn.Conv1d and type(linear) is Linear
        if not plain or is_hooked(conv) or is_hooked(linear):
            return []
        return [*conv._parameters.values(), *linear.sources()]  # type: ignore[list-item, operator]

    def matrix(self) -> tuple[Tensor, Tensor]:
        weight, taps = self.linear.weight, self.conv.weight.flatten()
        (outputs, width), size = weight.shape, len(taps)
        # Read in rows that are one shorter than what repeats, the taps move along by one.
        band = F.pad(taps.flip(0), (0, BLOCK)).repeat(BLOCK)[:-BLOCK].view(BLOCK, -1)
        padded = F.pad(weight, (size // 2, (size - 1) // 2 + -width % BLOCK))
        folded = linear(padded.unfold(1, BLOCK + size - 1, BLOCK).flatten(0, 1), band)
        assert self.conv.bias is not None
        bias = self.linear.bias + self.conv.bias * weight.sum(1)
        return folded.view(outputs, -1)[:, :width], bias
