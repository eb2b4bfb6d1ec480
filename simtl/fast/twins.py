"""Both branches through TRANSLATOR in one pass, which halves the recurrence's small operations."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.fast import attention, linear, recurrence
from simtl.fast.products import SMALL_WEIGHT
from simtl.model import simtlnet, translator

PAIRABLE = (
    *(translator.Translator, nn.ModuleList, recurrence.Layer, translator.Block),
    *(attention.Attention, linear.Linear, linear.ConvLinear, nn.Conv1d, nn.LayerNorm),
)


class SimTLNet(simtlnet.SimTLNet):
    def forward(
        self, audio: Tensor, tokens: Tensor, text: Tensor | None = None, keep: Tensor | None = None
    ) -> simtlnet.Output:
        if text is None or self.text_projection is None or not self._can_pair(audio, text):
            return super().forward(audio, tokens, text, keep)
        both = _paired(self.translator, self.twin) if self.twin else self.translator
        x = torch.cat([self.audio_projection(audio), self.text_projection(text)])
        outputs, states = self._translate(both, x)  # type: ignore[arg-type]
        return simtlnet.Output(self.decoder(outputs[: len(audio)], tokens, keep), *states.chunk(2))

    def _can_pair(self, audio: Tensor, text: Tensor) -> bool:
        """On a CPU, wide layers do better apart, on packed weights."""
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return False
        if audio.shape[:2] != text.shape[:2] or (
            audio.is_cpu and self.config.bart.width**2 >= SMALL_WEIGHT
        ):
            return False
        modules = [m for branch in (self.translator, self.twin) if branch for m in branch.modules()]
        return all(type(m) in PAIRABLE and not linear.is_hooked(m) for m in modules)


def _paired(first: nn.Module | None, second: nn.Module | None) -> nn.Module | None:
    """A stand-in that gives the first half of its rows to `first`, and the rest to `second`."""
    if first is None or second is None:
        return None
    if isinstance(first, linear.Projection) and isinstance(second, linear.Projection):
        return _Projections(first, second)
    if isinstance(first, nn.LayerNorm) and isinstance(second, nn.LayerNorm):
        return _Norms(first, second)
    shell = copy.copy(first)
    shell._modules = {n: _paired(m, second._modules[n]) for n, m in first._modules.items()}
    return shell


class _Projections(linear.Projection):
    def __init__(self, *pair: linear.Projection) -> None:
        super().__init__()
        self.pair = pair

    def sources(self) -> list[Tensor]:
        return self.pair[0].sources()

    def matrix(self) -> tuple[Tensor, Tensor]:
        weights, biases = zip(*(projection.matrix() for projection in self.pair), strict=True)
        return torch.stack(weights), torch.stack(biases)

    def forward(self, x: Tensor) -> Tensor:
        if self.deferred:
            return self.deferred(x.unflatten(0, (2, -1))).flatten(0, 1)
        return torch.cat([own(half) for own, half in zip(self.pair, x.chunk(2), strict=True)])


class _Norms(nn.Module):
    def __init__(self, *pair: nn.LayerNorm) -> None:
        super().__init__()
        self.gains = torch.stack([norm.weight for norm in pair])[:, None]
        self.shifts = torch.stack([norm.bias for norm in pair])[:, None]
        self.eps = pair[0].eps

    def forward(self, x: Tensor) -> Tensor:
        normal = F.layer_norm(x.view(2, -1, x.shape[-1]), x.shape[-1:], eps=self.eps)
        return torch.addcmul(self.shifts, normal, self.gains).view_as(x)
