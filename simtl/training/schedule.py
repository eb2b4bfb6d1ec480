"""The learning rate over time."""

import math

FLOOR = 0.1  # of a cycle's peak


def rate_factor(epoch: float, cycle_epochs: float, warmup_epochs: float = 0) -> float:
    """In each cycle the rate falls tenfold and recovers. Each cycle is half as high as the last."""
    cycle, phase = divmod(epoch / cycle_epochs, 1)
    annealed = FLOOR + (1 - FLOOR) * (1 + math.cos(2 * math.pi * phase)) / 2
    return math.pow(0.5, cycle) * annealed * (min(1, epoch / warmup_epochs) if warmup_epochs else 1)
