"""What SimTLNet and the searches need of a language model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint


class KVCache(Protocol):
    """What a decoder keeps between tokens. Rows come clip by clip, as many for each clip."""

    def select(self, rows: Tensor, clips: Tensor | None = None) -> None:
        """Go on with these rows, which may repeat, and with only these clips if any are given."""


class Decoder(nn.Module):
    """`memory` is the encoded audio, (clips, steps, width)."""

    def forward(self, memory: Tensor, tokens: Tensor, keep: Tensor | None = None) -> Tensor:
        """Teacher forcing: (rows, length) -> logits (rows, length, vocabulary), or `logits[keep]`.

        A clip may have several rows. Padding goes at the end, and may be any token.
        """
        raise NotImplementedError

    def start(self, memory: Tensor) -> KVCache:
        """A cache with one row for each clip, and no tokens yet."""
        raise NotImplementedError

    def step(self, tokens: Tensor, kv_cache: Any) -> Tensor:
        """Read the prompt, or later one token a row. Return the next logits, (rows, vocabulary)."""
        raise NotImplementedError


def checkpoint_gradients(decoder: Decoder) -> None:
    """Keep only each layer's input, and compute the layer again in the backward pass.

    transformers' own switch is off in eval mode, in which self-critical training learns.
    """
    for layer in _layers(decoder):
        layer.forward = partial(_checkpointed, layer.forward)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else _layers(child)


def _checkpointed(forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*inputs, **options)
    return checkpoint(partial(forward, **options), *inputs, use_reentrant=False)


class _InFp32(TorchFunctionMode):
    """Widens bf16 weights one at a time, as they are used. bf16's rounding would hide a fault."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(x: Any) -> Any:
            return x.float() if isinstance(x, Tensor) and x.dtype == torch.bfloat16 else x

        return func(*map(widened, args), **{k: widened(v) for k, v in (kwargs or {}).items()})


@torch.no_grad()
def trial_logits(decoder: Decoder, width: int, tokens: list[int]) -> tuple[Tensor, Tensor]:
    """The logits of `tokens` after two made-up clips: by teacher forcing, and step by step."""
    device = next(decoder.parameters()).device
    memory = torch.randn(2, 8, width, generator=torch.Generator().manual_seed(0)).to(device)
    rows = torch.tensor([tokens, tokens], device=device)
    training = {module: module.training for module in decoder.modules()}
    with _InFp32():
        cache = decoder.eval().start(memory)
        steps = [decoder.step(rows[:, :1], cache).flip(0)]
        swapped = torch.tensor([1, 0], device=device)
        cache.select(swapped, swapped)  # as a beam search moves its rows
        steps += [decoder.step(column, cache) for column in rows[:, 1:].split(1, 1)]
        forced = decoder(memory.flip(0), rows)
    for module, mode in training.items():
        module.training = mode
    return forced, torch.stack(steps, 1)


def same_logits(first: Tensor, second: Tensor) -> bool:
    """Up to rounding, which leaves less than a ten-thousandth of their spread."""
    return bool((first - second).abs().max() <= 1e-3 * first.std())
