"""Two "machines" are two commands that meet on the loopback address."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from simtl import SimtlError
from simtl.training import train
from tests import caches, toy

SAME = ["model.dropout=0", "train.batch_size=5", "train.lr=1e-3", "train.keep_from=1"]


def on_two_machines(manifest, outs):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    command = [sys.executable, "-m", "simtl", "train", *toy.TINY, *SAME, "train.machines=2"]
    machines = [
        subprocess.Popen(
            [*command, f"data.manifest={manifest}", f"out={out}"],
            env=os.environ | meeting | {"NODE_RANK": str(rank), "OMP_NUM_THREADS": "1"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank, out in enumerate(outs)
    ]
    return [(machine.communicate(timeout=300)[1], machine.returncode) for machine in machines]


def test_two_machines_end_with_the_weights_of_one(toy_manifest, tmp_path, monkeypatch):
    one = train(toy.settings(toy_manifest, tmp_path / "one", *SAME, "score_test=false")).model
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))
    ends = on_two_machines(toy_manifest, [tmp_path / "two"] * 2)
    assert [status for _, status in ends] == [0, 0], ends
    [features] = (tmp_path / "cache").glob("features/*")  # no clip was encoded twice
    # Each machine wrote a pack, and scoring the test clips a third.
    assert (len(list(features.glob("*.pack"))), caches.entries(features)) == (3, 21)
    assert (tmp_path / "two" / "scores.json").exists()
    alone, together = (load_file(m / "model.safetensors") for m in (one, tmp_path / "two/model"))
    # A key's bias has no gradient but rounding error, which AdamW scales up to a whole step.
    for name in (name for name in alone if not name.endswith(("k_proj.bias", "key.bias"))):
        torch.testing.assert_close(together[name], alone[name], rtol=0, atol=1e-4, msg=name)


def test_machines_that_do_not_share_their_folder_are_told_so(toy_manifest, tmp_path):
    for message, status in on_two_machines(toy_manifest, [tmp_path / "a", tmp_path / "b"]):
        assert status == 1
        assert "on a disk that they share" in message
        assert "Traceback" not in message


def test_a_machine_that_does_not_know_its_number_is_told_at_once(toy_manifest, tmp_path):
    with pytest.raises(SimtlError, match=r"NODE_RANK .*\(0 to 1\)"):
        train(toy.settings(toy_manifest, tmp_path, "train.machines=2"))


@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_a_launchers_processes_train_together(launcher, toy_manifest, tmp_path):
    """srun is stood in for by the variables that it sets."""
    one = train(toy.settings(toy_manifest, tmp_path / "one", *SAME, "score_test=false")).model
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    arguments = ["-m", "simtl", "train", *toy.TINY, *SAME, f"data.manifest={toy_manifest}"]
    arguments += [f"out={tmp_path}/two"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    slurm = {
        "NTASKS": "2",
        "STEP_NUM_TASKS": "2",
        "STEP_ID": "0",
        "NODEID": "0",
        "JOB_ID": "1",
        "NODELIST": "127.0.0.1",
    }
    tasks = [(torchrun + arguments, {})]
    if launcher == "srun":
        ranks = (slurm | {"PROCID": rank, "LOCALID": rank} for rank in "01")
        tasks = [([*arguments, "train.devices=2"], variables) for variables in ranks]
    started = [
        subprocess.Popen(
            [sys.executable, *command],
            env=os.environ
            | {f"SLURM_{name}": value for name, value in variables.items()}
            | {"MASTER_PORT": port, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for command, variables in tasks
    ]
    printed = "".join(process.communicate(timeout=300)[0] for process in started)
    assert not any(process.returncode for process in started)
    assert printed.count("BLEU-4") == 1
    alone, together = (load_file(m / "model.safetensors") for m in (one, tmp_path / "two/model"))
    name = "translator.layers.0.context.value.weight"
    torch.testing.assert_close(together[name], alone[name], rtol=0, atol=1e-4)
