"""What every head and network learns from, and a cache of what they learn."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load, save

from simtl.files import Store
from simtl.manifest.folds import stratified_group_folds
from simtl.metrics.measure import Floats, Integers

Weights = dict[str, torch.Tensor]
INNER_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Labels:
    targets: NDArray[np.bool_]  # (examples, classes)
    groups: Integers  # (examples,): those that must stay on one side of any split share a number
    shares: Floats  # (examples,): the windows and views of one clip add up to 1
    multi_label: bool

    def take(self, rows: Integers) -> Self:
        chosen = self.targets[rows], self.groups[rows], self.shares[rows]
        return type(self)(*chosen, self.multi_label)

    def repeated(self, times: list[int]) -> Self:
        """For clips that each give several examples."""
        spread = self.take(np.repeat(np.arange(len(times)), times))
        return replace(spread, shares=spread.shares / np.repeat(times, times))

    @property
    def frequencies(self) -> Floats:
        return np.average(self.targets, axis=0, weights=self.shares)

    def balancing_weights(self) -> Floats:
        """For each class's clips or, with several labels, for its positives."""
        share = self.frequencies
        wanted = 1 - share if self.multi_label else 1 / np.count_nonzero(share)
        return np.divide(wanted, share, out=np.ones_like(share), where=(share > 0) & (share < 1))

    def prior(self, balanced: bool) -> Floats:
        """The classes' frequencies as the loss sees them."""
        if not balanced:
            return self.frequencies
        present = self.frequencies > 0
        return present / (2.0 if self.multi_label else float(present.sum()))


def inner_folds(labels: Labels, seed: int) -> list[NDArray[np.bool_]]:
    """Parts of the training examples to hold out in turn; none if there are too few."""
    folds = stratified_group_folds(labels.targets, labels.groups, INNER_FOLDS, seed)
    parts = [folds == fold for fold in np.unique(folds)]
    return parts if len(parts) > 1 else []


def cached_fit(fit: Callable[[], Weights], *inputs: object) -> Weights:
    """So that a stopped comparison continues where it was.

    `inputs` are all that the result depends on: arrays, and values with a faithful repr.
    """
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
