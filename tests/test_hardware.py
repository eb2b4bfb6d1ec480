import os

import pytest
import torch

from simtl import SimtlError
from simtl.hardware import choose_hardware


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA A100, 535.104.05'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")


def test_a_gpu_that_torch_cannot_use_stops_a_run_before_any_download(old_driver, cli, tmp_path):
    result = cli("train", "experiment=clotho", f"data.root={tmp_path}/data", "data.offline=true")
    assert result.status == 1
    assert all(part in result.err for part in ("A100, driver 535", "cu126", "device cpu"))
    assert not (tmp_path / "data").exists()


def test_the_cpu_may_still_be_chosen_or_the_gpu_hidden(old_driver, monkeypatch):
    assert choose_hardware("cpu").device.type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_hardware().device.type == "cpu"


def test_a_gpu_older_than_torchs_kernels_is_refused(monkeypatch):
    facts = {"is_available": True, "get_device_capability": (7, 0), "get_device_name": "V100"}
    for name, value in (facts | {"get_arch_list": ["sm_75", "sm_90a", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    with pytest.raises(SimtlError, match=r"no code for the V100.*cu126"):
        choose_hardware()
