"""Dropout from fewer random numbers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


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
