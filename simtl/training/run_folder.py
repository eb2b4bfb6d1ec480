"""A run's folder: its record, its resume state and its models.

Whatever is written appears whole or not at all, and only what the run wrote is ever deleted.
"""

import errno
import filecmp
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from simtl.checkpoint import Checkpoint, save_checkpoint
from simtl.checkpoint.folder import FILES, WEIGHTS, staged
from simtl.errors import SimtlError, some_of
from simtl.evaluation.testing import Report
from simtl.files import atomic, expand, save_text
from simtl.metrics import METRICS
from simtl.progress import note
from simtl.settings import flatten
from simtl.training.objective import Objective
from simtl.training.provenance import describe_objective, is_edited, source_code, versions
from simtl.training.resolving import absolute_paths, recorded_settings
from simtl.training.settings import Settings
from simtl.training.state import Progress, State, upgraded

# These say where things lie; the data and the encoders are compared by their fingerprints.
LOCATIONS = (
    *("data.manifest", "data.root", "data.labels", "data.extra"),
    *("encoder_weights", "text_encoder"),
)
# These do not change what is learned.
IGNORED_ON_RESUME = (
    *("out", "score_test", "device", "logger", "data.offline", "data.partial", "decoding."),
    *("train.devices", "train.machines", "train.workers", "train.compile", "train.accelerate"),
    *("train.min_tokens_quantile", "train.gradient_checkpointing"),
)
LENGTHS = ("train.epochs", "train.patience", "scst.epochs")  # a run may be given others
NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class RunFolder:
    def __init__(self, settings: Settings, objective: type[Objective] = Objective) -> None:
        self.settings, self.path = settings, expand(settings.out)
        self.objective = describe_objective(objective)
        self.model, self.best, self.logs = (self.path / n for n in ("model", "best", "logs"))
        self.predictions, self.scores = self.path / "predictions.csv", self.path / "scores.json"
        self._record, self._state = self.path / "run.json", self.path / "resume.pt"

    @property
    def begun(self) -> bool:
        return self._record.exists()

    @property
    def finished(self) -> bool:
        done = self.begun and self.model.exists() and self._read()["finished"]
        return done and not self._other_lengths()

    @property
    def pools_styles(self) -> bool:
        """Whether the run began with no regard to styles, as those of releases up to 0.3.0 did."""
        return self.begun and self._has_saved and "styles" not in self._read()["data"][0]

    @property
    def _has_saved(self) -> bool:
        return self._state.exists() or self.model.exists()

    def learning_settings(self, settings: Settings | None = None) -> dict[str, Any]:
        """The settings that decide what is learned."""
        settings = settings or self.settings
        ignored: tuple[str, ...] = LOCATIONS + IGNORED_ON_RESUME
        if not (settings.bart or settings.decoder):
            ignored += ("train.pretrained_lr",)
        flat = flatten(asdict(absolute_paths(settings)))
        return {name: value for name, value in flat.items() if not name.startswith(ignored)}

    def check(self) -> None:
        """Refuse a folder that holds anything but this very run, at any length."""
        results = (self.model, self.best, self.logs, self.predictions, self.scores, self._state)
        if not self.begun:
            if taken := [path for path in results if path.exists()]:
                raise SimtlError(f"{taken[0]} would be overwritten: choose another out=")
            return
        record = self._read()
        if record["finished"] and not self.model.exists():
            raise SimtlError(
                f"{self.path} holds a finished run, less its model: choose another out="
            )
        if not self._has_saved:  # an attempt that saved nothing may be replaced
            return
        then = record.get("objective", self.objective)
        if then["name"] != self.objective["name"] or (
            self.finished and is_edited(then, self.objective)
        ):
            version = "another version of " * (then["name"] == self.objective["name"])
            raise SimtlError(
                f"{self.path} was trained with {version}the objective {then['name']}: "
                "choose another out="
            )
        recorded, free = self._recorded(), self._free_settings()
        before = {
            n: v for n, v in self.learning_settings(recorded).items() if not n.startswith(free)
        }
        if recorded.train.cycle == self.settings.train.cycle:  # however it was written
            del before["train.cycle_epochs"]
        if differences := changes(before, self.learning_settings()):
            raise SimtlError(
                f"{self.path} holds a run with other settings ({differences}): "
                "choose another out=, or repeat those to resume it"
            )

    def _free_settings(self) -> tuple[str, ...]:
        """Those that may differ from the record's. A length may be any that the run can reach."""
        if not self._other_lengths():
            return ()
        if (state := self.load_state()) is None:
            raise SimtlError(
                f"{self.path} has no resume.pt, so its length cannot change: "
                f"start from its weights with init={self.model} and another out="
            )
        latest, scst_from = state["progress"]["log"][-1], state["progress"].get("scst_from")
        per_epoch = round(latest["step"] / latest["epoch"])
        done = math.ceil((latest["step"] - (scst_from or 0)) / per_epoch)
        stage = "train" if scst_from is None else "scst"
        if getattr(self.settings, stage).epochs < done:
            raise SimtlError(
                f"{self.path} has already trained for longer: give {stage}.epochs={done} or more, "
                "or choose another out="
            )
        return (*LENGTHS, "scst.") if scst_from is None else LENGTHS[1:]

    def _other_lengths(self) -> dict[str, Any]:
        """The recorded lengths, where they are not the present ones."""
        before, now = flatten(asdict(self._recorded())), flatten(asdict(self.settings))
        return {name: before[name] for name in LENGTHS if before[name] != now[name]}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise SimtlError(
                f"another run is using {self.path}: choose another out=, "
                "or set train.devices if these processes should train together"
            ) from None
        with lock, self.explaining_a_full_disk():
            self.check()
            for folder in (self.path, self.model, self.logs, self.best, *self.best.glob("step-*")):
                # What a killed save left: our own scratch, and safetensors'.
                for scratch in [*folder.glob(".*.partial"), *folder.glob(".tmp??????")]:
                    shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()
            yield

    @contextmanager
    def explaining_a_full_disk(self) -> Iterator[None]:
        """torch and safetensors wrap the system's error in their own."""
        try:
            yield
        except Exception as error:
            causes = [cause for cause in NO_ROOM if cause in f"{error} {error.__context__}"]
            if not causes:
                raise
            raise SimtlError(
                f"cannot save to {self.path} ({causes[0]}): "
                "free some space, and the same command resumes"
            ) from error

    def begin(
        self, data: list[dict[str, Any]], encoders: list[str], precision: str, init: str | None
    ) -> None:
        """`init` is the checksum of the model that the run starts from."""
        record: dict[str, Any] = {"code": source_code(), "init": init}
        if self._has_saved:
            record = self._read()
            if record["encoders"] != encoders:
                raise SimtlError(
                    f"an encoder's weights have changed since the run in {self.path} began: "
                    "restore them, or choose another out="
                )
            if [s["fingerprint"] for s in record["data"]] != [s["fingerprint"] for s in data]:
                raise SimtlError(
                    f"the clips or captions have changed since the run in {self.path} began: "
                    "choose another out="
                )
            for remark in self.code_notes():
                note(remark)
            if record.get("init", init) != init:
                note(f"{self.path} began from an earlier model than {self.settings.init} now holds")
            if self.finished:
                return
            record["resumed_with"] = source_code()
            if is_edited(then := record.get("objective", self.objective), self.objective):
                note(f"{then['name']} has changed, and the run goes on with it as it is now")
                record.setdefault("earlier_objectives", []).append(then)
            if self.predictions.exists():
                record.setdefault("scored", "an earlier model")
            # Release 0.3.0 could leave its copy unfinished.
            doubtful = "objective" not in record and any(self.path.glob("before-extension-*"))
            if ((lengths := self._other_lengths()) or doubtful) and (state := self.load_state()):
                kept, step = state["progress"]["kept"], state["progress"]["batches"]
                if self.model.exists():
                    self._set_aside(kept[0][1] if kept else step)
                record.setdefault("earlier_lengths", []).append({"until_step": step} | lengths)
        record |= {"finished": False, "settings": asdict(absolute_paths(self.settings))}
        record |= {"objective": self.objective, "precision": precision, "versions": versions()}
        self._write(record | {"data": data, "encoders": encoders})

    def finish(self) -> None:
        self._write(self._read() | {"finished": True})

    def code_notes(self) -> list[str]:
        """A sentence, if the run was begun by other code than this."""
        record = self._read()
        then = record.get("code") or {"commit": None, "source": None}
        if then["source"] == source_code()["source"]:
            return []
        origin = f", commit {then['commit'][:10]}" if then["commit"] else ""
        return [
            f"the code differs from what trained {self.path} (simtl {record['versions']['simtl']}"
            f"{origin}): to train with this code from the start, choose another out="
        ]

    def save_state(self, state: State) -> None:
        with atomic(self._state) as scratch, scratch.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())

    def load_state(self) -> State | None:
        """Its tensors map the file, so let go of them before the next save."""
        if not self._state.exists():
            return None
        try:
            state = torch.load(self._state, map_location="cpu", weights_only=True, mmap=True)
        except Exception as error:
            raise SimtlError(f"{self._state} is damaged: delete it to start again") from error
        return upgraded(state, self.settings.train)

    def save_model(self, checkpoint: Checkpoint, progress: Progress) -> None:
        """The present weights, if their validation put them among the best."""
        kept, now = [batches for _, batches in progress.kept], progress.batches
        if now in kept:
            scores = {name.removeprefix("val_"): score for name, score in progress.log[-1].items()}
            scores = {name: score for name, score in scores.items() if name in (*METRICS, "loss")}
            checkpoint.config.scores = {"val": scores}
            if self.settings.train.keep > 1:
                save_checkpoint(checkpoint, self.best / f"step-{now}")
            if now == kept[0]:
                save_checkpoint(checkpoint, self.model)
        for folder in (self.best / f"step-{step}" for step in progress.scores.keys() - set(kept)):
            if kept and folder.is_dir() and {file.name for file in folder.iterdir()} <= set(FILES):
                shutil.rmtree(folder.rename(self.best / f".{folder.name}.partial"))

    def _set_aside(self, step: int) -> None:
        """Copy the models and results so far, which a run of another length will replace."""
        for number in count(1):
            aside = self.path / (f"before-extension-{step}" + f"-{number}" * (number > 1))
            if not aside.exists():
                break
            copies = [(model, aside / model.relative_to(self.path)) for model in self._weights()]
            if all(copy.exists() and filecmp.cmp(model, copy, False) for model, copy in copies):
                return
        with staged(aside) as scratch:
            results = [*self.path.glob(f"{self.predictions.name}*"), self.scores, self._record]
            for path in filter(Path.exists, (self.model, self.best, *results)):
                (shutil.copytree if path.is_dir() else shutil.copy)(path, scratch / path.name)
        note(f"the model so far is kept in {aside}")

    def _weights(self) -> list[Path]:
        return [self.model / WEIGHTS, *self.best.glob(f"step-*/{WEIGHTS}")]

    def save_results(self, report: Report, checksum: str, overwrite: bool) -> None:
        """This very model's results stay: they may have been edited or published."""
        replaced = overwrite or self._read().get("scored", checksum) != checksum
        files = {self.predictions: report.save_predictions, self.scores: report.save_scores}
        if not replaced and all(map(Path.exists, files)):
            note(f"the predictions and scores in {self.path} stay: --overwrite replaces them")
            return
        for path, save in files.items():
            if replaced or not path.exists():
                save(path)
        self._write(self._read() | {"scored": checksum})

    def _recorded(self) -> Settings:
        return recorded_settings(self._read()["settings"])

    def _read(self) -> dict[str, Any]:
        try:
            record = json.loads(self._record.read_bytes())
            return dict(record, settings=dict(record["settings"]), finished=record["finished"])
        except (ValueError, KeyError, TypeError) as error:
            raise SimtlError(
                f"{self._record} is not a run's record: choose another out="
            ) from error

    def _write(self, record: dict[str, Any]) -> None:
        save_text(self._record, json.dumps(record, indent=2) + "\n")


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """`train.lr was 0.1, not 0.2`. Empty if nothing differs."""
    names = [name for name in old if old[name] != new.get(name)]
    return some_of([f"{name} was {old[name]}, not {new.get(name)}" for name in names], 3)
