"""Tensors in a safetensors file that carries their checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from simtl.files import atomic
from simtl.files.digests import cached_per_file


def save_weights(tensors: Mapping[str, Tensor], path: Path) -> None:
    """A tensor that goes by several names, as a tied embedding does, is stored once."""
    first_names: dict[object, str] = {}
    owners = {n: first_names.setdefault((t.data_ptr(), t.shape), n) for n, t in tensors.items()}
    stored = {name: tensors[name].detach().cpu().contiguous() for name in first_names.values()}
    tied = {name: owner for name, owner in owners.items() if name != owner}
    with atomic(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode
        # One entry, as several would be written in an order that varies.
        save_file(stored, scratch, {"simtl": json.dumps({"sha256": digest(stored), "tied": tied})})
        scratch.chmod(mode)  # safetensors makes it private


def read_weights(path: Path) -> dict[str, Tensor]:
    """Raises ValueError for damage. A file is checked once, and again whenever it changes."""
    with safe_open(path, "pt") as file:
        # Copies: a tensor would keep the file mapped, and Windows replaces no mapped file.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        record = _record(file)
    if record:
        [checksum] = cached_per_file("weights", [path], lambda _: digest(tensors))
        if checksum != record["sha256"]:
            raise ValueError(f"{path.name} does not match its checksum")
    return tensors | {name: tensors[owner] for name, owner in record.get("tied", {}).items()}


def saved_digest(path: Path) -> str | None:
    with safe_open(path, "pt") as file:
        return _record(file).get("sha256")


def _record(file: Any) -> dict[str, Any]:
    return dict(json.loads((file.metadata() or {}).get("simtl", "{}")))


def digest(tensors: Mapping[str, Tensor]) -> str:
    sha256 = hashlib.sha256()
    for tensor in (tensors[name] for name in sorted(tensors) if tensors[name].numel()):
        sha256.update(tensor.flatten().view(torch.uint8).numpy().data)
    return sha256.hexdigest()
