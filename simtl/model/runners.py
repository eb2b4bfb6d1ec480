"""How layers are computed. The model says `run(layer, x)`; the runner picks the fast way.

Products are computed in the runner's `dtype`. Norms, attention and residuals stay in fp32.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.fast.kernels import PackedLinear, draw_dropout, dropout, packs_in_place
from simtl.model.conv_linear import ConvLinear
from simtl.model.deferred import Reused, forgetting

Map = Callable[[Tensor], Tensor]


class Runner(ABC):
    """Prepares each layer on first use, so it is good only while the weights stay as they are."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        self._prepared: dict[nn.Module, Map] = {}

    def __call__(self, layer: nn.Module, x: Tensor) -> Tensor:
        if layer not in self._prepared:
            self._prepared[layer] = self._prepare(layer)
        return self._prepared[layer](x)

    def each(self, layers: tuple[nn.Linear, ...], x: Tensor) -> Sequence[Tensor]:
        """What layers of one size make of one input."""
        return [self(layer, x) for layer in layers]

    def attend(
        self, qkv: Sequence[Tensor], heads: int, mask: Tensor | None = None, rate: float = 0.0
    ) -> Tensor:
        """Queries, keys and values, each (groups, its own length, width) -> the queries' shape."""
        q, k, v = (t.float().view(*t.shape[:2], heads, -1).transpose(1, 2) for t in qkv)
        return self._attend(q, k, v, mask, rate).transpose(1, 2).flatten(2)

    def feed_forward(self, up: nn.Linear, down: nn.Linear, x: Tensor, rate: float = 0.0) -> Tensor:
        return self(down, self.dropout(F.gelu(self(up, x)), rate))

    @abstractmethod
    def _prepare(self, layer: nn.Module) -> Map: ...

    @abstractmethod
    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, rate: float
    ) -> Tensor: ...

    @abstractmethod
    def reuse(self, matrices: Tensor) -> Map:
        """`x @ matrices.mT`, for matrices that many steps will multiply by."""

    @abstractmethod
    def dropout(self, x: Tensor, rate: float) -> Tensor: ...


