"""HTS-AT's network: a Swin transformer over a log-mel folded into a square.

Names follow the original checkpoint. It equals transformers' `ClapAudioModel`, which takes
seconds to import, and rebuilds its masks and copies its tokens several times in every block.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BANDS, FOLDS, PATCH, WINDOW = 64, 4, 4, 8
IMAGE = BANDS * FOLDS  # the side of the square: 256
DEPTHS, FIRST_WIDTH, HEAD_WIDTH = (2, 2, 6, 2), 96, 24
WIDTH = FIRST_WIDTH * 2 ** (len(DEPTHS) - 1)
MASKED = -100.0  # as trained; not minus infinity


class Swin(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bn0 = nn.BatchNorm1d(BANDS)
        self.patch_embed = nn.ModuleDict(
            {"proj": nn.Conv2d(1, FIRST_WIDTH, PATCH, PATCH), "norm": nn.LayerNorm(FIRST_WIDTH)}
        )
        self.layers = nn.Sequential(*(Stage(level) for level in range(len(DEPTHS))))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, mel: Tensor) -> Tensor:
        """(batch, up to 1024 frames, 64) -> (batch, 32, 768)"""
        mel = F.interpolate(
            mel[:, None], (IMAGE * FOLDS, BANDS), mode="bicubic", align_corners=True
        )
        image = mel.reshape(-1, FOLDS, IMAGE, BANDS).mT.reshape(-1, 1, IMAGE, IMAGE)
        patches = self.patch_embed["proj"](image).flatten(2).mT
        grid: Tensor = self.norm(self.layers(self.patch_embed["norm"](patches)))
        # A row of the final 8 x 8 grid is a quarter of the clip in one half of the bands.
        return grid.view(-1, FOLDS, 2, WINDOW, WIDTH).mean(2).flatten(1, 2)


class Stage(nn.Module):
    def __init__(self, level: int) -> None:
        super().__init__()
        width, self.side = FIRST_WIDTH * 2**level, IMAGE // PATCH // 2**level
        last = self.side == WINDOW
        shifts = (0 if last or index % 2 == 0 else WINDOW // 2 for index in range(DEPTHS[level]))
        self.blocks = nn.Sequential(*(Block(width, self.side, shift) for shift in shifts))
        merge = {
            "norm": nn.LayerNorm(4 * width),
            "reduction": nn.Linear(4 * width, 2 * width, False),
        }
        self.downsample = None if last else nn.ModuleDict(merge)

    def forward(self, x: Tensor) -> Tensor:
        grid: Tensor = self.blocks(x.float())  # sums stay in float32 at any precision
        if self.downsample is None:
            return grid
        squares = grid.view(len(x), self.side // 2, 2, self.side // 2, 2, -1)
        joined = squares.permute(0, 1, 3, 4, 2, 5).flatten(3).flatten(1, 2)
        merged: Tensor = self.downsample["reduction"](self.downsample["norm"](joined))
        return merged


class Block(nn.Module):
    order: Tensor  # the tokens, window by window
    back: Tensor

    def __init__(self, width: int, side: int, shift: int) -> None:
        super().__init__()
        self.side, self.shift = side, shift
        self.norm1, self.attn, self.norm2 = (
            nn.LayerNorm(width),
            Attention(width),
            nn.LayerNorm(width),
        )
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )

    def lay_out(self) -> None:
        """Once the weights are in: shifting and cutting into windows become one gather."""
        side, shift = self.side, self.shift
        grid = torch.arange(side * side).view(side, side).roll((-shift, -shift), (0, 1))
        windows = grid.unfold(0, WINDOW, WINDOW).unfold(1, WINDOW, WINDOW).reshape(-1, WINDOW**2)
        self.register_buffer("order", windows.flatten(), persistent=False)
        self.register_buffer("back", windows.flatten().argsort(), persistent=False)
        # Tokens that the shift wrapped around an edge must not see their false neighbours.
        wrapped = 2 * (windows // side < shift) + (windows % side < shift)
        apart = wrapped[:, None, :, None] != wrapped[:, None, None, :]
        self.attn.lay_out(MASKED * (apart if shift else apart[:1]))

    def forward(self, x: Tensor) -> Tensor:
        attended = self.attn(self.norm1(x).index_select(1, self.order))
        x = x.add(attended.index_select(1, self.back))
        return x.add_(self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x)))))


class Attention(nn.Module):
    offsets: Tensor  # (windows or 1, heads, 64, 64), added to the scores

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // HEAD_WIDTH
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        table = torch.empty((2 * WINDOW - 1) ** 2, self.heads)
        self.relative_position_bias_table = nn.Parameter(table)

    def lay_out(self, mask: Tensor) -> None:
        token = torch.arange(WINDOW**2)
        place = token // WINDOW * (2 * WINDOW - 1) + token % WINDOW
        bias = self.relative_position_bias_table.detach()[place[:, None] - place + place[-1]]
        self.register_buffer("offsets", (bias.permute(2, 0, 1) + mask).contiguous(), False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).view(-1, WINDOW**2, 3, self.heads, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        offsets = self.offsets
        if len(offsets) not in (1, len(q)):
            offsets = offsets.repeat(len(x), 1, 1, 1)
        attended = F.scaled_dot_product_attention(q, k, v, offsets)
        return cast(Tensor, self.proj(attended.transpose(1, 2).reshape(x.shape)))
