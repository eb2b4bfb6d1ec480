"""SLURM is played by two scripts: jobs stay queued until the test ends them."""

import errno
import os
import pickle
import sys
from pathlib import Path

import pytest

from simtl.cli import launching
from simtl.errors import SimtlError
from simtl.training import Settings

submitit = pytest.importorskip("submitit", reason="needs the extra slurm")
SLURM = ["hydra/launcher=submitit_slurm", "hydra.launcher.partition=gpu"]


class Cluster:
    def __init__(self, folder):
        self.folder, self.states = folder, {}
        scripts = {
            "sbatch": f'cat "$1" >> {folder}/scripts; echo >> {folder}/submitted\n'
            f"echo Submitted batch job $(wc -l < {folder}/submitted)",
            "sacct": f"echo 'JobID|State|NodeList'; cat {folder}/states",
            "srun": "",
        }
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    def set(self, job, state):
        self.states[job] = state
        (self.folder / "states").write_text("".join(f"{j}|{s}|n\n" for j, s in self.states.items()))
        if state == "COMPLETED":
            (folder := self.folder / "launches" / job).mkdir(exist_ok=True)
            (folder / f"{job}_0_result.pkl").write_bytes(pickle.dumps(("success", [])))
        submitit.SlurmJob.watcher.clear()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(submitit.Job, "_results_timeout_s", 0)
    return Cluster(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_a_killed_job_is_reported_and_the_others_are_awaited_and_never_submitted_twice(
    cluster, tmp_path, monkeypatch, capsys
):
    def launch(runs, meanwhile):
        monkeypatch.setattr("submitit.core.core._time.sleep", lambda _: meanwhile())
        launching.launch(runs, SLURM, tmp_path, "test")

    def interrupt():
        raise KeyboardInterrupt

    runs = [Settings(out=name) for name in ("killed", "slow", "queued")]
    for job, state in ("1_0", "OUT_OF_MEMORY"), ("1_1", "RUNNING"), ("1_2", "PENDING"):
        cluster.set(job, state)
    with pytest.raises(KeyboardInterrupt):  # so it went on waiting after the first job's end
        launch(runs, interrupt)
    assert "killed: job 1_0 ended with no result (OUT_OF_MEMORY)" in capsys.readouterr().err

    unfinished = ["1_2", "1_1", "2"]
    cluster.set("2", "PENDING")
    launch(runs, lambda: cluster.set(unfinished.pop(), "COMPLETED"))
    assert (unfinished, "error" in capsys.readouterr().err) == ([], False)
    [again] = (tmp_path / "launches" / "2").glob("*_submitted.pkl")
    assert pickle.loads(again.read_bytes()).args[0].out == "killed"
    assert (tmp_path / "scripts").read_text().count("#SBATCH --partition=gpu") == 2


def test_a_machine_without_slurm_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SimtlError, match=r"could not be submitted.*srun"):
        launching.launch([Settings()], SLURM, tmp_path, "test")


def test_only_an_unexpected_error_keeps_its_traceback(tmp_path, monkeypatch, capsys):
    errors = {
        "a": SimtlError("a mistake"),
        "b": OSError(errno.EACCES, "Permission denied", "b/model"),
        "c": RuntimeError("out of memory"),
    }

    def fail(settings, split):
        raise errors[settings.out]

    monkeypatch.setattr(launching, "run_and_measure", fail)
    launching.launch([Settings(out=name) for name in errors], [], tmp_path, "test")
    known, unexpected = capsys.readouterr().err.split("== c\n")
    assert known == "== a\nerror: a: a mistake\n== b\nerror: b: b/model: Permission denied\n"
    assert Path(__file__).name in unexpected
    assert unexpected.endswith("RuntimeError: out of memory\n")
