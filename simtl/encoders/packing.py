from torch import nn

from simtl.fast import accelerate
from simtl.fast.convolutions import prepare_convolutions
from simtl.hardware import Hardware


def pack(network: nn.Module, hardware: Hardware) -> None:
    prepare_convolutions(accelerate(network, hardware.int8), hardware.dtype)
