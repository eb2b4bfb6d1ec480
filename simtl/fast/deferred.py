"""Multiplying by one matrix many times, with a single product for its gradient.

In a recurrence, autograd builds a full gradient for every weight at every step and adds them up.
Here each step hands its output's gradient to a placeholder. The placeholders come from one node,
which autograd reaches last, and which multiplies all their gradients by all the inputs at once.
The backward pass changes nothing, so it can run any number of times.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from simtl.fast.products import Product, compute_dtype, linear, pack

Made = TypeVar("Made")
USES = 32  # that share one product
_USED: ContextVar[dict[object, list[Any]] | None] = ContextVar("used", default=None)


@contextmanager
def recurrence() -> Iterator[None]:
    """A stretch of code in which no weight changes, and `reused` keeps count."""
    token = _USED.set({})
    try:
        yield
    finally:
        _USED.reset(token)


def reused(make: Callable[[], Made], *owners: object) -> Made | None:
    """From these objects' second use in a recurrence on, what `make` made for them."""
    if (used := _USED.get()) is None or not torch.is_grad_enabled():
        return None
    if (entry := used.get(key := tuple(map(id, owners)))) is None:
        used[key] = [owners]  # held, so that their ids are not given to others
        return None
    if len(entry) == 1:
        entry.append(make())
    return entry[1]  # type: ignore[no-any-return]


class Deferred:
    """`x @ weight.mT + bias`, for inputs (..., rows, in).

    `weight` is (out, in), or has the same leading axes as the inputs and no bias.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias, self.dtype = weight, bias, compute_dtype(weight)
        cast = weight.detach().to(self.dtype)
        # Of the input, and of the output's gradient. The latter is packed when it is needed.
        self.products = _times(cast, bias), cache(lambda: _times(cast.mT, None))
        self.inputs: list[Tensor] = []
        self.placeholders: tuple[Tensor, ...] = ()

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if len(self.inputs) == len(self.placeholders) or x.shape != self.inputs[0].shape:
            self.inputs = []
            like = x.new_empty(()).expand(USES, *x.shape[:-1], self.weight.shape[-2])
            self.placeholders = _Collect.apply(self.weight, self.bias, self.inputs, like)
        y: Tensor = _Multiply.apply(x, self.placeholders[len(self.inputs)], self.products)
        self.inputs.append(x.detach())
        return y


def _times(weight: Tensor, bias: Tensor | None) -> Product:
    return pack(weight, bias, weight.dtype) if weight.ndim == 2 else lambda x: x @ weight.mT


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, placeholder: Tensor, products: tuple[Product, Any]) -> Tensor:
        ctx.transposed = products[1]
        return products[0](x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        return ctx.transposed()(grad) if ctx.needs_input_grad[0] else None, grad, None


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor | None, inputs: list[Tensor], like: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.inputs, ctx.axes = inputs, weight.ndim - 2
        ctx.set_materialize_grads(False)  # a placeholder that is not used gets None
        return like.detach().unbind()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, Tensor | None, None, None]:
        pairs = [pair for pair in zip(ctx.inputs, grads, strict=False) if pair[1] is not None]
        x, grad = (
            torch.stack(each, ctx.axes).flatten(ctx.axes, -2) for each in zip(*pairs, strict=True)
        )
        weight_grad = grad.mT @ x if ctx.axes else linear(grad.T, x.T)
        return weight_grad, grad.sum(0) if ctx.needs_input_grad[1] else None, None, None
