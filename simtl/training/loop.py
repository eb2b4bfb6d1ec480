"""The training loop: steps, validation, early stopping, saving and resuming."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import timedelta
from itertools import takewhile
from statistics import fmean

import torch
from torch import Tensor, nn

from simtl.checkpoint import Checkpoint
from simtl.encoders import FeatureCache
from simtl.errors import SimtlError
from simtl.fast import accelerate
from simtl.fast.graphs import Compiled
from simtl.manifest import Clip
from simtl.metrics import METRICS
from simtl.progress import note, track
from simtl.training import state
from simtl.training.batches import Batches
from simtl.training.logs import Logs
from simtl.training.objective import Objective
from simtl.training.optimiser import lr_factor, make_optimiser, take_step
from simtl.training.processes import Processes
from simtl.training.run_folder import RunFolder
from simtl.training.self_critical import SelfCritical
from simtl.training.validation import validate

SAMPLES_SHOWN, SAMPLES_LOGGED = 2, 8


class Trainer:
    """One stage of training: cross-entropy or, once `progress.scst_from` is set, self-critical."""

    def __init__(
        self,
        start: Checkpoint,
        batches: Batches,
        validation: tuple[Sequence[Clip], FeatureCache],
        folder: RunFolder,
        processes: Processes,
        progress: state.Progress | None = None,
    ) -> None:
        """Without `progress`, it goes on from the folder's saved state, if there is one."""
        self.checkpoint, self.batches, self.validation = start, batches, validation
        self.folder, self.processes, self.hardware = folder, processes, processes.hardware
        self.settings, self.plan = batches.settings, batches.settings.train
        self.model = start.model.to(self.hardware.device).train()
        if self.plan.momentum:
            self.model.add_twin()
        accelerate(self.model)
        pretrained = start.config.decoder or start.config.vocabulary["bart"]
        self.optimiser = make_optimiser(
            self.model, self.plan, bool(pretrained) and not self.settings.lora.rank
        )
        self.progress = progress or state.Progress()
        if progress is None and (saved := folder.load_state()):
            self.progress = state.restore(saved, self.model, self.optimiser)
            note(f"resuming at epoch {self.epoch:.2f}")
            if self.progress.scst_from is None and self.progress.best_batches < self._first_kept:
                if processes.is_rank_zero and self.progress.best_batches:  # an extended run
                    folder.set_aside(self.progress.best_batches)
                self.progress = state.Progress(self.progress.batches, log=self.progress.log)
            elif processes.is_rank_zero:
                # It may have stopped between saving its state and its model.
                self._save_model()

    @property
    def epoch(self) -> float:
        return self.progress.batches / self.batches.per_epoch

    @property
    def last_batch(self) -> int:
        if self.progress.scst_from is None:
            return self.plan.epochs * self.batches.per_epoch
        return self.progress.scst_from + self.settings.scst.epochs * self.batches.per_epoch

    @property
    def done(self) -> bool:
        progress = self.progress
        stale = progress.batches - max(progress.best_batches, progress.scst_from or 0)
        stalled = progress.best_batches > 0 and stale >= self.plan.patience * self.batches.per_epoch
        return stalled or progress.batches >= self.last_batch

    def fit(self, kind: type[Objective]) -> None:
        if self.done:
            if self.progress.batches < self.last_batch:
                note("the run stopped early: raise train.patience to go on")
            return
        fabric, progress, first = self.processes.fabric, self.progress, self.progress.batches
        objective = fabric.setup_module(self._objective(kind), move_to_device=False)
        self.logs = Logs(self.folder.logs, self.settings, progress.log, self.processes.is_rank_zero)
        self.started = time.monotonic(), first
        loaded = self.batches.load(first, self.last_batch, self.hardware.device)
        totals: dict[str, Tensor] = {}
        with closing(self.logs), closing(track(loaded, "Training", self.last_batch - first)) as bar:
            for batch in bar:
                # For dropout and samples. Integers hash alike in every process.
                torch.manual_seed(hash((self.settings.seed, progress.batches, fabric.global_rank)))
                progress.batches += 1
                ends_a_step = self.batches.ends_a_step(progress.batches)
                with fabric.no_backward_sync(objective, enabled=not ends_a_step):
                    losses = objective(batch)
                    fabric.backward(losses["loss"])
                totals = {name: totals.get(name, 0) + v.detach() for name, v in losses.items()}
                if ends_a_step:
                    self._step(totals)
                    totals = {}
                    if self._validation_is_due():
                        self._validate()
                        if self.done:
                            return

    def _objective(self, kind: type[Objective]) -> nn.Module:
        if self.progress.scst_from is not None:
            return SelfCritical(
                kind(self.model, self.plan, self.hardware), self.model, self.batches
            )
        model: nn.Module = self.model
        if self.plan.compile:
            batches, first = self.batches, self.batches.batch(0).to(self.hardware.device)
            longest = max(len(batches.tokens(row)) for row in range(len(batches.rows)))
            length = len(batches.vocabulary.prompt) - 1 + longest
            rows = math.ceil(len(first.related) / self.plan.processes)
            sample = first.audio, first.tokens, first.text
            model = Compiled(self.model, self.hardware, sample, rows, length)
        return kind(model, self.plan, self.hardware)

    def _step(self, losses: dict[str, Tensor]) -> None:
        # The rate is that of the batch's middle, so a warm-up wastes no step at zero.
        middle = self.epoch - 0.5 / self.batches.per_epoch
        factor = lr_factor(middle, self.plan.cycle, self.plan.warmup_epochs)
        if self.progress.scst_from is not None:
            factor = self.settings.scst.lr
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak_lr"] * factor
        values = losses | {"grad_norm": take_step(self.model, self.optimiser, self.plan)}
        numbers = torch.stack(list(values.values())).tolist()  # the step's only wait for a GPU
        row = dict(zip(values, numbers, strict=True))
        if not math.isfinite(row["grad_norm"]):
            raise SimtlError(
                f"the loss or its gradient is not finite in epoch {self.epoch:.2f} "
                f"(loss {row['loss']:.4g}): lower train.lr, with another out="
            )
        self._log({"lr": self.plan.lr * factor} | row)

    def _validation_is_due(self) -> bool:
        log, done, per_epoch = self.progress.log, self.progress.batches, self.batches.per_epoch
        before, parts = log[-2]["step"] if len(log) > 1 else 0, self.plan.validations_per_epoch
        return done == self.last_batch or done * parts // per_epoch > before * parts // per_epoch

    @property
    def _first_kept(self) -> float:
        return self.plan.keep_from * self.plan.epochs * self.batches.per_epoch

    def _validate(self) -> None:
        progress, monitor = self.progress, self.plan.metric
        scores, captions = validate(
            self.checkpoint, *self.validation, self.settings.decoding, monitor, self.processes
        )
        loss = self._mean_since_validation("loss")
        self._log({f"val_{name}": value for name, value in scores.items()})
        score = -scores[monitor] if monitor == "loss" else scores[monitor]
        counts = progress.batches >= self._first_kept or progress.scst_from is not None
        improved = counts and score > progress.best_score
        if improved:
            progress.best_score, progress.best_batches = score, progress.batches
        if counts:  # of equals, the later one comes first
            ranked = sorted([*progress.kept, (score, progress.batches)], reverse=True)
            progress.kept = ranked[: self.plan.keep]
        if not self.processes.is_rank_zero:
            return

        named = dict(zip((clip.path.name for clip in self.validation[0]), captions, strict=True))
        self.logs.add_captions(dict([*named.items()][:SAMPLES_LOGGED]), progress.batches)
        with self.folder.saving():
            self.folder.save_state(state.capture(self.model, self.optimiser, progress))
            self._save_model()
            self.logs.save()
        label = METRICS[monitor].title if monitor in METRICS else monitor
        note(
            f"epoch {self.epoch:.2f}/{self.last_batch / self.batches.per_epoch:.4g}  "
            f"loss {loss:.3f}  val {label} {scores[monitor]:.3f}{' (best)' if improved else ''}  "
            f"{scores['distinct_captions']} distinct captions of {len(captions)}, "
            f"{scores['broken_endings']} broken endings  at most {self._time_left()} left"
        )
        for name in [*named][:SAMPLES_SHOWN]:
            note(f"    {name}: {named[name]}")

    def _save_model(self) -> None:
        """The present weights, if their validation put them among the best."""
        kept, now = [batches for _, batches in self.progress.kept], self.progress.batches
        if now in kept:
            row = self.progress.log[-1].items()
            scores = {name[4:]: value for name, value in row if name[4:] in (*METRICS, "loss")}
            self.checkpoint.config.scores = {"val": scores}
            self.folder.save_model(self.checkpoint, now, kept)

    def _log(self, values: dict[str, float]) -> None:
        self.logs.add(
            {"step": self.progress.batches, "epoch": self.epoch, "time": time.time()} | values
        )

    def _mean_since_validation(self, name: str) -> float:
        recent = takewhile(lambda row: name in row, reversed(self.progress.log))
        return fmean(row[name] for row in recent)

    def _time_left(self) -> timedelta:
        began, first = self.started
        pace = (time.monotonic() - began) / (self.progress.batches - first)
        return timedelta(seconds=round(pace * (self.last_batch - self.progress.batches)))
