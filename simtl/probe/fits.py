"""Slow fits, cached so that a stopped comparison continues where it was."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save

from simtl.files import Store
from simtl.probe.linear import Weights


def cached_fit(fit: Callable[[], Weights], *inputs: object) -> Weights:
    """`inputs` are all that the result depends on: arrays, and values with a faithful repr."""
    digest = hashlib.sha256()
    for item in inputs:
        if isinstance(item, np.ndarray):
            digest.update(item.tobytes())
        digest.update(repr(getattr(item, "shape", item)).encode())
    store = Store("probe-fits", [torch.__version__, _source_digest()])
    if (saved := store.get(digest.hexdigest())) is not None:
        return load(saved)
    weights = fit()
    store.put(digest.hexdigest(), save({name: t.contiguous() for name, t in weights.items()}))
    return weights


@cache
def _source_digest() -> str:
    """Whoever edits a network must not be handed the old one's weights."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
