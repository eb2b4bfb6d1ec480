"""HTS-AT (Chen et al. 2022): its AudioSet checkpoint, and the copy inside LAION's CLAP."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.encoders.audioset import AudioSetEncoder
from simtl.encoders.base import EXTRA_CAPTION_DATA, HEARD_AUDIOCAPS
from simtl.encoders.hub import model_file, weights_file
from simtl.encoders.weights import Tensors, cached_weights, read_tensors, under
from simtl.errors import SimtlError
from simtl.files.digests import file_digests

FILE = "HTSAT_AudioSet_Saved_1.ckpt"
URL = "https://drive.google.com/uc?id=1OK8a5XuMVLyeVKF117L8pfxeZYdfSDZv"  # no checksum is published
CLAP_REPOSITORY = "laion/clap-htsat-unfused"
CLAP_REVISION = "8fa0f1c6d0433df6e97c127f64b2a1d6c0dcda8a"
CLAP_SHA256 = "1cd3c601bc4afe0fa87be3de4c13dd2cfadd249fac1e29acf74a9b296c3219bb"

CLAP_NAMES = {  # transformers': the original's
    "batch_norm.": "bn0.",
    "layernorm_before.": "norm1.",
    "layernorm_after.": "norm2.",
    "attention.self.": "attn.",
    "attention.output.dense.": "attn.proj.",
    "intermediate.dense.": "mlp.fc1.",
    "output.dense.": "mlp.fc2.",
}
DERIVED = ("attn_mask", "relative_position_index")  # follow from the geometry

BANDS, FOLDS, PATCH, WINDOW = 64, 4, 4, 8
IMAGE = BANDS * FOLDS  # the side of the square: 256
DEPTHS, WIDTHS, HEAD_WIDTH = (2, 2, 6, 2), (96, 192, 384, 768), 24
MASKED = -100.0  # as trained; not minus infinity


def published() -> Path:
    def fetch(path: Path) -> Path:
        if path.is_file():
            return path
        from simtl.files.drive import fetch_from_drive  # slow to import

        return fetch_from_drive(URL, path, read_tensors)  # a cut file or a web page will not open

    return cached_weights(FILE, fetch)


class HTSAT(AudioSetEncoder):
    kind, width, widths = "htsat", WIDTHS[-1], WIDTHS
    unused = ("tscam_conv.", "head.")
    # The network stretches any input to 10.24 s, so padding keeps its frames 0.3125 s apart.
    window_seconds = shortest_seconds = 10.0

    def __init__(self, weights: str | None = None, default: Callable[[], Path] = published) -> None:
        super().__init__(Swin, weights, default)

    def rename(self, tensors: Tensors) -> Tensors:
        tensors = under("sed_model.", tensors) or tensors
        return {key: tensor for key, tensor in tensors.items() if not key.endswith(DERIVED)}


class Clap(HTSAT):
    kind, sample_rate = "clap", 48_000
    caveats = frozenset({EXTRA_CAPTION_DATA, HEARD_AUDIOCAPS})

    def __init__(self, weights: str | None = None) -> None:
        super().__init__(weights, published_clap)

    def locate(self, weights: str) -> Path:
        return weights_file(weights)

    def rename(self, tensors: Tensors) -> Tensors:
        ours = under("audio_model.audio_encoder.", tensors) or under("audio_encoder.", tensors)
        for theirs, name in CLAP_NAMES.items():
            ours = {key.replace(theirs, name): tensor for key, tensor in ours.items()}
        for query in [key for key in ours if ".query." in key]:
            parts = [query.replace("query", part) for part in ("query", "key", "value")]
            if all(part in ours for part in parts):
                ours[query.replace("query", "qkv")] = torch.cat([ours.pop(p) for p in parts])
        # Another kind of checkpoint keeps its names, so that it is refused and recognised.
        return super().rename(ours) if ours else tensors

    def pad(self, wave: Tensor) -> Tensor:
        """As CLAP was trained: as many whole repeats as fit, then silence."""
        repeats = round(self.shortest_seconds * self.sample_rate) // len(wave)
        return super().pad(wave.repeat(max(1, repeats)))


def published_clap() -> Path:
    path = model_file(CLAP_REPOSITORY, "pytorch_model.bin", revision=CLAP_REVISION)
    if file_digests([path]) != [CLAP_SHA256]:
        raise SimtlError(f"{path.resolve()} does not match its checksum: delete it and run again")
    return path


class Swin(nn.Module):
    """A Swin transformer over a log-mel folded into a square, named as in the original checkpoint.

    It equals transformers' `ClapAudioModel`, which takes seconds to import, and rebuilds its masks
    and copies its tokens several times in every block.
    """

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
