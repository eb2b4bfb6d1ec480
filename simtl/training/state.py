"""All that a run needs in order to go on: its weights, AdamW's moments and its progress."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from simtl.checkpoint.config import upgraded_name
from simtl.model import SimTLNet
from simtl.training.settings import TrainSettings

State = dict[str, Any]


@dataclass
class Progress:
    batches: int = 0
    best_score: float = -math.inf
    best_batches: int = 0  # when the score last rose
    kept: list[tuple[float, int]] = field(default_factory=list)  # score and batches, best first
    scst_from: int | None = None  # the batches before self-critical training
    log: list[dict[str, float]] = field(default_factory=list)


def capture(model: SimTLNet, optimiser: torch.optim.Optimizer, progress: Progress) -> State:
    """After a step the twin equals TRANSLATOR, so only its moments are needed."""
    learning = {name: p for name, p in model.named_parameters() if p in optimiser.state}
    return {
        "weights": {n: w for n, w in model.state_dict().items() if not n.startswith("twin.")},
        "moments": {name: optimiser.state[parameter] for name, parameter in learning.items()},
        "progress": asdict(progress),
    }


def restore(state: State, model: SimTLNet, optimiser: torch.optim.Optimizer) -> Progress:
    weights = state["weights"]
    twin = (n for n in model.state_dict() if n.startswith("twin."))
    model.load_state_dict(weights | {n: weights[n.replace("twin", "translator", 1)] for n in twin})
    for name, parameter in model.named_parameters():
        for key, value in state["moments"].get(name, {}).items():
            optimiser.state[parameter][key] = value.to(parameter.device)
    return Progress(**state["progress"])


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
        own = {"bart": None, "translator": plan.translator_lr, "twin": plan.translator_lr}
        share = {"translator": plan.alpha, "twin": 1 - plan.alpha}.get(part, 1) if has_twin else 1
        groups[(own.get(part, plan.projection_lr) or plan.lr) * share, part == "twin"].append(name)
    numbered = enumerate(name for group in groups.values() for name in group)
    moments, progress = state["optimiser"]["state"], state["progress"]
    weights = ((n.removeprefix("model."), w) for n, w in state["weights"].items())
    kept = [(progress["best_score"], progress["best_batches"])] if progress["best_batches"] else []
    return {
        "weights": {upgraded_name(n): w for n, w in weights if not n.startswith("twin.")},
        "moments": {upgraded_name(name): moments[number] for number, name in numbered},
        "progress": progress | {"kept": kept},
    }
