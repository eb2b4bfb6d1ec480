"""What the tests marked `cuda` rely on, whether the GPU is real or pretend."""

import pytest
import torch

pytestmark = [pytest.mark.cuda, pytest.mark.parametrize("device", ["cuda"], indirect=True)]


def test_mixed_devices_are_refused(device):
    here, there = torch.ones(2), torch.ones(2, device=device)
    assert (there + here.to(device)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="same device"):
        there + here
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()


def test_autocast_follows_cudas_rules(device):
    x = torch.ones(2, 2, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert ((x @ x).dtype, (x @ x).sum().dtype) == (torch.bfloat16, torch.float32)
