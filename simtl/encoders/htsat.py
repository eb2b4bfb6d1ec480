"""HTS-AT (Chen et al. 2022): its AudioSet checkpoint, and the copy inside LAION's CLAP."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from simtl.encoders.audioset import AudioSetEncoder
from simtl.encoders.base import EXTRA_CAPTION_DATA, HEARD_AUDIOCAPS
from simtl.encoders.hub import model_file, weights_file
from simtl.encoders.swin import WIDTHS, Swin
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
