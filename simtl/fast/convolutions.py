"""Faster forms of frozen convolutions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.fast.products import pack

TILE, SPAN = 4, 6  # 4 x 4 outputs read 6 x 6 inputs
POINTS = 0, 1, -1, 0.5, -2  # and infinity; these round least
# With fewer channels, changing the basis eats the gain. With more, reading 4x the weights does.
WINOGRAD_OUTPUTS = range(128, 1025)
DEEP = 512  # from so many inputs on, the weights outweigh the image


def prepare_convolutions(network: nn.Module, dtype: torch.dtype) -> None:
    """Autocast would convert a frozen weight again on every call."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


def fast_convolution(conv: nn.Conv2d, dtype: torch.dtype) -> nn.Module:
    """A 3 x 3 convolution, padded by one, and the ReLU that follows it."""
    assert conv.bias is not None
    weight, bias = conv.weight.detach().to(dtype), conv.bias.detach().to(dtype)
    direct_is_faster = not weight.is_cpu or torch.backends.cpu.get_cpu_capability() == "AVX512"
    if not direct_is_faster and dtype == torch.float32 and conv.out_channels in WINOGRAD_OUTPUTS:
        return Winograd(weight, bias)
    if weight.is_cpu and conv.in_channels >= DEEP:
        return Unfolded(weight, bias)
    return nn.Sequential(conv, nn.ReLU(inplace=True))


class Unfolded(nn.Module):
    """A linear layer on each neighbourhood. The stock one rearranges its weights on every call."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.linear = pack(weight.permute(0, 2, 3, 1).flatten(1), bias, weight.dtype)

    def forward(self, x: Tensor) -> Tensor:
        patches = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).unfold(1, 3, 1).unfold(2, 3, 1)
        y = self.linear(patches.permute(0, 1, 2, 4, 5, 3).flatten(3))
        return y.relu_().permute(0, 3, 1, 2)


class Winograd(nn.Module):
    """36 products for a tile instead of 144 (Lavin and Gray 2016). Too coarse for bf16."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.into, self.back = _squared(_powers(SPAN).inverse().T), _squared(_powers(TILE).T)
        taps = _squared(_powers(3))
        outputs, inputs = weight.shape[:2]
        self.weight = (taps @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, inputs, outputs)
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        edges = 0, 0, 1, 1 + -width % TILE, 1, 1 + -height % TILE
        tiles = F.pad(x.permute(0, 2, 3, 1), edges).unfold(1, SPAN, TILE).unfold(2, SPAN, TILE)
        down, across = tiles.shape[1:3]
        values = self.into @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(SPAN**2, -1)
        products = values.view(SPAN**2, -1, channels) @ self.weight
        y = (self.back @ products.flatten(1)).view(TILE, TILE, batch, down, across, -1)
        y = y.permute(2, 3, 0, 4, 1, 5).reshape(batch, down * TILE, across * TILE, -1)
        return (y[:, :height, :width] + self.bias).relu_().permute(0, 3, 1, 2)


def _squared(matrix: Tensor) -> Tensor:
    """What it does along one axis, done along both."""
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


def _powers(terms: int) -> Tensor:
    """(6, terms): a polynomial's coefficients -> its values at the points."""
    finite = torch.tensor(POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms)[-1:]])
