"""Multiplying by one matrix many times, with a single product for its gradient.

In a recurrence, autograd builds a full gradient for every weight at every step and adds them up.
Here each step only notes its input and its output's gradient, and one large product follows.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from simtl.fast.kernels import linear

Notes = list[tuple[Tensor, Tensor]]


class Reused:
    """`x @ weight.mT + bias` for x (groups, rows, in) and weight (groups, out, in).

    A bias marks a layer's weights, whose groups (the twins) hold equal values: one product then
    serves all rows, and only the gradients stay apart.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.notes: Notes = []
        self.weight, self.bias = _Collect.apply(weight, bias, self.notes)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = _Multiply.apply(x, self.weight, self.bias, self.notes)
        return y


def forgetting(make: Callable[[], Tensor], use: Callable[[Tensor], Tensor]) -> Tensor:
    """`use(make())`, whose backward pass calls `make` again instead of holding on to its result."""
    x = make()
    address = x.data_ptr()
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: saved.shape if saved.data_ptr() == address else saved,
        lambda kept: kept if isinstance(kept, Tensor) else make().view(kept),
    ):
        return use(x)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, notes: Notes) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.notes, ctx.equal_groups = notes, bias is not None
        return torch.bmm(x, weight.mT) if bias is None else linear(x, weight[0], bias[0])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None, None, None]:
        (x, weight), grad = ctx.saved_tensors, grads[0].contiguous()
        ctx.notes.append((x, grad))
        if not ctx.needs_input_grad[0]:
            return None, None, None, None
        return grad @ (weight[0] if ctx.equal_groups else weight), None, None, None


class _Collect(torch.autograd.Function):
    """An identity upstream of every use, so autograd reaches it after all of them."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor | None, notes: Notes
    ) -> tuple[Tensor, Tensor | None]:
        ctx.set_materialize_grads(False)
        ctx.notes = notes
        return weight, bias

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, Tensor | None, None]:
        x, grad = (torch.cat(t, 1) if len(t) > 1 else t[0] for t in zip(*ctx.notes, strict=True))
        ctx.notes.clear()
        return grad.mT @ x, grad.sum(1) if ctx.needs_input_grad[1] else None, None
