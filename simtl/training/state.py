"""All that a run needs in order to go on: its progress, its weights and AdamW's moments."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from simtl.checkpoint.config import upgraded_name
from simtl.checkpoint.folder import LANGUAGE_MODEL
from simtl.errors import SimtlError, some_of
from simtl.training.objective import Step
from simtl.training.settings import Settings, TrainSettings

State = dict[str, Any]
SAVED = ("batches", "kept", "scst_from", "log")


@dataclass
class Progress:
    """Where a run stands. What depends on its length is worked out, since that may change."""

    settings: Settings
    per_epoch: int
    batches: int = 0
    kept: list[tuple[float, int]] = field(default_factory=list)  # score and batches, best first
    scst_from: int | None = None  # the batches before self-critical training
    log: list[dict[str, float]] = field(default_factory=list)

    @property
    def epoch(self) -> float:
        return self.batches / self.per_epoch

    @property
    def last_batch(self) -> int:
        if self.scst_from is None:
            return self.settings.train.epochs * self.per_epoch
        return self.scst_from + self.settings.scst.epochs * self.per_epoch

    @property
    def validation_is_due(self) -> bool:
        parts = self.settings.train.validations_per_epoch
        before = self.log[-2]["step"] if len(self.log) > 1 else 0
        crossed = self.batches * parts // self.per_epoch > before * parts // self.per_epoch
        return crossed or self.batches == self.last_batch

    @property
    def scores(self) -> dict[int, float]:
        """Each validation's monitored score, by its batch. Higher is better."""
        monitor = self.settings.train.metric
        name, sign = f"val_{monitor}", -1 if monitor == "loss" else 1
        return {int(row["step"]): sign * row[name] for row in self.log if name in row}

    def may_keep(self, batches: int) -> bool:
        plan = self.settings.train
        return (
            self.scst_from is not None or batches >= plan.keep_from * plan.epochs * self.per_epoch
        )

    @property
    def best_batches(self) -> int:
        """When the score last rose, or 0."""
        scores = self.scores
        return max(filter(self.may_keep, scores), key=scores.__getitem__, default=0)

    @property
    def done(self) -> bool:
        best, patience = self.best_batches, self.settings.train.patience * self.per_epoch
        stalled = best > 0 and self.batches - max(best, self.scst_from or 0) >= patience
        return stalled or self.batches >= self.last_batch

    def rank_latest(self) -> None:
        """Count the latest validation among the models to keep. Of equals, the later is better."""
        if self.may_keep(self.batches):
            scores = {batches: score for score, batches in self.kept if self.may_keep(batches)}
            scores[self.batches] = self.scores[self.batches]
            ranked = sorted(((score, batches) for batches, score in scores.items()), reverse=True)
            self.kept = ranked[: self.settings.train.keep]

    def row(self, values: dict[str, float]) -> dict[str, float]:
        return {"step": self.batches, "epoch": self.epoch, "time": time.time()} | values

    def mean_since_validation(self, name: str) -> float:
        return fmean(row[name] for row in takewhile(lambda row: name in row, reversed(self.log)))


def capture(step: Step, optimiser: torch.optim.Optimizer, progress: Progress) -> State:
    """After a step the twin equals TRANSLATOR, so only its moments are needed.

    A frozen language model is read from its source again, except in the self-critical stage,
    where it holds the first stage's adapters.
    """
    weights = {n: w for n, w in step.tensors().items() if not n.startswith("twin.")}
    frozen = [
        name
        for name, w in weights.items()
        if name.startswith(LANGUAGE_MODEL) and isinstance(w, nn.Parameter) and not w.requires_grad
    ]
    samples = {name: _sample(weights.pop(name)) for name in frozen if progress.scst_from is None}
    return {
        "weights": {name: w.detach() for name, w in weights.items()},
        "frozen": samples,
        "moments": {
            n: optimiser.state[p] for n, p in step.learning().items() if p in optimiser.state
        },
        "progress": {name: getattr(progress, name) for name in SAVED},
    }


def _sample(weights: Tensor) -> Tensor:
    """Enough to know them again, in either precision."""
    return (
        weights.detach()
        .flatten()[:: weights.numel() // 257 + 1]
        .to("cpu", torch.bfloat16, copy=True)
    )


@torch.no_grad()
def restore(state: State, step: Step, optimiser: torch.optim.Optimizer) -> dict[str, Any]:
    """Takes the tensors out of `state`, and returns the fields of its `Progress`."""
    weights, moments, tensors = state.pop("weights"), state.pop("moments"), step.tensors()
    now = {(name, t.shape) for name, t in tensors.items() if not name.startswith("twin.")}
    frozen = state.pop("frozen", {})
    now = {(name, shape) for name, shape in now if name not in frozen}
    if not all(n in tensors and torch.equal(_sample(tensors[n]), frozen[n]) for n in frozen):
        raise SimtlError(
            "the decoder's weights have changed since the run began: "
            "restore them, or choose another out="
        )
    if not moments:  # a new stage, which brings its own model
        now = {(name, shape) for name, shape in now if name.startswith("objective.")}
    if changed := now ^ {(name, t.shape) for name, t in weights.items()}:
        raise SimtlError(
            "the code now has other parameters than the saved run "
            f"({some_of(sorted(dict(changed)), 3)}): choose another out="
        )
    for name, tensor in tensors.items():
        tensor.copy_(weights.get(re.sub(r"^twin\.", "translator.", name), tensor))
        for key, value in moments.get(name, {}).items():
            optimiser.state[tensor][key] = value.to(tensor.device, copy=True)
    return {name: state["progress"].get(name) for name in SAVED}


def upgraded(state: State, plan: TrainSettings) -> State:
    """Release 0.2.0 numbered the moments, in groups of equal learning rate."""
    if "moments" in state:
        return state
    names = [
        n.removeprefix("model.") for n in state["weights"] if not n.endswith(("centre", "spread"))
    ]
    audio = [name for name in names if name.startswith("translator.")]
    twin = [name.replace("translator", "twin", 1) for name in audio[:-6]]  # less the last FFN
    has_twin = any(name.startswith("twin.") for name in names)
    names = [name for name in names if not name.startswith("twin.")] + (twin if has_twin else [])
    groups = defaultdict(list)
    for name in names:
        part = name.partition(".")[0]
        rates = {"bart": None, "translator": plan.translator_lr, "twin": plan.translator_lr}
        share = {"translator": plan.alpha, "twin": 1 - plan.alpha}.get(part, 1) if has_twin else 1
        groups[(rates.get(part, plan.projection_lr) or plan.lr) * share, part == "twin"].append(
            name
        )
    numbered = enumerate(name for group in groups.values() for name in group)
    moments, progress = state["optimiser"]["state"], state["progress"]
    weights = ((n.removeprefix("model."), w) for n, w in state["weights"].items())
    kept = [(progress["best_score"], progress["best_batches"])] if progress["best_batches"] else []
    return {
        "weights": {upgraded_name(n): w for n, w in weights if not n.startswith("twin.")},
        "moments": {upgraded_name(name): moments[number] for number, name in numbered},
        "progress": progress | {"kept": kept},
    }
