import os

import pytest

from simtl import cores

V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("own", "files", "slurm", "usable"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, None, 64),
        ("0::/", {"cpu.max": "max 100000\n"}, "6", 6),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "250000 100000\n"}, "6", 3),
        ("3:memory:/\n2:cpu,cpuacct:/x", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n"}, None, 1),
        ("2:cpu,cpuacct:/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, None, 64),
    ],
)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, own, files, slurm, usable):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "GROUPS", tmp_path)
    monkeypatch.setattr(cores, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm or "")
    assert cores.usable_cores() == usable
