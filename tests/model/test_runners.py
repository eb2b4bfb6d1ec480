import torch
import torch.nn.functional as F
from torch import nn

from simtl.fast import kernels
from simtl.model import Training


def test_a_feed_forward_that_forgets_its_middle_has_the_plain_gradients():
    torch.manual_seed(0)
    up, down, x = nn.Linear(6, 24), nn.Linear(24, 6), torch.randn(3, 5, 6, requires_grad=True)
    torch.manual_seed(1)
    ours = Training().feed_forward(up, down, x, 0.3)
    torch.manual_seed(1)
    plain = down(kernels.dropout(F.gelu(up(x)), 0.3))
    inputs = x, *up.parameters(), *down.parameters()
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), inputs) for y in (ours, plain))
    )
