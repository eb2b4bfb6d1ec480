"""Which module is swapped for which."""

from typing import TypeVar

from torch import nn

from simtl.fast import attention, bart, dropout, linear, recurrence, twins
from simtl.model import attention as plain_attention
from simtl.model import bart as plain_bart
from simtl.model import simtlnet, translator

Model = TypeVar("Model", bound=nn.Module)
SWAPS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: linear.Linear,
    nn.Dropout: dropout.Dropout,
    plain_attention.Attention: attention.Attention,
    translator.ConvLinear: linear.ConvLinear,
    translator.Layer: recurrence.Layer,
    plain_bart.MultiHeadAttention: bart.MultiHeadAttention,
    plain_bart.Bart: bart.Bart,
    simtlnet.SimTLNet: twins.SimTLNet,
}


def accelerate(model: Model, int8: bool = False) -> Model:
    """Swap modules, in place, for faster subclasses with the same parameters and results.

    A module that has been hooked, wrapped or replaced is left alone. With `int8`, inference on a
    CPU rounds its matrix products' inputs to 8 bits.
    """
    _swap(model, int8, known=True)
    return model


def _swap(module: nn.Module, int8: bool, known: bool) -> None:
    """`known`: whether the code that calls `module` is ours or transformers', not a wrapper's."""
    if known and type(module) in SWAPS and not linear.is_hooked(module):
        module.__class__ = SWAPS[type(module)]
    if isinstance(module, linear.Projection):
        module.int8, module.packed = int8, None
    for child in module.children():
        package = type(child).__module__.partition(".")[0]
        _swap(child, int8, known if package == "torch" else package in ("simtl", "transformers"))
