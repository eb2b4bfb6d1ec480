"""Cheaper training of BART on a CPU: less padding, and fewer random numbers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.model import bart

GROUP_ROWS = 16  # at least; smaller groups would make small products


class Bart(bart.Bart):
    """About half of a batch of captions is padding. Groups of like length have far less."""

    def forward(self, memory: Tensor, tokens: Tensor, keep: Tensor | None = None) -> Tensor:
        if keep is None or len(tokens) != len(memory) or len(tokens) < 2 * GROUP_ROWS:
            return super().forward(memory, tokens, keep)
        lengths, order = (keep * torch.arange(1, keep.shape[1] + 1).to(keep.device)).amax(1).sort()
        # The cut between short and long rows that leaves least to compute.
        saved = torch.arange(1, len(lengths) + 1).to(keep.device) * (lengths[-1] - lengths)
        cut = int(saved.argmax()) + 1
        if saved.max() < keep.numel() / 5:
            return super().forward(memory, tokens, keep)
        audio, states = self.start(memory).audio, []
        for rows, length in ((order[:cut], int(lengths[cut - 1])), (order[cut:], keep.shape[1])):
            own = [[t.index_select(0, rows) for t in pair] for pair in audio]
            part = self.decode(tokens[rows, :length], bart.BartCache(own, [[] for _ in own]))
            states.append(F.pad(part, (0, 0, 0, keep.shape[1] - length)))
        logits: Tensor = self.lm_head(torch.cat(states).index_select(0, order.argsort())[keep])
        return logits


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
