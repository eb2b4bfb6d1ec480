"""Encoders that can give one of their inner layers, or all of them side by side."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Final, Literal

import torch
from torch import Tensor

from simtl.audio.mel import SpecAugment
from simtl.encoders.base import AudioEncoder
from simtl.encoders.frames import resample_steps
from simtl.encoders.weights import fingerprint
from simtl.errors import SimtlError

MIX: Final = "mix"
LayerChoice = int | Literal["mix"] | None


class LayeredEncoder(AudioEncoder):
    """A subclass sets `widths` and implements `layers`, in place of `forward`."""

    widths: tuple[int, ...]  # of each layer; none where the output is something else
    layer: LayerChoice = None

    def layers(self, waves: Tensor, augment: SpecAugment) -> Iterator[Tensor]:
        """Each layer's (batch, frames, width), computed when it is asked for. Rates may differ."""
        raise NotImplementedError

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        layers = self.layers(waves, augment)
        if self.layer is None:
            return deque(layers, maxlen=1).pop()
        if isinstance(self.layer, int):
            return next(islice(layers, self.layer, None))
        every = list(layers)
        steps = every[-1].shape[1]
        return torch.cat([torch.stack([resample_steps(x, steps) for x in xs]) for xs in every], 2)

    def keep_layers(self, count: int) -> None:
        """Only the first `count` will be asked for. Needed where `layers` computes all at once."""

    @property
    def layer_widths(self) -> tuple[int, ...]:
        return self.widths if self.layer == MIX else (self.width,)


def choose_layer(encoder: AudioEncoder, layer: LayerChoice) -> None:
    """Make a new encoder give that layer. As in a list, -1 is the last."""
    if not isinstance(encoder, LayeredEncoder) or not encoder.widths:
        raise SimtlError(
            f"the encoder '{encoder.name}' has no layers to choose from: leave out the layer, "
            "or choose an encoder that has them, such as efficientat or whisper"
        )
    count = len(encoder.widths)
    if layer == MIX:
        encoder.layer, encoder.width = layer, sum(encoder.widths)
    elif type(layer) is int and -count <= layer < count:
        encoder.layer, encoder.width = layer % count, encoder.widths[layer]
        encoder.keep_layers(encoder.layer + 1)
    else:
        raise SimtlError(
            f"the encoder '{encoder.name}' has no layer {layer!r}: "
            f"choose one from 0 to {count - 1}, or {MIX}"
        )
    kind = encoder.fingerprint.rsplit("-", 1)[0]
    encoder.fingerprint = fingerprint(kind, encoder.fingerprint, {"layer": encoder.layer})


def fix_unused_weights(encoder: LayeredEncoder) -> None:
    """Turn frozen weights that feed nothing into buffers, so that every parameter can learn.

    They are the layers after a chosen one, and what a model keeps for its pretraining.
    """
    if torch.is_inference_mode_enabled():  # nothing made in it can learn
        return
    frozen = {parameter for parameter in encoder.parameters() if not parameter.requires_grad}
    for parameter in frozen:
        parameter.requires_grad_(True)
    wave = encoder.pad(torch.zeros(encoder.sample_rate // 2)).to(encoder.hardware.device)
    with torch.enable_grad():
        waiting = [encoder.to(wave.device)(wave[None], SpecAugment()).grad_fn]
    graph = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in graph:
            graph.add(node)
            waiting += [source for source, _ in node.next_functions]
    unused = frozen - {getattr(node, "variable", None) for node in graph}
    for parameter in frozen:
        parameter.requires_grad_(False)
    for module in encoder.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if parameter in unused:
                delattr(module, name)
                module.register_buffer(name, parameter.detach(), persistent=False)
