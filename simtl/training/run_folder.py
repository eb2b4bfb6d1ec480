"""A run's folder: its record, its resume state, and what may be written there."""

import errno
import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from simtl.captioning import Captioner
from simtl.checkpoint import Checkpoint, save_checkpoint
from simtl.checkpoint.folder import save_config
from simtl.checkpoint.opening import NAMES
from simtl.errors import SimtlError, some_of
from simtl.evaluation.testing import Report
from simtl.files import atomic, expand, save_text
from simtl.progress import note
from simtl.settings import flatten
from simtl.training.settings import Settings
from simtl.training.state import State, upgraded

PACKAGE = Path(__file__).parents[1]
PACKAGES = ("simtl", "torch", "transformers", "lightning", "av", "soxr")
# These say where things lie; the data and the encoders are compared by their fingerprints.
LOCATIONS = (
    "data.manifest",
    "data.root",
    "data.labels",
    "data.extra",
    "encoder_weights",
    "text_encoder",
)
# These do not change what is learned.
IGNORED_ON_RESUME = (
    *("out", "score_test", "device", "logger", "data.offline", "data.partial", "decoding."),
    *("train.devices", "train.machines", "train.workers", "train.compile", "train.pretrained_lr"),
    "train.min_tokens_quantile",
)
EXTENDABLE = ("train.epochs", "train.patience", "scst.epochs")  # raising one extends a run
NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class RunFolder:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.path = settings, expand(settings.out)
        self.model, self.best, self.logs = (self.path / n for n in ("model", "best", "logs"))
        self.predictions, self.scores = self.path / "predictions.csv", self.path / "scores.json"
        self._record, self._state = self.path / "run.json", self.path / "resume.pt"

    def check(self) -> None:
        """Refuse a folder that holds anything but this very run."""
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
        before, now = self.learning_settings(self._recorded()), self.learning_settings()
        raised = self._raised()
        if self._recorded().train.cycle == self.settings.train.cycle:  # however it was written
            raised.append("train.cycle_epochs")
        if "scst.epochs" in raised and not before["scst.epochs"]:  # that stage is yet to begin
            raised += [name for name in before if name.startswith("scst.")]
        elif before["scst.epochs"]:  # and once it may have begun, the first stage is over
            raised = [name for name in raised if name != "train.epochs"]
        if differences := changes({n: v for n, v in before.items() if n not in raised}, now):
            raise SimtlError(
                f"{self.path} holds a run with other settings ({differences}): "
                "choose another out=, or repeat those to resume it"
            )
        if self._raised() and not self._state.exists():
            raise SimtlError(
                f"{self.path} has no resume.pt, so it cannot be extended: "
                f"start from its weights with init={self.model} and another out="
            )

    def learning_settings(self, settings: Settings | None = None) -> dict[str, Any]:
        """The settings that decide what is learned."""
        settings = settings or self.settings
        flat = flatten(asdict(settings))
        kept = {n: v for n, v in flat.items() if not n.startswith(LOCATIONS + IGNORED_ON_RESUME)}
        kept["init_except"] = [name for name in settings.init_except if name.startswith("model.")]
        if settings.bart or settings.decoder:
            kept["train.pretrained_lr"] = settings.train.pretrained_lr
        return kept | {n: flat[n] and absolute_source(flat[n]) for n in ("init", "bart", "decoder")}

    @property
    def begun(self) -> bool:
        return self._record.exists()

    @property
    def finished(self) -> bool:
        return self.model.exists() and self._read()["finished"] and not self._raised()

    @property
    def _has_saved(self) -> bool:
        return self._state.exists() or self.model.exists()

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
        with lock:
            self.check()
            for folder in (self.path, self.model, self.logs, *self.best.glob("*")):
                # What a killed save left: our own scratch files, and safetensors'.
                for leftover in [*folder.glob(".*.partial"), *folder.glob(".tmp??????")]:
                    leftover.unlink()
            yield

    def begin(self, data: list[dict[str, Any]], encoders: list[str], precision: str) -> None:
        code: dict[str, Any] = {"code": source_code()}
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
            if self.finished:
                return
            code = {"code": record.get("code"), "resumed_with": source_code()}
            code |= {"scored": record["scored"]} if "scored" in record else {}
        settings = asdict(self.settings)
        for section, name in ((settings["data"], n) for n in ("manifest", "root", "labels")):
            section[name] = section[name] and absolute_source(section[name])
        settings["data"]["extra"] = [absolute_source(path) for path in self.settings.data.extra]
        for name in ("init", "bart", "decoder", "encoder_weights", "text_encoder"):
            settings[name] = settings[name] and absolute_source(settings[name])
        facts = {
            "precision": precision,
            "data": data,
            "encoders": encoders,
            "versions": _versions(),
        }
        self._write({"finished": False, "settings": settings} | facts | code)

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

    def finish(self) -> None:
        self._write(self._read() | {"finished": True})

    @contextmanager
    def saving(self) -> Iterator[None]:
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

    def save_state(self, state: State) -> None:
        with atomic(self._state) as scratch, scratch.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())

    def load_state(self) -> State | None:
        if not self._state.exists():
            return None
        try:
            state = torch.load(self._state, map_location="cpu", weights_only=True)
        except Exception as error:
            raise SimtlError(f"{self._state} is damaged: delete it to start again") from error
        return upgraded(state, self.settings.train)

    def save_model(self, checkpoint: Checkpoint, step: int, best_steps: list[int]) -> None:
        if step == best_steps[0]:
            save_checkpoint(checkpoint, self.model)
        if self.settings.train.keep > 1:
            save_checkpoint(checkpoint, self.best / f"step-{step}")
            for folder in self.best.glob("step-*"):
                if folder.name not in (f"step-{kept}" for kept in best_steps):
                    shutil.rmtree(folder)

    def set_aside(self, step: int) -> None:
        """Keep the best models so far, which a longer run's `train.keep_from` no longer admits."""
        aside = self.path / f"before-extension-{step}"
        if not aside.exists():
            for folder in filter(Path.exists, (self.model, self.best)):
                shutil.copytree(folder, aside / folder.name)
            note(f"a later model will replace the best so far, which is kept in {aside}")

    def save_results(self, report: Report, captioner: Captioner, overwrite: bool) -> None:
        """This very model's results stay: they may have been edited or published."""
        checkpoint = captioner.checkpoint
        outdated = self._read().get("scored", checkpoint.checksum) != checkpoint.checksum
        if not (overwrite or outdated) and (self.predictions.exists() or self.scores.exists()):
            note(f"the predictions and scores in {self.path} stay: --overwrite replaces them")
            return
        report.save_predictions(self.predictions)
        report.save_scores(self.scores)
        self._write(self._read() | {"scored": checkpoint.checksum})
        if captioner.generator.decoding == checkpoint.config.decoding:  # or they are not its own
            checkpoint.config.scores["test"] = report.scores.corpus
            save_config(checkpoint, self.model)

    def _recorded(self) -> Settings:
        return Settings.from_dict(self._read()["settings"])

    def _raised(self) -> list[str]:
        before, now = self.learning_settings(self._recorded()), self.learning_settings()
        return [name for name in EXTENDABLE if now[name] > before[name]]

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
    """`train.lr was 0.1, not 0.2`, for nested settings. Empty if nothing differs."""
    before, after = flatten(old), flatten(new)
    names = [name for name in before if before[name] != after.get(name)]
    return some_of([f"{name} was {before[name]}, not {after.get(name)}" for name in names], 3)


def absolute_source(source: str) -> str:
    """A name or hub id as it is; a path made absolute, so that it is found from any folder."""
    path = expand(source)
    is_name = source in ("random", *NAMES) or not os.path.exists(path)  # noqa: PTH110
    return source if is_name else os.path.abspath(path)  # noqa: PTH100 (links stay links)


@cache
def source_code() -> dict[str, str | None]:
    """The package's commit, if it is a checkout, and a digest that also sees uncommitted edits."""
    digest, commit = hashlib.sha256(), None
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    if (PACKAGE.parent / ".git").exists():
        with suppress(OSError):
            command = ["git", "-C", str(PACKAGE), "rev-parse", "HEAD"]
            commit = subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    return {"commit": commit, "source": digest.hexdigest()[:16]}


def _versions() -> dict[str, str | None]:
    found: dict[str, str | None] = dict.fromkeys(PACKAGES)
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
