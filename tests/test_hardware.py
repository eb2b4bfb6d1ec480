import os

import pytest
import torch

from simtl import SimtlError
from simtl.hardware import choose_hardware
from simtl.training import Settings, read_settings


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


def test_a_torch_without_cuda_runs_on_the_cpu_and_names_the_build_with_it(
    old_driver, monkeypatch, capsys
):
    """PyPI's wheel for Windows is such a torch, so installing it again would not help."""
    monkeypatch.setattr(torch.version, "cuda", None)
    assert choose_hardware().device.type == choose_hardware().device.type == "cpu"
    assert capsys.readouterr().err.count("--index-url https://download.pytorch.org/whl/cu") == 1
    for device in ("cuda", "cuda:0"):
        with pytest.raises(SimtlError, match=r"A100.*without CUDA.*download.pytorch.org"):
            choose_hardware(device)


@pytest.fixture
def three_gpus(monkeypatch):
    cards = [("V100", (7, 0)), ("A100", (8, 0)), ("T4", (7, 5))]
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 3,
        "current_device": lambda: 0,
        "get_arch_list": lambda: ["sm_75", "sm_90a", "compute_120"],
        "get_device_name": lambda device: cards[device.index][0],
        "get_device_capability": lambda device: cards[device.index][1],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)


def test_a_gpu_older_than_torchs_kernels_is_refused(three_gpus):
    with pytest.raises(SimtlError, match=r"no code for the V100.*cu126"):
        choose_hardware()


def test_a_numbered_gpu_is_judged_by_its_own_abilities(three_gpus):
    assert str(choose_hardware("cuda:1")) == "cuda:1 (A100) in bf16"
    assert str(choose_hardware("cuda:2")) == "cuda:2 (T4) in fp32"
    with pytest.raises(SimtlError, match="no cuda:3: choose cuda:0, cuda:1, cuda:2 or cpu"):
        choose_hardware("cuda:3")


def test_a_commands_gpu_becomes_the_one_that_metrics_take(three_gpus, monkeypatch, cli, tmp_path):
    monkeypatch.setattr(torch.cuda, "set_device", (current := []).append)
    cli("test", "--device", "cuda:1", tmp_path / "none.csv")
    assert current == [torch.device("cuda:1")]


def test_apples_gpu_is_taken_only_when_asked_for(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert str(choose_hardware("mps")) == "mps in fp32"
    assert choose_hardware().device.type != "mps"
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(SimtlError, match="no Apple GPU"):
        choose_hardware("mps")


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:0,1", "cuda:٣", "cpu:0"])
def test_another_device_is_refused_with_the_choices(device):
    for choose in (choose_hardware, lambda device: Settings(device=device)):
        with pytest.raises(SimtlError, match="cuda:N or mps"):
            choose(device)


@pytest.mark.parametrize("device", ["cuda:1", "mps"])
def test_one_device_trains_one_process_and_not_in_int8(device):
    assert read_settings([f"device={device}"]).device == device
    with pytest.raises(SimtlError, match="several processes"):
        read_settings([f"device={device}", "train.devices=2"])
    with pytest.raises(SimtlError, match="int8 is for CPUs"):
        choose_hardware(device, "int8")
