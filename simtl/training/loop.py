"""The training loop, with its optimiser and its learning rates."""

import math
import time
from contextlib import closing
from datetime import timedelta

import torch
from torch import Tensor, nn

from simtl.checkpoint import Checkpoint
from simtl.errors import SimtlError
from simtl.metrics import METRICS
from simtl.model.lora import merged
from simtl.progress import note, track
from simtl.training.batches import Batches
from simtl.training.logs import Logs
from simtl.training.objective import Step
from simtl.training.processes import Processes
from simtl.training.run_folder import RunFolder
from simtl.training.settings import TrainSettings
from simtl.training.state import Progress, State, capture, restore
from simtl.training.validation import Validation

FLOOR = 0.1  # of a cycle's peak


def fit(
    checkpoint: Checkpoint,
    step: Step,
    batches: Batches,
    validation: Validation,
    folder: RunFolder,
    processes: Processes,
    saved: State | None,
) -> None:
    """One stage of training, from the `saved` state if there is one. `step` holds the model."""
    settings, plan, per_epoch = batches.settings, batches.settings.train, batches.per_epoch
    pretrained = checkpoint.config.decoder or checkpoint.config.vocabulary["bart"]
    optimiser = make_optimiser(step, plan, bool(pretrained) and not settings.lora.rank)
    progress = Progress(settings, per_epoch, **restore(saved, step, optimiser) if saved else {})
    first, last, began = progress.batches, progress.last_batch, time.monotonic()
    if saved and first != progress.scst_from:
        note(f"resuming at epoch {progress.epoch:.2f}")
        progress.rank_latest()  # it may have stopped between saving its state and its model
        if processes.is_rank_zero:
            folder.save_model(checkpoint, progress)
    if progress.done:
        if first < last:
            note("the run stopped early: raise train.patience to go on")
        return

    scale = 1 if progress.scst_from is None else settings.scst.lr
    rates = (f"{scale * group['peak_lr']:g} ({group['name']})" for group in optimiser.param_groups)
    note(f"peak learning rates: {', '.join(rates)}")
    fabric = processes.fabric
    forward = fabric.setup_module(step, move_to_device=False)
    logs = Logs(folder.logs, settings, progress.log, processes.is_rank_zero)
    loaded = track(batches.load(first, last, processes.hardware.device), "Training", last - first)
    totals: dict[str, Tensor] = {}

    with closing(logs), closing(loaded):
        for batch in loaded:
            # For dropout and samples. Integers hash alike in every process.
            torch.manual_seed(hash((settings.seed, progress.batches, processes.rank)))
            progress.batches += 1
            ends_a_step = batches.ends_a_step(progress.batches)
            with fabric.no_backward_sync(forward, enabled=not ends_a_step):
                losses = forward(batch)
                fabric.backward(losses["loss"])
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
            if not ends_a_step:
                continue

            # The rate is that of the batch's middle, so a warm-up wastes no step at zero.
            factor = lr_factor(progress.epoch - 0.5 / per_epoch, plan.cycle, plan.warmup_epochs)
            factor = factor if progress.scst_from is None else settings.scst.lr
            grad_norm = take_step(step, optimiser, plan, factor)
            row, totals = processes.mean(totals | {"grad_norm": grad_norm}), {}
            if not math.isfinite(row["grad_norm"]):
                raise SimtlError(
                    f"the loss or its gradient is not finite in epoch {progress.epoch:.2f} "
                    f"(loss {row['loss']:.4g}): lower train.lr, with another out="
                )
            logs.add(progress.row({"lr": plan.lr * factor} | row))
            if not progress.validation_is_due:
                continue

            loss = progress.mean_since_validation("loss")
            with merged(checkpoint.model.decoder):  # as it would be saved
                scores, captions = validation(checkpoint)
            logs.add(progress.row({f"val_{name}": score for name, score in scores.items()}))
            progress.rank_latest()
            if processes.is_rank_zero:
                logs.add_captions(captions, progress.batches)
                folder.save_state(capture(step, optimiser, progress))
                folder.save_model(checkpoint, progress)
                logs.save()
                pace = (time.monotonic() - began) / (progress.batches - first)
                _report(progress, loss, scores, captions, pace * (last - progress.batches))
            if progress.done:
                return


def make_optimiser(step: Step, plan: TrainSettings, pretrained: bool = False) -> torch.optim.AdamW:
    """Every trainable parameter learns; a group only changes its rate.

    `pretrained` says whether the decoder is.
    """
    rates = {
        "projections": plan.projection_lr,
        "translator": plan.translator_lr,
        "decoder": plan.pretrained_lr if pretrained else None,
        "encoder": plan.encoder_lr,
        "other": None,
    }
    prefixes = {
        "projections": (
            "audio_projection.",
            "text_projection.",
            "decoder.adapter.",
            "decoder.norm.",
        ),
        "translator": ("translator.", "twin."),
        "decoder": ("decoder.",),
        "encoder": ("encoder.",),
        "other": ("",),
    }
    members: dict[str, list[Tensor]] = {}
    for name, parameter in step.learning().items():
        group = next(group for group, starts in prefixes.items() if name.startswith(starts))
        members.setdefault(group, []).append(parameter)
    groups = [
        {"name": name, "params": members[name], "lr": lr or plan.lr, "peak_lr": lr or plan.lr}
        for name, lr in rates.items()
        if name in members
    ]
    return torch.optim.AdamW(groups, weight_decay=plan.weight_decay, fused=True)


def take_step(
    step: Step, optimiser: torch.optim.Optimizer, plan: TrainSettings, factor: float = 1
) -> Tensor:
    """Clip, step at `factor` times the peak rates, and merge the twins. Returns the norm before."""
    for group in optimiser.param_groups:
        group["lr"] = group["peak_lr"] * factor
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    grad_norm = nn.utils.clip_grad_norm_(parameters, plan.clip)
    optimiser.step()
    optimiser.zero_grad()
    step.model.merge_twin(plan.alpha)
    return grad_norm


def lr_factor(epoch: float, cycle_epochs: float, warmup_epochs: float = 0) -> float:
    """In each cycle the rate falls tenfold and recovers. Each cycle is half as high as the last."""
    cycle, phase = divmod(epoch / cycle_epochs, 1)
    annealed = FLOOR + (1 - FLOOR) * (1 + math.cos(2 * math.pi * phase)) / 2
    return math.pow(0.5, cycle) * annealed * (min(1, epoch / warmup_epochs) if warmup_epochs else 1)


def _report(
    progress: Progress, loss: float, scores: dict[str, float], captions: list[str], left: float
) -> None:
    monitor = progress.settings.train.metric
    title = METRICS[monitor].title if monitor in METRICS else monitor
    best = " (best)" if progress.best_batches == progress.batches else ""
    note(
        f"epoch {progress.epoch:.2f}/{progress.last_batch / progress.per_epoch:.4g}  "
        f"loss {loss:.3f}  val {title} {scores[monitor]:.3f}{best}  "
        f"{scores['distinct_captions']} distinct captions of {len(captions)}, "
        f"{scores['broken_endings']} broken endings  at most {timedelta(seconds=round(left))} left"
    )
    for caption in captions[:2]:
        note(f"    {caption}")
