"""No model is lost, whenever a run or its extension stops."""

import errno
import json
import os
import shutil
import signal
import sys
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path

import pytest
import torch

from simtl import SimtlError
from simtl.checkpoint import load_checkpoint
from simtl.training import loop
from simtl.training.processes import find_launcher
from simtl.training.settings import TrainSettings
from tests.training.arrays import last_state, logged

LATE = {"train__keep": 2, "train__keep_from": 1, "train__epochs": 1}  # an extension replaces all
LISTENERS = []


def audit(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if LISTENERS and (writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")):
        listener = LISTENERS.pop()  # its own writes do not count
        try:
            listener(event, str(arguments[0]))
        finally:
            LISTENERS.append(listener)


sys.addaudithook(audit)


@contextmanager
def before_each_write(listener):
    LISTENERS.append(listener)
    try:
        yield
    finally:
        LISTENERS.clear()


def models(out):
    """The checksum of each folder that looks like a model. All of them must open."""
    patterns = ("model", "best/step-*", "before-*/model", "before-*/best/step-*")
    folders = (folder for pattern in patterns for folder in out.glob(pattern))
    return {
        opened(folder, *map(Path.read_bytes, sorted(folder.glob("[!.]*")))) for folder in folders
    }


@cache
def opened(folder, *contents):
    return load_checkpoint(folder).checksum


def test_a_kill_before_any_write_leaves_every_model_whole_and_the_run_resumes(run, tmp_path):
    """A kill leaves the folder as it is at that moment."""
    out, finished, moments = tmp_path / "out", set(), count()

    def look(event, path):
        if path.startswith(str(out)) or not Path(path).is_absolute():
            assert finished <= models(out)
            if out.exists() and (moment := next(moments)) % 60 == 0:
                shutil.copytree(out, tmp_path / f"killed-{moment}")

    with before_each_write(look):
        run(score_test=True, **LATE)
        finished |= models(out)
        extended = run(score_test=True, **LATE | {"train__epochs": 2})
    assert next(moments) > 100
    assert finished < models(out)
    for killed in tmp_path.glob("killed-*"):
        resumed = run(killed.name, score_test=True, **LATE | {"train__epochs": 2})
        torch.testing.assert_close(last_state(resumed), last_state(extended), rtol=0, atol=0)
        assert not [*killed.rglob(".*.partial")]
        assert load_checkpoint(resumed.model).checksum == load_checkpoint(extended.model).checksum


def test_a_full_disk_at_any_write_of_an_extension_loses_no_model(run, tmp_path):
    run("first", **LATE)
    out, finished = tmp_path / "out", models(tmp_path / "first")
    for failing in count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "first", out)
        writes = count()

        def fill(event, path, failing=failing, writes=writes):
            ours = event == "open" and path.startswith(str(out)) and not path.endswith(".lock")
            if ours and not Path(path).exists() and next(writes) >= failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        try:
            with before_each_write(fill):
                run(**LATE | {"train__epochs": 2})
            break
        except SimtlError as error:
            assert "free some space" in str(error)
        finally:
            assert finished <= models(out)
    assert failing > 30


def test_a_copy_that_was_cut_short_is_made_again(run, tmp_path):
    finished = models(run(**LATE).model.parent)
    (tmp_path / "out/before-extension-3/model").mkdir(parents=True)
    run(**LATE | {"train__epochs": 2})
    assert {load_checkpoint(tmp_path / "out/before-extension-3-2/model").checksum} == finished


def test_a_run_deletes_only_what_it_wrote(run, tmp_path):
    out = run(**LATE).model.parent
    shutil.copytree(out / "best/step-3", out / "best/step-3-for-paper")
    (out / "model/notes.txt").write_text("mine")
    run(**LATE | {"train__epochs": 2})
    assert sorted(path.name for path in (out / "best").iterdir()) == ["step-3-for-paper", "step-6"]
    assert (out / "model/notes.txt").read_text() == "mine"


def test_a_finished_model_is_not_edited_when_it_is_scored(run):
    model = run().model
    before = {path: path.read_bytes() for path in model.iterdir()}
    assert run(score_test=True).test
    assert {path: path.read_bytes() for path in model.iterdir()} == before


@pytest.mark.parametrize(("stopped_after", "epochs"), [(2, 2), (2, 4), (3, 3), (3, 4)])
def test_a_mistyped_extension_can_take_any_length_from_where_it_stands(
    run, monkeypatch, stopped_after, epochs
):
    run(train__keep_from=1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop = lambda epoch, *_: 1 if epoch < stopped_after else signal.raise_signal(signal.SIGTERM)  # noqa: E731
        patch.setattr(loop, "lr_factor", stop)
        run(train__keep_from=1, train__epochs=400)
    with pytest.raises(SimtlError, match=rf"give train\.epochs={stopped_after} or more"):
        run(train__keep_from=1, train__epochs=stopped_after - 1)
    result = run(train__keep_from=1, train__epochs=epochs)
    assert logged(result, "step")[-1] == 3 * epochs
    assert result.validation["loss"] == logged(result, "val_loss")[-1]
    record = json.loads((result.model.parent / "run.json").read_text())
    assert [earlier["train.epochs"] for earlier in record["earlier_lengths"]] == [2, 400]


def test_a_hosts_handling_of_sigterm_stays(run, monkeypatch):
    """submitit ignores it, so that it can requeue the job on the signal that follows."""
    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    monkeypatch.setattr(loop, "lr_factor", lambda *_: signal.raise_signal(signal.SIGTERM) or 1)
    try:
        run(train__epochs=1)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(heard) == 3


@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_a_program_may_have_set_fp32_precision(run, device, monkeypatch, precision):
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, precision
    try:
        run(device=device, train__epochs=1)
        assert matmul.fp32_precision == precision
    finally:
        matmul.allow_tf32, matmul.fp32_precision = False, before


@pytest.mark.parametrize(("step_tasks", "launcher"), [(None, None), ("1", None), ("4", "srun")])
def test_only_sruns_tasks_wait_for_each_other(monkeypatch, step_tasks, launcher):
    """A batch script has no step, and salloc's shell is a step of one task."""
    variables = {"NTASKS": "4", "PROCID": "0", "NTASKS_PER_NODE": "4", "STEP_NUM_TASKS": step_tasks}
    for name in filter(variables.get, variables):
        monkeypatch.setenv(f"SLURM_{name}", variables[name])
    assert find_launcher(TrainSettings(devices=4))[0] == launcher


def test_a_run_names_the_model_that_it_began_from(run, tmp_path, capsys):
    parent = run("parent", **LATE)
    run(init=str(parent.model))
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert record["init"] == parent.captioner.checkpoint.checksum
    run("parent", **LATE | {"train__epochs": 2})
    run(init=str(parent.model))
    assert "began from an earlier model" in capsys.readouterr().err
