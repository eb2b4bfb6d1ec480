"""Multiplying by one matrix many times, with a single product for its gradient.

In a recurrence, autograd builds a full gradient for every weight at every step and adds them up.
Here each step hands its output's gradient to a placeholder. All placeholders come from one node,
which autograd reaches last, and which multiplies all their gradients by all the inputs at once.
The backward pass changes nothing, so it can run any number of times.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from simtl.fast.products import SMALL_WEIGHT, Product, compute_dtype, linear, pack


class Deferred:
    """`x @ weight.mT + bias`, for up to `uses` inputs (..., rows, in) of one shape.

    `weight` is (out, in), or has the same leading axes as the inputs.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, uses: int) -> None:
        self.dtype = compute_dtype(weight)
        self.weight, self.bias, self.uses = weight, bias, uses
        self.inputs: list[Tensor] = []
        self.placeholders: Iterator[Tensor] | None = None
        self.products = _Products(weight.detach().to(self.dtype), bias)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.placeholders is None:
            like = x.new_empty(()).expand(self.uses, *x.shape[:-1], self.weight.shape[-2])
            self.placeholders = iter(_Collect.apply(self.weight, self.bias, self.inputs, like))
        self.inputs.append(x.detach())
        y: Tensor = _Multiply.apply(x, next(self.placeholders), self.products)
        return y


class _Products:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight = weight
        self.forward = _times(weight, bias)

    @cached_property
    def backward(self) -> Product:
        return _times(self.weight.mT, None)


def _times(weight: Tensor, bias: Tensor | None) -> Product:
    if weight.ndim == 2 and weight.numel() >= SMALL_WEIGHT:
        return pack(weight, bias, weight.dtype)
    matrices = weight.mT
    if bias is None:
        return lambda x: x @ matrices
    shift = bias.detach().to(weight.dtype).unsqueeze(-2)
    return lambda x: (x @ matrices).add_(shift)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, placeholder: Tensor, products: _Products) -> Tensor:
        ctx.products = products
        return products.forward(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        return ctx.products.backward(grad) if ctx.needs_input_grad[0] else None, grad, None


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor | None, inputs: list[Tensor], like: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.inputs = inputs
        return like.detach().unbind()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        x, grad = torch.cat(ctx.inputs, -2), torch.cat(grads[: len(ctx.inputs)], -2)
        weight_grad = linear(grad.T, x.T) if x.ndim == 2 else grad.mT @ x
        return weight_grad, grad.sum(-2) if ctx.needs_input_grad[1] else None, None, None
