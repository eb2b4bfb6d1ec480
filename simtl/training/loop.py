"""The Lightning module: steps, validation, early stopping, saving and resuming."""

import math
import time
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from safetensors import SafetensorError
from torch import Tensor

from simtl.captioning.generator import Generator
from simtl.checkpoint import Checkpoint, read_config, save_checkpoint
from simtl.errors import SimtlError
from simtl.evaluation.testing import caption_cached
from simtl.manifest import Clip
from simtl.metrics import NGRAM_METRICS, evaluate
from simtl.progress import note, track
from simtl.training.batches import Batch, Batches, Stretch
from simtl.training.learner import Learner
from simtl.training.memory import reserve_moments
from simtl.training.run_folder import RunFolder
from simtl.training.schedule import rate_factor

SAMPLES_SHOWN = 2
T = TypeVar("T")


@dataclass
class Progress:
    batches: int = 0
    best_score: float = -math.inf
    best_batches: int = 0
    log: list[dict[str, float]] = field(default_factory=list)


class Loop(LightningModule):
    def __init__(
        self, start: Checkpoint, batches: Batches, validation: list[Clip], folder: RunFolder
    ) -> None:
        super().__init__()
        self.checkpoint, self.batches = start, batches
        self.validation, self.folder, self.plan = validation, folder, folder.settings.train
        self.hardware = batches.audio.encoder.hardware
        self.learner = Learner(start.model, start.vocabulary.prompt, self.plan, self.hardware.dtype)
        self.progress, self.optimiser_state = Progress(), None
        if state := folder.load_state():
            self.learner.load_state_dict(state["weights"])
            self.progress, self.optimiser_state = Progress(**state["progress"]), state["optimiser"]
        self.last_batch = self.plan.epochs * batches.per_epoch
        self.bar = track(range(self.progress.batches, self.last_batch), "Training")

    @property
    def epoch(self) -> float:
        return self.progress.batches / self.batches.per_epoch

    @property
    def done(self) -> bool:
        stale = (self.progress.batches - self.progress.best_batches) / self.batches.per_epoch
        stalled = self.progress.best_batches > 0 and stale >= self.plan.patience
        return stalled or self.progress.batches >= self.last_batch

    def make_loggers(self) -> list[CSVLogger | TensorBoardLogger]:
        """Loggers that forget whatever a killed run logged after its last save."""
        logs, first_step = self.folder.logs, self.progress.batches + 1
        return [
            CSVLogger(logs, "", ""),
            TensorBoardLogger(logs, "", "", default_hp_metric=False, purge_step=first_step),
        ]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.optimiser = self.learner.optimiser()
        if self.optimiser_state:
            self.optimiser.load_state_dict(self.optimiser_state)
            self.optimiser_state = None
        else:
            reserve_moments(self.optimiser)
        return self.optimiser

    def train_dataloader(self) -> Stretch:
        size, parts = self.batches.per_epoch, self.plan.validations_per_epoch
        first = self.progress.batches
        ends = (first // size * size + math.ceil(size * (k + 1) / parts) for k in range(parts))
        end = min(end for end in ends if end > first)
        return Stretch(self.batches, range(first, end), self.global_rank)

    def setup(self, stage: str) -> None:
        data = self.folder.settings.data  # its paths may differ; the config has its fingerprint
        run = self.checkpoint.config, self.plan, data.views, data.fresh_views, self.progress.batches
        self.trainer.strategy.barrier()  # by now the first machine has begun the folder
        if any(other != (run, True) for other in self._from_all((run, self.folder.begun))):
            raise SimtlError(
                "the machines differ in their settings, data or saved state: "
                f"give each the same command, and put {self.folder.path} on a disk that they share"
            )

    def on_train_end(self) -> None:
        self.trainer.strategy.barrier()  # until the model is saved

    def on_train_start(self) -> None:
        self.started = time.monotonic(), self.progress.batches
        for row in self.progress.log:
            self.loggers[0].log_metrics(row, int(row["step"]))
        self.loggers[0].save()

    def training_step(self, batch: Batch, _: int) -> Tensor:
        if self.global_rank == 0:
            next(self.bar)
        seed = self.folder.settings.seed, self.progress.batches, self.global_rank
        torch.manual_seed(hash(seed))  # for dropout; integers hash alike in every process
        self.progress.batches += 1
        # The rate is that of the batch's middle, so a warm-up wastes no step at zero.
        middle = self.epoch - 0.5 / self.batches.per_epoch
        factor = rate_factor(middle, self.plan.cycle_epochs, self.plan.warmup_epochs)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak_lr"] * factor
        losses: dict[str, Tensor] = self.learner(batch)
        self._log({"lr": self.plan.lr * factor} | {k: v.item() for k, v in losses.items()})
        return losses["loss"]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if not self.learner.clip(optimizer).isfinite():
            raise SimtlError(
                f"the loss or its gradient is not finite in epoch {self.epoch:.2f} "
                f"(loss {self.progress.log[-1]['loss']:.4g}): lower train.lr, with another out="
            )

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.optimiser.zero_grad()  # Lightning would keep a gigabyte of them through the next pass

    def on_train_epoch_end(self) -> None:
        captions = self._caption_validation()
        scores = evaluate(
            captions, [clip.captions for clip in self.validation], NGRAM_METRICS
        ).corpus
        progress, distinct = self.progress, len(set(captions))
        loss = progress.log[-1]["loss"]
        self._log({f"val_{k}": v for k, v in scores.items()} | {"val_distinct_captions": distinct})
        ripe = progress.batches >= self.plan.keep_from * self.last_batch
        improved = ripe and scores["cider_d"] > progress.best_score
        if improved:
            progress.best_score, progress.best_batches = scores["cider_d"], progress.batches
        self.trainer.should_stop = self.done
        if self.global_rank > 0:
            return
        self._save(scores)
        self.loggers[0].save()
        note(
            f"epoch {self.epoch:.2f}/{self.plan.epochs}  loss {loss:.3f}  "
            f"val CIDEr-D {scores['cider_d']:.3f}{' (best)' if improved else ''}  "
            f"{distinct} distinct captions of {len(captions)}  at most {self._time_left()} left"
        )
        for clip, caption in zip(self.validation[:SAMPLES_SHOWN], captions, strict=False):
            note(f"    {clip.path.name}: {caption}")

    def _caption_validation(self) -> list[str]:
        """Each process captions its share, and all get all."""
        processes = self.trainer.world_size
        beams_only = replace(self.checkpoint.config.decoding, samples=0)  # a tenth of the work
        generator = Generator([self.checkpoint], self.hardware, beams_only)
        share = self.validation[self.global_rank :: processes]
        shares = self._from_all(caption_cached(generator, self.batches.audio, share))
        return [shares[i % processes][i // processes] for i in range(len(self.validation))]

    def _from_all(self, own: T) -> list[T]:
        everyones = [own] * self.trainer.world_size
        if len(everyones) > 1:
            torch.distributed.all_gather_object(everyones, own)
        return everyones

    def _save(self, scores: dict[str, float]) -> None:
        state = {"weights": self.learner.state_dict(), "optimiser": self.optimiser.state_dict()}
        try:
            if scores["cider_d"] == self.progress.best_score:  # of equals, the later one
                self._save_model(scores)
            self.folder.save_state(state | {"progress": asdict(self.progress)})
        except (OSError, RuntimeError, SafetensorError) as error:
            raise SimtlError(
                f"cannot save to {self.folder.path} ({error.__context__ or error}): "
                "free some space, and the same command resumes"
            ) from error

    def _save_model(self, scores: dict[str, float]) -> None:
        # A run killed between saving its model and its state may have left a better one.
        if (self.folder.model / "config.json").exists():
            saved = read_config(self.folder.model).scores["val"]
            if saved["cider_d"] > scores["cider_d"]:
                return
        self.checkpoint.config.scores = {"val": scores}
        save_checkpoint(self.checkpoint, self.folder.model)

    def _log(self, values: dict[str, float]) -> None:
        row = {"step": self.progress.batches, "epoch": self.epoch, "time": time.time()} | values
        self.progress.log.append(row)
        for logger in self.loggers:
            logger.log_metrics(row, self.progress.batches)

    def _time_left(self) -> timedelta:
        began, first = self.started
        pace = (time.monotonic() - began) / (self.progress.batches - first)
        return timedelta(seconds=round(pace * (self.last_batch - self.progress.batches)))
