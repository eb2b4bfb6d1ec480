"""HTS-AT's network: a Swin transformer over a log-mel folded into a square.

Names follow the original checkpoint. It equals transformers' `ClapAudioModel`, which takes
seconds to import, and rebuilds its masks and copies its tokens several times in every block.
"""

from collections.abc import Iterator
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BANDS, FOLDS, PATCH, WINDOW = 64, 4, 4, 8
IMAGE = BANDS * FOLDS  # the side of the square: 256
DEPTHS, WIDTHS, HEAD_WIDTH = (2, 2, 6, 2), (96, 192, 384, 768), 24
MASKED = -100.0  # as trained; not minus infinity


class Swin(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bn0 = nn.BatchNorm1d(BANDS)
        self.patch_embed = nn.ModuleDict(
            {"proj": nn.Conv2d(1, WIDTHS[0], PATCH, PATCH), "norm": nn.LayerNorm(WIDTHS[0])}
        )
        self.layers = nn.ModuleList(Stage(level) for level in range(len(DEPTHS)))
        self.norm = nn.LayerNorm(WIDTHS[-1])

    def forward(self, mel: Tensor) -> Iterator[Tensor]:
        """(batch, up to 1024 frames, 64) -> each stage's frames, down to (batch, 32, 768)"""
        mel = F.interpolate(
            mel[:, None], (IMAGE * FOLDS, BANDS), mode="bicubic", align_corners=True
        )
        image = mel.reshape(-1, FOLDS, IMAGE, BANDS).mT.reshape(-1, 1, IMAGE, IMAGE)
        x = self.patch_embed["norm"](self.patch_embed["proj"](image).flatten(2).mT)
        for stage in self.layers:
            assert isinstance(stage, Stage)
            x = stage.blocks(x.float())  # sums stay in float32 at any precision
            grid = x if stage.downsample else self.norm(x)
            # A row of the square is a quarter of the clip in some of the bands.
            yield grid.unflatten(1, (FOLDS, -1, stage.side)).mean(2).flatten(1, 2)
            x = stage.merge_patches(x)


class Stage(nn.Module):
    def __init__(self, level: int) -> None:
        super().__init__()
        width, self.side = WIDTHS[level], IMAGE // PATCH // 2**level
        last = self.side == WINDOW
        shifts = (0 if last or index % 2 == 0 else WINDOW // 2 for index in range(DEPTHS[level]))
        self.blocks = nn.Sequential(*(Block(width, self.side, shift) for shift in shifts))
        merge = {
            "norm": nn.LayerNorm(4 * width),
            "reduction": nn.Linear(4 * width, 2 * width, False),
        }
        self.downsample = None if last else nn.ModuleDict(merge)

    def merge_patches(self, grid: Tensor) -> Tensor:
        if self.downsample is None:
            return grid
        squares = grid.view(len(grid), self.side // 2, 2, self.side // 2, 2, -1)
        joined = squares.permute(0, 1, 3, 4, 2, 5).flatten(3).flatten(1, 2)
        merged: Tensor = self.downsample["reduction"](self.downsample["norm"](joined))
        return merged


class Block(nn.Module):
    order: Tensor  # the tokens, window by window
    back: Tensor
    mask: Tensor  # (windows or 1, 1, 64, 64), added to the scores

    def __init__(self, width: int, side: int, shift: int) -> None:
        super().__init__()
        self.norm1, self.attn, self.norm2 = (
            nn.LayerNorm(width),
            Attention(width),
            nn.LayerNorm(width),
        )
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )
        # Shifting and cutting into windows are one gather.
        grid = (
            torch.arange(side * side, device="cpu").view(side, side).roll((-shift, -shift), (0, 1))
        )
        windows = grid.unfold(0, WINDOW, WINDOW).unfold(1, WINDOW, WINDOW).reshape(-1, WINDOW**2)
        self.register_buffer("order", windows.flatten(), persistent=False)
        self.register_buffer("back", windows.flatten().argsort(), persistent=False)
        # Tokens that the shift wrapped around an edge must not see their false neighbours.
        wrapped = 2 * (windows // side < shift) + (windows % side < shift)
        apart = wrapped[:, None, :, None] != wrapped[:, None, None, :]
        self.register_buffer("mask", MASKED * (apart if shift else apart[:1]), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        attended = self.attn(self.norm1(x).index_select(1, self.order), self.mask)
        x = x.add(attended.index_select(1, self.back))
        return x.add(self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x)))))


class Attention(nn.Module):
    distances: Tensor  # (64, 64): for each pair of a window's tokens, its row in the table

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // HEAD_WIDTH
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        table = torch.empty((2 * WINDOW - 1) ** 2, self.heads)
        self.relative_position_bias_table = nn.Parameter(table)
        token = torch.arange(WINDOW**2, device="cpu")
        place = token // WINDOW * (2 * WINDOW - 1) + token % WINDOW
        self.register_buffer("distances", place[:, None] - place + place[-1], persistent=False)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = self.qkv(x).view(-1, WINDOW**2, 3, self.heads, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        bias = F.embedding(self.distances, self.relative_position_bias_table)
        offsets = bias.permute(2, 0, 1).contiguous() + mask  # (windows or 1, heads, 64, 64)
        if len(offsets) not in (1, len(q)):
            offsets = offsets.repeat(len(x), 1, 1, 1)
        attended = F.scaled_dot_product_attention(q, k, v, offsets)
        return cast(Tensor, self.proj(attended.transpose(1, 2).reshape(x.shape)))
