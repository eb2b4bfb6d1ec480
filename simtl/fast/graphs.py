"""A training step's forward and backward passes, compiled for one shape of batch.

Eagerly, TRANSLATOR's recurrence launches over ten thousand small kernels, and a GPU waits for
Python. A CUDA graph records them once and replays them in one launch.
"""

import gc
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.hardware import Hardware
from simtl.model import Output, SimTLNet


class Compiled(nn.Module):
    """`model` for training, on batches of at most `rows` by `length` tokens, which it pads."""

    def __init__(
        self, model: SimTLNet, hardware: Hardware, sample: tuple[Any, ...], rows: int, length: int
    ) -> None:
        """`sample` is the arguments of one call."""
        super().__init__()
        self.model, self.hardware, self.rows, self.length = model, hardware, rows, length
        self.passes: Callable[..., tuple[Tensor, ...]]
        passes = _Passes(model.train(), hardware)
        if hardware.device.type == "cuda":
            gc.collect()  # freeing an earlier graph during this capture would break it
            # Capture and Lightning's DDP each use a side stream on purpose.
            torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
            graphed: Any = torch.cuda.make_graphed_callables(passes, self._padded(*sample), 2, True)
            self.passes = graphed.forward
        else:
            self.passes = torch.compile(passes.forward, fullgraph=True, dynamic=False)

    def forward(
        self, audio: Tensor, tokens: Tensor, text: Tensor | None, keep: None = None
    ) -> Output:
        for parameter in self.parameters():
            if parameter.grad is not None:  # it may lie in the graph's memory, which is reused
                parameter.grad = parameter.grad.clone()
        logits, *states = (
            t[: len(tokens)] for t in self.passes(*self._padded(audio, tokens, text))
        )
        return Output(logits[:, : tokens.shape[1]], states[0], None if text is None else states[1])

    def _padded(
        self, audio: Tensor, tokens: Tensor, text: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        rows, length = self.rows - len(tokens), self.length - tokens.shape[1]
        features = (F.pad(t, (0, 0, 0, 0, 0, rows)) for t in (audio, text) if t is not None)
        return F.pad(tokens, (0, length, 0, rows)), *features


class _Passes(nn.Module):
    def __init__(self, model: SimTLNet, hardware: Hardware) -> None:
        super().__init__()
        self.model, self.hardware = model, hardware

    def forward(self, tokens: Tensor, audio: Tensor, text: Tensor | None = None) -> Any:
        device, bf16 = self.hardware.device.type, self.hardware.precision == "bf16"
        with torch.autocast(device, torch.bfloat16, bf16, cache_enabled=False):  # as capture asks
            return tuple(t for t in self.model(audio, tokens, text) if t is not None)
