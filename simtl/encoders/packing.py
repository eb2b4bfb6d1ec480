"""Preparing a frozen network's weights once for the hardware that will run it."""

import torch
from torch import nn

from simtl.fast.kernels import PackedLinear
from simtl.hardware import Hardware


def pack(network: nn.Module, hardware: Hardware) -> None:
    """Only for networks that call their linear layers, and never reach into them."""
    for name, child in network.named_children():
        if type(child) is nn.Linear:
            setattr(network, name, PackedLinear(child.weight, child.bias, hardware.dtype))
        elif isinstance(child, nn.Conv2d):
            # Autocast would convert a frozen weight again on every call.
            child.to(dtype=hardware.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        else:
            pack(child, hardware)
