"""Faster linear layers, convolutions, dropout and attention products, and the swap itself.

Each is a subclass with the same parameters and results. None replaces a `forward` of `model/`, so
an edit there runs whether or not the model is accelerated.
"""

from typing import Any, Self, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.fast.deferred import Deferred, recurrence, reused
from simtl.fast.products import Product, compute_dtype, linear, pack
from simtl.model import attention, translator

Model = TypeVar("Model", bound=nn.Module)
BLOCK = 64  # outputs of a convolution that one product gives


class LinearMap(nn.Module):
    """Packs its matrix for inference, and defers its gradient in a recurrence.

    The packed copy is made again when the weights are changed or moved. A change through `.data`
    cannot be seen, so call `eval()` after one.
    """

    int8 = False
    packed: tuple[object, Product] | None = None  # with what it was made from

    def matrix(self) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError

    def multiply(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return F.linear(x, *self.matrix())
        if self.training or torch.is_grad_enabled():
            if self.packed:  # fused optimisers do not mark the weights as changed
                self.packed = None
            deferred = reused(lambda: Deferred(*self.matrix()), self)
            return deferred(x) if deferred else linear(x.contiguous(), *self.matrix())
        parameters = [p for p in self._parameters.values() if p is not None]
        dtype = compute_dtype(parameters[0])
        stamp = dtype, [(p.data_ptr(), p.is_inference() or p._version) for p in parameters]
        packed = self.packed
        if packed is None or packed[0] != stamp:
            packed = self.packed = stamp, pack(*self.matrix(), dtype, self.int8)
        return packed[1](x)

    def train(self, mode: bool = True) -> Self:
        self.packed = None
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "packed": None}  # type: ignore[no-untyped-call]


class Linear(LinearMap, nn.Linear):
    def matrix(self) -> tuple[Tensor, Tensor | None]:
        return self.weight, self.bias

    def forward(self, input: Tensor) -> Tensor:
        return self.multiply(input)


class Conv1d(LinearMap, nn.Conv1d):
    """One channel's convolution as a product with a band matrix. oneDNN wants many channels."""

    def matrix(self) -> tuple[Tensor, Tensor | None]:
        taps = F.pad(self.weight.flatten(), (0, BLOCK))
        toeplitz = taps.repeat(BLOCK)[:-BLOCK].view(BLOCK, -1)  # by striding
        return toeplitz, None if self.bias is None else self.bias.repeat(BLOCK)

    def forward(self, input: Tensor) -> Tensor:
        shape = self.weight.shape[:2], self.padding, self.padding_mode, self.dilation
        if shape != ((1, 1), "same", "zeros", (1,)):
            return super().forward(input)
        size, width = self.kernel_size[0], input.shape[-1]
        padded = F.pad(input, ((size - 1) // 2, size // 2 + -width % BLOCK))
        blocks = padded.unfold(-1, BLOCK + size - 1, BLOCK).flatten(0, -2)
        return self.multiply(blocks).view(*input.shape[:-1], -1)[..., :width]


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input


def dropout(x: Tensor, rate: float) -> Tensor:
    """On a CPU, each 64-bit draw decides four elements, not one."""
    if not x.is_cpu or not 0 < rate < 1 or torch.compiler.is_compiling():
        return F.dropout(x, rate)
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    dropped = round(rate * 2**16)
    keep = draws.view(torch.int16)[: x.numel()].view(x.shape).ge_(dropped - 2**15)
    return (x * keep.to(torch.uint8)).mul_(2**16 / (2**16 - dropped))


def attend(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """`F.scaled_dot_product_attention` over a few dozen keys, where plain products are faster."""
    if more or options.keys() - {"dropout_p", "is_causal"} or torch.compiler.is_compiling():
        return F.scaled_dot_product_attention(query, key, value, *more, **options)
    if not (query.is_cpu and torch.is_autocast_enabled("cpu")):
        return _attend(query, key, value, **options)
    # Products this small are slower in bf16, and `torch.autocast` costs as much as they do.
    torch.set_autocast_enabled("cpu", False)
    try:
        return _attend(query.float(), key, value, **options)
    finally:
        torch.set_autocast_enabled("cpu", True)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, dropout_p: float = 0, is_causal: bool = False
) -> Tensor:
    def deferred() -> tuple[Deferred, Deferred]:
        return Deferred(key.type_as(query), None), Deferred(value.type_as(query).mT, None)

    scale = query.shape[-1] ** -0.5
    plain = not (dropout_p or is_causal) and query.shape[:-2] == key.shape[:-2]
    if plain and (products := reused(deferred, key, value)):
        return products[1](products[0](query * scale).softmax(-1))
    key, value = key.type_as(query), value.type_as(query)
    if not (query.is_cpu and torch.is_grad_enabled()):
        return F.scaled_dot_product_attention(query, key, value, None, dropout_p, is_causal)
    logits = query * scale @ key.mT
    if is_causal:
        logits = logits + torch.full(logits.shape[-2:], -torch.inf).triu(1)
    return dropout(logits.softmax(-1), dropout_p) @ value


class Attention(attention.Attention):
    product = staticmethod(attend)


class Layer(translator.Layer):
    """The model's own `forward`, with its leaves told that they are in a recurrence."""

    def forward(self, *inputs: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            return super().forward(*inputs, **options)
        with recurrence():
            return super().forward(*inputs, **options)


SWAPS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: Linear,
    nn.Conv1d: Conv1d,
    nn.Dropout: Dropout,
    attention.Attention: Attention,
    translator.Layer: Layer,
}


def accelerate(model: Model, int8: bool = False) -> Model:
    """Swap leaves, in place. One that has been wrapped, as by peft, or replaced is left alone.

    With `int8`, inference on a CPU rounds its matrix products' inputs to 8 bits.
    """
    _swap(model, int8, known=True)
    return model


def _swap(module: nn.Module, int8: bool, known: bool) -> None:
    """`known`: whether the code that calls `module` is ours or transformers', not a wrapper's."""
    if known and type(module) in SWAPS:
        module.__class__ = SWAPS[type(module)]
    if isinstance(module, LinearMap):
        module.int8, module.packed = int8, None
    for child in module.children():
        package = type(child).__module__.partition(".")[0]
        _swap(child, int8, known if package == "torch" else package in ("simtl", "transformers"))
