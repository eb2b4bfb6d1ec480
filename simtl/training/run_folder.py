"""A run's folder: its record, its resume state, and what may be written there."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import torch
from filelock import FileLock, Timeout

from simtl.errors import SimtlError, some_of
from simtl.files import atomic, expand, save_text
from simtl.training.settings import Settings

PACKAGES = ("simtl", "torch", "transformers", "lightning", "av", "soxr")
HARMLESS = ("out", "score_test", "data.offline")  # they do not change what is learned
UNRECORDED = {"decoding.early_stopping": False}  # if a record lacks any other, it had the default


class RunFolder:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.path = settings, expand(settings.out)
        self.model, self.logs = self.path / "model", self.path / "logs"
        self.predictions, self.scores = self.path / "predictions.csv", self.path / "scores.json"
        self._record, self._state = self.path / "run.json", self.path / "resume.pt"

    def check(self) -> None:
        """Refuse a folder that holds anything but this very run."""
        results = (self.model, self.logs, self.predictions, self.scores, self._state)
        if not self.begun:
            if taken := [path for path in results if path.exists()]:
                raise SimtlError(f"{taken[0]} would be overwritten: choose another out=")
            return
        record = self._read()
        if record["finished"] and not self.model.exists():
            raise SimtlError(
                f"{self.path} holds a finished run, less its model: choose another out="
            )
        recorded = _flat(asdict(Settings())) | UNRECORDED | _flat(record["settings"])
        differences = changes(recorded, asdict(self.settings), HARMLESS)
        if differences and self._has_saved:  # an attempt that saved nothing may be replaced
            raise SimtlError(
                f"{self.path} holds a run with other settings ({differences}): "
                "choose another out=, or repeat those to resume it"
            )

    @property
    def begun(self) -> bool:
        return self._record.exists()

    @property
    def _has_saved(self) -> bool:
        return self._state.exists() or self.model.exists()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise SimtlError(f"another run is using {self.path}: choose another out=") from None
        with lock:
            self.check()
            for leftover in [*self.path.glob(".*.partial"), *self.model.glob(".*.partial")]:
                leftover.unlink()
            yield

    def begin(self, data: list[dict[str, Any]], encoders: list[str], precision: str) -> None:
        if self._has_saved:
            if self._read()["encoders"] != encoders:
                raise SimtlError(
                    f"an encoder's weights have changed since the run in {self.path} began: "
                    "restore them, or choose another out="
                )
            if [s["fingerprint"] for s in self._read()["data"]] != [s["fingerprint"] for s in data]:
                raise SimtlError(
                    f"the clips or captions have changed since the run in {self.path} began: "
                    "choose another out="
                )
            return
        self._write(
            {
                "finished": False,
                "settings": asdict(self.settings),
                "precision": precision,
                "data": data,
                "encoders": encoders,
                "versions": {package: version(package) for package in PACKAGES},
            }
        )

    @property
    def finished(self) -> bool:
        return self.model.exists() and bool(self._read()["finished"])

    def finish(self) -> None:
        self._write(self._read() | {"finished": True})
        self._state.unlink(missing_ok=True)

    def save_state(self, state: dict[str, Any]) -> None:
        with atomic(self._state) as scratch, scratch.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())

    def load_state(self) -> dict[str, Any] | None:
        if not self._state.exists():
            return None
        try:
            return dict(torch.load(self._state, map_location="cpu", weights_only=True))
        except Exception as error:
            raise SimtlError(f"{self._state} is damaged: delete it to start again") from error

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


def changes(old: Mapping[str, Any], new: Mapping[str, Any], ignored: tuple[str, ...] = ()) -> str:
    """`train.lr was 0.1, not 0.2`, for nested settings. Empty if nothing differs."""
    before, after = _flat(old), _flat(new)
    names = [name for name in before if name not in ignored and before[name] != after.get(name)]
    return some_of([f"{name} was {before[name]}, not {after.get(name)}" for name in names], 3)


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        nested = isinstance(value, Mapping)
        flat |= _flat(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat
