"""The optimiser, and its learning rates over time."""

import math

import torch
from torch import Tensor, nn

from simtl.model import SimTLNet
from simtl.training.settings import TrainSettings

FLOOR = 0.1  # of a cycle's peak


def make_optimiser(
    model: SimTLNet, settings: TrainSettings, pretrained: bool = False
) -> torch.optim.AdamW:
    """One group for each part of the model. `pretrained` says whether its decoder is."""
    language_model = getattr(model.decoder, "language_model", model.decoder)
    adapter = [m for m in model.decoder.children() if m is not language_model]
    projections = [model.audio_projection, model.text_projection]
    parts: dict[str, tuple[list[nn.Module | None], float | None]] = {
        "projections": (
            [*projections, *(adapter if language_model is not model.decoder else ())],
            settings.projection_lr,
        ),
        "translator": ([model.translator, model.twin], settings.translator_lr),
        "decoder": ([language_model], settings.pretrained_lr if pretrained else None),
    }
    groups = []
    for name, (modules, own_lr) in parts.items():
        learning = [p for m in modules if m for p in m.parameters() if p.requires_grad]
        lr = own_lr or settings.lr
        groups.append({"name": name, "params": learning, "lr": lr, "peak_lr": lr})
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)


def take_step(model: SimTLNet, optimiser: torch.optim.Optimizer, settings: TrainSettings) -> Tensor:
    """Clip, step, and merge the twins. Returns the gradient's norm before clipping."""
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    norm = nn.utils.clip_grad_norm_(parameters, settings.clip, foreach=True)
    optimiser.step()
    optimiser.zero_grad()
    model.merge_twin(settings.alpha)
    return norm


def lr_factor(epoch: float, cycle_epochs: float, warmup_epochs: float = 0) -> float:
    """In each cycle the rate falls tenfold and recovers. Each cycle is half as high as the last."""
    cycle, phase = divmod(epoch / cycle_epochs, 1)
    annealed = FLOOR + (1 - FLOOR) * (1 + math.cos(2 * math.pi * phase)) / 2
    return math.pow(0.5, cycle) * annealed * (min(1, epoch / warmup_epochs) if warmup_epochs else 1)