class Inference(Runner):
    """Packed weights, no gradients. An embedding runs backwards: it scores every token."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(dtype)
        self._joined: dict[tuple[nn.Linear, ...], Map] = {}

    def each(self, layers: tuple[nn.Linear, ...], x: Tensor) -> Sequence[Tensor]:
        """As one product, where the weights have to be copied anyway."""
        if layers not in self._joined:
            if packs_in_place(layers[0].weight, self.dtype):
                return super().each(layers, x)
            weight = torch.cat([layer.weight.to(self.dtype) for layer in layers])
            bias = torch.cat([layer.bias for layer in layers])
            self._joined[layers] = PackedLinear(weight, bias, self.dtype).forward
        return self._joined[layers](x).float().chunk(len(layers), -1)

    def _prepare(self, layer: nn.Module) -> Map:
        # A clip takes thousands of these calls, so none goes through `nn.Module`'s machinery.
        if isinstance(layer, nn.LayerNorm):
            settings = layer.normalized_shape, layer.weight, layer.bias, layer.eps
            return lambda x: torch.layer_norm(x.float(), *settings)
        if isinstance(layer, ConvLinear):
            weight, bias = layer.folded(lambda parameter: parameter[None])
            return PackedLinear(weight[0], bias[0], self.dtype).forward
        assert isinstance(layer, nn.Linear | nn.Embedding)
        return PackedLinear(layer.weight, getattr(layer, "bias", None), self.dtype).forward

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, rate: float) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, mask)

    def reuse(self, matrices: Tensor) -> Map:
        return lambda x: torch.bmm(x, matrices.mT)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return x


class Training(Runner):
    """One forward and backward pass.

    A layer whose parameters are in `twins` takes audio rows followed by as many text rows. The
    gradient of the text rows goes to the twin.
    """

    def __init__(
        self, dtype: torch.dtype = torch.float32, twins: Mapping[Tensor, Tensor] | None = None
    ) -> None:
        super().__init__(dtype)
        self.twins = twins or {}

    def feed_forward(self, up: nn.Linear, down: nn.Linear, x: Tensor, rate: float = 0.0) -> Tensor:
        if not x.is_cpu:
            return super().feed_forward(up, down, x, rate)
        wide = self(up, x)
        drop = draw_dropout(wide, rate)
        return forgetting(lambda: drop(F.gelu(wide)), partial(self, down))

    def _prepare(self, layer: nn.Module) -> Map:
        if isinstance(layer, nn.LayerNorm):
            return self._norm(layer)
        if isinstance(layer, ConvLinear):
            weight, bias = (t.to(self.dtype) for t in layer.folded(self._branches))
        else:
            assert isinstance(layer, nn.Linear)
            weight, bias = (self._branches(t, self.dtype) for t in (layer.weight, layer.bias))
        multiply, dtype = Reused(weight, bias), self.dtype
        branches, outputs, inputs = weight.shape
        return lambda x: multiply(x.to(dtype).reshape(branches, -1, inputs)).view(
            *x.shape[:-1], outputs
        )

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, rate: float) -> Tensor:
        scores = q @ k.contiguous().mT * k.shape[-1] ** -0.5
        return dropout((scores if mask is None else scores + mask).softmax(-1), rate) @ v

    def _norm(self, layer: nn.LayerNorm) -> Map:
        if layer.weight not in self.twins:
            return lambda x: layer(x.float())
        gains, shifts = self._branches(layer.weight), self._branches(layer.bias)
        return lambda x: _PairedNorm.apply(x.float(), gains, shifts, layer.eps)

    def _branches(self, parameter: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """The parameter with a leading axis: itself, then its twin if it has one."""
        if parameter not in self.twins:
            return parameter.to(dtype)[None]
        pair: Tensor = _Pair.apply(parameter, self.twins[parameter], dtype)
        return pair

    def reuse(self, matrices: Tensor) -> Map:
        return Reused(matrices)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return dropout(x, rate)


class SkippingPadding(Training):
    """For (rows, positions, width) input of which about half is padding, as captions are."""

    def __init__(self, dtype: torch.dtype, real: Tensor) -> None:
        super().__init__(dtype)
        self.places = real.flatten().nonzero()[:, 0]

    def __call__(self, layer: nn.Module, x: Tensor) -> Tensor:
        if isinstance(layer, nn.Linear) and x.ndim == 3:
            return self._on_real_rows(partial(self, layer), x)
        return super().__call__(layer, x)

    def feed_forward(self, up: nn.Linear, down: nn.Linear, x: Tensor, rate: float = 0.0) -> Tensor:
        return self._on_real_rows(partial(super().feed_forward, up, down, rate=rate), x)

    def _on_real_rows(self, work: Map, x: Tensor) -> Tensor:
        y = work(x.flatten(0, 1).index_select(0, self.places))
        padded = y.new_zeros(x.shape[:2].numel(), y.shape[1]).index_copy_(0, self.places, y)
        return padded.view(*x.shape[:2], -1)


class _Pair(torch.autograd.Function):
    """`torch.stack` of two tensors that are known to be equal, without the copy."""

    @staticmethod
    def forward(ctx: Any, audio: Tensor, text: Tensor, dtype: torch.dtype) -> Tensor:
        return audio.detach().to(dtype).expand(2, *audio.shape)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        return grads[0][0], grads[0][1], None


class _PairedNorm(torch.autograd.Function):
    """One layer norm for both halves of the rows, with a gradient for each half's parameters."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gains: Tensor, shifts: Tensor, eps: float) -> Tensor:
        y, mean, inverse_spread = torch.native_layer_norm(x, x.shape[-1:], gains[0], shifts[0], eps)
        ctx.save_for_backward(x, mean, inverse_spread, gains[0], shifts[0])
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        *by_row, gain, shift = ctx.saved_tensors
        halves = [
            torch.ops.aten.native_layer_norm_backward(
                grad, x, gain.shape, *moments, gain, shift, [True] * 3
            )
            for grad, x, *moments in zip(*(t.chunk(2) for t in (grads[0], *by_row)), strict=True)
        ]
        rows, gains, shifts = zip(*halves, strict=True)
        return torch.cat(rows), torch.stack(gains), torch.stack(shifts), None
