"""Products and precisions on processors and builds of torch other than the one at hand."""

import os
import subprocess
import sys

import pytest
import torch

from simtl import SimtlError
from simtl.fast.products import pack
from simtl.hardware import choose_hardware

WITH_AVX2 = """
import sys, torch
from simtl.fast.products import pack
from simtl.hardware import choose_hardware
weight, x = torch.load(sys.argv[1])
y = pack(weight, None, torch.float32, int8=True)(x)
torch.save([choose_hardware("cpu").precision, y], sys.argv[1])
"""


def error(y, weight, x):
    return (y - x @ weight.T).norm() / (x @ weight.T).norm()


def test_with_only_avx2_auto_is_fp32_and_int8_neither_saturates_nor_changes(tmp_path):
    torch.manual_seed(0)
    weight, x = torch.randn(300, 513).sign(), torch.randn(8, 513).sign()  # the largest sums
    weight[0], weight[1, ::2], weight[1, 1::2], x[0] = 1, 1, -1, 1
    torch.save([weight, x], file := tmp_path / "tensors.pt")
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", WITH_AVX2, file], env=environment, check=True)
    precision, y = torch.load(file)
    assert precision == "fp32"
    assert error(y, weight, x) < 0.02
    torch.testing.assert_close(y, pack(weight, None, torch.float32, int8=True)(x))


def test_int8_keeps_small_inputs_beside_large_ones_that_meet_small_weights():
    torch.manual_seed(0)
    gains = torch.ones(512).index_fill(0, torch.tensor([7, 300]), 50)
    weight, x = torch.randn(300, 512) / gains, torch.randn(8, 512) * gains
    assert error(pack(weight, None, torch.float32, int8=True)(x), weight, x) < 0.02


def test_without_onednn_int8_is_refused_and_auto_is_fp32(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert choose_hardware("cpu").precision == "fp32"
    with pytest.raises(SimtlError, match="int8 needs oneDNN"):
        choose_hardware("cpu", "int8")
