"""How far a strided convolution is from having orthonormal rows (Wang et al., 2020)."""

import torch
from torch import Tensor


def self_convolution(kernels: Tensor, hop: int) -> Tensor:
    """(filters, kernel) -> (shifts, filters, filters): inner products at 0, 1, 2... hops apart.

    The negative shifts are the transposes of these, and are left out.
    """
    length = kernels.shape[1]
    shifts = range(0, length, hop)
    return torch.stack([kernels[:, shift:] @ kernels[:, : length - shift].T for shift in shifts])


def orthogonality_penalty(kernels: Tensor, hop: int) -> Tensor:
    """The squared distance of the whole self-convolution from an identity at its centre."""
    products = self_convolution(kernels, hop)
    identity = torch.eye(len(kernels), device=kernels.device)
    return (products[0] - identity).square().sum() + 2 * products[1:].square().sum()
