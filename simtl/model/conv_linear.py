"""A convolution along the feature axis, followed by a linear layer: together, one linear map."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.model.deferred import forgetting

BLOCK = 64  # columns folded at a time; a whole Toeplitz matrix would be mostly zeros


class ConvLinear(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(1, 1, kernel, padding="same")
        self.linear = nn.Linear(width, width)

    def folded(self, read: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The weight (branches, out, in) and bias of `linear(conv(x))`.

        `read` gives each parameter a leading axis of branches.
        """
        assert self.conv.bias is not None
        weight, taps = read(self.linear.weight), read(self.conv.weight).flatten(1)
        (branches, outputs, width), size = weight.shape, taps.shape[1]
        # Convolving the input is the same as convolving each row of weights the other way.
        band = F.pad(taps, (BLOCK - 1, BLOCK - 1)).unfold(1, BLOCK, 1).flip(1)
        edges = size // 2, (size - 1) // 2 + -width % BLOCK
        rows = forgetting(
            lambda: F.pad(weight, edges).unfold(2, BLOCK + size - 1, BLOCK).flatten(1, 2),
            lambda windows: torch.bmm(windows, band),
        ).view(branches, outputs, -1)[..., :width]
        return rows, read(self.linear.bias) + read(self.conv.bias) * weight.sum(2)
