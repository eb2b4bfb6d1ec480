"""The decoder's keys and values, which stay where they are when beams are reordered."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

KeysValues = Sequence[Tensor]  # two of (clips, slots, width)


class DecoderCache:
    """Per layer and clip: the keys and values of the audio, and of all that any beam has said.

    Rows of tokens come clip by clip, as many for each. A mask shows a row only its own past.
    """

    def __init__(self, audio: list[KeysValues]) -> None:
        self.audio = audio
        self.text: list[KeysValues] = []  # with spare slots at the end
        self.length = 0  # tokens in each row
        self.lineage = audio[0][0].new_zeros(1, 0)  # (rows, slots): 0 if a row's own, else -inf

    def keep_beams(self, rows: Tensor) -> None:
        """A row may be kept more than once, but only for its own clip."""
        if self.length:
            self.lineage = self.lineage[rows]

    def keep_clips(self, clips: Tensor) -> None:
        self.audio = [[t[clips] for t in pair] for pair in self.audio]
        self.text = [[t[clips] for t in pair] for pair in self.text]

    def advance(self, rows: int, new: int) -> Tensor:
        """Give slots to `new` tokens of each row. Their mask is (clips, 1, queries, slots)."""
        clips = len(self.audio[0][0])
        slot = torch.arange(rows // clips * new, device=self.lineage.device)
        visible = (slot // new == slot[:, None] // new) & (slot <= slot[:, None])
        present = torch.where(visible, 0.0, -torch.inf).repeat(clips, 1).view(rows, new, -1)
        mask = torch.cat([self.lineage[:, None].expand(rows, new, -1), present], 2)
        self.lineage, self.length = mask[:, -1], self.length + new
        return mask.view(clips, 1, len(slot), -1)

    def remember(self, depth: int, new: KeysValues) -> KeysValues:
        """Put a layer's (rows, new, width) in those slots, and return all that it has so far."""
        new = [t.view(len(self.audio[0][0]), -1, t.shape[2]) for t in new]
        if depth == len(self.text):
            self.text.append(new)
            return new
        end = self.lineage.shape[1]
        if end > (room := self.text[depth][0].shape[1]):
            self.text[depth] = [F.pad(t, (0, 0, 0, 2 * end - room)) for t in self.text[depth]]
        so_far = [t[:, :end] for t in self.text[depth]]
        for stored, fresh in zip(so_far, new, strict=True):
            stored[:, -fresh.shape[1] :] = fresh
        return so_far
