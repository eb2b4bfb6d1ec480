"""Keeping a step's memory compact."""

import torch


def reserve_moments(optimiser: torch.optim.Optimizer) -> None:
    """Make fused AdamW's state now. Made in the first step, it would lie scattered among that
    step's tensors for good, and later ones would not fit the gaps."""
    for group in optimiser.param_groups:
        for weights in group["params"]:
            optimiser.state[weights] = {
                "step": weights.new_zeros(()),
                "exp_avg": torch.zeros_like(weights),
                "exp_avg_sq": torch.zeros_like(weights),
            }
