"""A captioner's size, and the work that it does for one clip, as DCASE counts them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from simtl.captioning import Captioner
from simtl.clip import Clip

Result = TypeVar("Result")


@dataclass(frozen=True)
class Complexity:
    learned_parameters: int
    frozen_parameters: int  # the audio encoder's
    inference_parameters: int  # both, less the text branch's
    encoder_macs: int
    decoder_macs: int  # all that follows the encoder, with the whole search for a caption


def measure(captioner: Captioner, clip: Clip | Path) -> Complexity:
    """`captioner` must be loaded with `accelerate=False`: torch cannot count the faster layers."""
    encoder, models = captioner.encoder, [one.model for one in captioner.checkpoints]
    frames, encoder_macs = count_macs(lambda: encoder.encode(encoder.read(clip)))
    _, decoder_macs = count_macs(lambda: captioner.generator.generate([frames]))
    learned, frozen = sum(map(_size, models)), _size(encoder)
    text_branch = sum(_size(model.text_projection) for model in models if model.text_projection)
    return Complexity(learned, frozen, learned + frozen - text_branch, encoder_macs, decoder_macs)


def count_macs(work: Callable[[], Result]) -> tuple[Result, int]:
    """The multiply-accumulates of matrix products, convolutions and attention."""
    # The counter does not know the CPU's fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        result = work()
    return result, counter.get_total_flops() // 2


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
