"""A run's logs: metrics.csv, and TensorBoard or Weights & Biases."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from simtl.files import save_text
from simtl.settings import flatten
from simtl.training.settings import Settings

Row = dict[str, float]
SAMPLES = 8  # captions of each validation


class Logs:
    """`rows` are those so far. Whatever a killed run logged after its last save is forgotten."""

    def __init__(self, folder: Path, settings: Settings, rows: list[Row], writes: bool) -> None:
        from lightning.fabric.loggers import TensorBoardLogger
        from lightning.fabric.utilities import rank_zero_only

        # Lightning takes the rank from RANK or SLURM_PROCID, even in a job of one process.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        self.folder, self.rows, self.kind = folder, rows, settings.logger if writes else None
        self.logger: Any = None
        folder.mkdir(parents=True, exist_ok=True)
        if self.kind == "tensorboard":
            first_step = int(rows[-1]["step"]) + 1 if rows else 0
            self.logger = TensorBoardLogger(folder, "", "", False, purge_step=first_step)
            self._text("settings", json.dumps(asdict(settings), indent=2).splitlines(), 0)
        elif self.kind == "wandb":
            from lightning.pytorch.loggers import WandbLogger

            self.logger = WandbLogger(folder.parent.name, folder, project="simtl")
            self.logger.log_hyperparams(flatten(asdict(settings)))

    def add(self, row: Row) -> None:
        self.rows.append(row)
        if self.logger:
            self.logger.log_metrics(row, row["step"])

    def add_captions(self, captions: Sequence[str], step: int) -> None:
        shown = captions[:SAMPLES]
        if self.kind == "tensorboard":
            self._text("captions", shown, step)
        elif self.kind == "wandb":
            self.logger.log_text("captions", ["caption"], [[line] for line in shown], step=step)

    def save(self) -> None:
        columns = list(dict.fromkeys(name for row in self.rows for name in row))
        writer = csv.DictWriter(table := io.StringIO(), columns)
        writer.writeheader()
        writer.writerows(self.rows)
        save_text(self.folder / "metrics.csv", table.getvalue())

    def close(self) -> None:
        if self.logger:
            self.logger.finalize("success")
        if self.kind == "wandb":
            self.logger.experiment.finish()

    def _text(self, name: str, lines: Sequence[str], step: int) -> None:
        block = "\n".join(f"    {line}" for line in lines)  # as code, since it is read as Markdown
        self.logger.experiment.add_text(name, block, step)
