"""Fitting a network to labelled clips."""

import math
from collections.abc import Sequence
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from simtl.audio import Samples
from simtl.errors import SimtlError
from simtl.files import cache_dir
from simtl.hardware import Hardware
from simtl.probe.nets.net import Net
from simtl.probe.nets.settings import NetSettings
from simtl.probe.nets.windows import TrainingWindows
from simtl.progress import track

WARM_UP = 0.1  # the share of the cosine schedule that rises
MOMENTUM = 0.9
MAX_GRAD_NORM = 5.0  # the logarithm of a nearly silent band is very steep
SETTLING_BATCHES = 50


def train_net(
    waves: Sequence[Samples],
    targets: NDArray[Any],
    multi_label: bool,
    class_weights: NDArray[Any] | None,
    settings: NetSettings,
    hardware: Hardware,
) -> Net:
    """`waves` are mono at the settings' rate, and each is read once. `targets`: (clips, classes).

    A class's weight multiplies the loss of its clips; with several labels, of its positives.
    """
    if len(waves) < 2:
        raise SimtlError(f"a network cannot learn from {len(waves)} clips: give at least 2")
    device = hardware.device
    truth = torch.tensor(targets, dtype=torch.float32, device=device)
    weights = None if class_weights is None else torch.tensor(class_weights).to(truth)
    loss = nn.BCEWithLogitsLoss(pos_weight=weights) if multi_label else nn.CrossEntropyLoss(weights)
    cache_dir().mkdir(parents=True, exist_ok=True)  # the system's scratch folder may be in memory
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        TemporaryFile(dir=cache_dir()) as file,
    ):
        torch.manual_seed(settings.seed)
        net = Net(settings, truth.shape[1]).to(device).train()
        clips = (waves[number] for number in track(range(len(waves)), "Reading clips"))
        windows = TrainingWindows(clips, net.front_end, device, file)
        _train_epochs(net, windows, truth, loss, hardware)
        _update_batch_norm(net, windows)
    return net.eval()


def lr_factor(settings: NetSettings, batches_an_epoch: int, step: int) -> float:
    """The share of the learning rate that a step takes."""
    if settings.schedule == "tenths":
        return 0.1 ** (step // batches_an_epoch // 10)
    done = (step + 0.5) / (settings.epochs * batches_an_epoch)
    return min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def _train_epochs(
    net: Net, windows: TrainingWindows, truth: Tensor, criterion: nn.Module, hardware: Hardware
) -> None:
    settings, optimiser = net.settings, _optimiser(net)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, partial(lr_factor, settings, windows.batches_an_epoch)
    )
    for epoch in track(range(settings.epochs), f"Training {settings.back_end}"):
        for batch in windows.epoch():
            energies = windows.energies(batch)  # in float32: quiet bands need the range
            with hardware.autocast():
                logits = net.classify(energies, windows.stripes(batch))
            loss = criterion(logits.float(), truth[batch]) + net.front_end.penalty()
            optimiser.zero_grad()
            loss.backward()
            for group in optimiser.param_groups:
                nn.utils.clip_grad_norm_(group["params"], MAX_GRAD_NORM, foreach=True)
            optimiser.step()
            schedule.step()
        if not loss.isfinite():
            raise SimtlError(f"training diverged in epoch {epoch + 1}: give a lower lr")


def _optimiser(net: Net) -> torch.optim.Optimizer:
    settings, rate = net.settings, net.settings.learning_rate
    groups: list[dict[str, Any]] = [
        {"params": net.back_end.parameters(), "weight_decay": settings.weight_decay}
    ]
    if filters := list(net.front_end.parameters()):
        groups.append({"params": filters, "lr": rate * settings.front_lr_share})
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, rate, MOMENTUM)
    return torch.optim.AdamW(groups, rate, weight_decay=0, fused=True)


@torch.no_grad()
def _update_batch_norm(net: Net, windows: TrainingWindows) -> None:
    """Measure the norms' statistics anew: running means lag behind a short training."""
    net.eval()
    for module in net.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.reset_running_stats()
            module.train().momentum = None  # a plain mean over the batches
    for batch in windows.epoch()[:SETTLING_BATCHES]:
        net.classify(windows.energies(batch))
