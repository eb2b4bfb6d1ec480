"""Reading published checkpoints safely, loading them strictly, and fingerprinting them."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from simtl.errors import SimtlError, some_of
from simtl.files import cache_dir
from simtl.files.digests import cached_per_file, file_digests
from simtl.progress import note

RANDOM = "random"
KEY_MARKERS = {  # in a tensor's name, telling whose checkpoint it is
    "cnn14": "conv_block6.",
    "convnext": ".dwconv.",
    "clap": ".layernorm_before.",
    "efficientat": ".conc_se_layers.",
    "htsat": "tscam_conv.",
}
Tensors = dict[str, Tensor]


def download(urls: str | Sequence[str], name: str, checksum: str | None) -> Path:
    """`checksum` is "md5:..." or "sha256:..."."""
    kept, (algorithm, _, digest) = cache_dir() / "weights" / name, (checksum or "").partition(":")
    if checksum and file_digests([kept], algorithm) == [digest]:
        return kept
    from simtl.files.downloads import fetch  # slow to import

    return cached_weights(name, lambda path: fetch(urls, path, checksum))


def cached_weights(name: str, fetch: Callable[[Path], Path]) -> Path:
    """Published weights, in the cache or, if that is full or read-only, for this process alone."""
    from simtl.files.downloads import Unwritable

    try:
        return fetch(cache_dir() / "weights" / name)
    except Unwritable:
        note(f"the cache {cache_dir()} is full or read-only, so {name} will not be kept")
        return fetch(Path(_temporary_folder().name, name))


_temporary_folder = cache(lambda: TemporaryDirectory(prefix="simtl-"))  # removed at exit


class _Ignored:
    """Stands in for the Lightning callback that HTS-AT's checkpoints name."""


def _harmless_globals() -> list[Any]:
    """What training checkpoints hold beside tensors. numpy 1 kept its own in `numpy.core`."""
    makers: list[Any] = [np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    return [
        *makers,
        *((maker, f"numpy.core.multiarray.{maker.__name__}") for maker in makers),
        np.ndarray,
        np.dtype,
        *(type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")),
        (_Ignored, "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"),
    ]


def read_tensors(path: Path) -> Tensors:
    """A safetensors or PyTorch file's tensors. No code in it is run."""
    if not path.is_file():
        raise SimtlError(f"{path} does not exist or is not a file: give the checkpoint's path")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_harmless_globals()):
            content = torch.load(path, map_location="cpu", weights_only=True)
        content = content.get("state_dict", content.get("model", content))
        return {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
    except Exception as error:  # a damaged pickle can raise anything
        raise SimtlError(
            f"{path} is damaged, is no checkpoint, or holds objects that are unsafe to load "
            f"({type(error).__name__}): get it again, or save its tensors as safetensors"
        ) from error


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def load_strictly(network: nn.Module, tensors: Tensors, path: Path, kind: str) -> None:
    """Hand `tensors` to a network built on the meta device. Nothing may be missing or left over."""
    wanted = network.state_dict()
    faults = {
        "lacks": sorted(wanted.keys() - tensors.keys()),
        "has the unexpected": sorted(tensors.keys() - wanted.keys()),
        "has other shapes for": [
            f"{key} ({list(tensors[key].shape)}, not {list(tensor.shape)})"
            for key, tensor in wanted.items()
            if key in tensors and tensors[key].shape != tensor.shape
        ],
    }
    if wrong := [f"{fault} {some_of(keys, 2)}" for fault, keys in faults.items() if keys]:
        seen = next(
            (k for k, sign in KEY_MARKERS.items() if any(sign in key for key in tensors)), kind
        )
        cause = f"it {'; it '.join(wrong)}" if kind.startswith(seen) else f"it is one of {seen}"
        raise SimtlError(
            f"{path} is not a checkpoint of {kind} ({cause}): "
            "choose the encoder that matches the weights"
        )
    network.load_state_dict({k: t.to(wanted[k].dtype) for k, t in tensors.items()}, assign=True)


def random_tensors(network: nn.Module) -> Tensors:
    """The same on every machine, and scaled so that every tensor shows in the output."""
    tensors = {}
    for key, tensor in network.state_dict().items():
        bits = np.random.PCG64(zlib.crc32(key.encode())).random_raw(-(-tensor.numel() // 4))
        whole = torch.from_numpy(bits.view(np.int16)[: tensor.numel()]).view(tensor.shape)
        values = whole / 2**15  # from -1 to 1
        if tensor.ndim > 1:
            values *= (3 * len(tensor) / tensor.numel()) ** 0.5
        else:
            values = values / 4 + key.endswith(("weight", "running_var"))
        tensors[key] = values.to(tensor.dtype)
    return tensors


def weights_digest(path: Path, tensors: Iterable[Tensor], kind: str) -> str:
    """Of the values alone, whatever their names and file format. Remembered for `path`."""

    def compute(_: Path) -> str:
        digests = {
            hashlib.sha256(tensor.float().contiguous().numpy().data).digest()
            for tensor in tensors
            if tensor.is_floating_point()
        }
        return hashlib.sha256(b"".join(sorted(digests))).hexdigest()

    [digest] = cached_per_file(f"weights-{kind}", [path], compute)
    if isinstance(digest, SimtlError):
        raise digest
    return digest


def file_weights_digest(path: Path) -> str:
    """The same for every tensor in a file, which is opened only if it is new."""

    def tensors() -> Iterable[Tensor]:
        yield from read_tensors(path).values()

    return weights_digest(path, tensors(), "file")


def fingerprint(kind: str, digest: str, settings: Mapping[str, object] | None = None) -> str:
    """Checkpoints store this, so what goes into it is fixed for good."""
    text = json.dumps([digest, settings or {}], sort_keys=True)
    return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def load_weights(network: nn.Module, tensors: Tensors, path: Path, kind: str) -> str:
    """Load strictly, freeze, and return the fingerprint."""
    load_strictly(network.requires_grad_(False), tensors, path, kind)
    return fingerprint(kind, weights_digest(path, tensors.values(), kind))


def load_random(network: nn.Module, kind: str) -> str:
    network.requires_grad_(False).load_state_dict(random_tensors(network), assign=True)
    return fingerprint(kind, RANDOM, {"size": sum(p.numel() for p in network.parameters())})
