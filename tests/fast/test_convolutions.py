import pytest
import torch
import torch.nn.functional as F

from simtl.fast.convolutions import Unfolded, Winograd


@pytest.mark.parametrize("form", [Unfolded, Winograd])
@pytest.mark.parametrize("size", [(1, 2), (8, 4), (13, 7)])
def test_each_form_is_the_convolution_at_any_size(form, size):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(6, 5, 3, 3) / 7, torch.randn(6), torch.randn(2, 5, *size)
    expected = F.conv2d(x, weight, bias, padding=1).relu()
    torch.testing.assert_close(form(weight, bias)(x), expected, atol=2e-5, rtol=0)
