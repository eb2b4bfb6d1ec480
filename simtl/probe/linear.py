"""Logistic regression on standardised vectors.

It minimises what scikit-learn's LogisticRegression does, but along the vectors' principal axes,
each scaled by its curvature. An encoder's dimensions are so correlated that this takes a fifth of
the steps, and one fit serves all the classes of a multi-label task.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.metrics.measure import Floats
from simtl.probe.fitting import Labels, Weights, inner_folds
from simtl.probe.settings import ProbeSettings

TYPICAL_CURVATURE = 0.002  # of one example's loss near the optimum; it affects only the speed
TOLERANCE, MOST_STEPS = 1e-4, 1000  # the share of the loss that a step must still gain
SEARCHED = (1, 0.1, 0.01)  # times c
MIN_LOGIT = -50.0  # the logit of a class that had no clips


def standardiser(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation over the first axis. A constant column is left unscaled."""
    mean = vectors.mean(0)
    deviation = (vectors - mean).square_().mean(0).sqrt()
    return mean, deviation.where(deviation > 1e-5 * mean.abs() + 1e-12, 1)


def loss_of(labels: Labels, balanced: bool) -> Callable[[Tensor, Tensor | slice], Tensor]:
    """(logits, their rows) -> the weighted sum of the examples' losses."""
    targets, shares = torch.tensor(labels.targets).float(), torch.tensor(labels.shares).float()
    weights = torch.tensor(labels.balancing_weights()).float() if balanced else None
    criterion: Callable[..., Tensor] = (
        partial(F.binary_cross_entropy_with_logits, pos_weight=weights)
        if labels.multi_label
        else partial(F.cross_entropy, weight=weights)
    )
    return lambda logits, rows: (
        shares[rows] @ criterion(logits, targets[rows], reduction="none")
    ).sum()


def fit_classifier(vectors: Tensor, labels: Labels, settings: ProbeSettings) -> Weights:
    c, balanced = settings.linear.c, settings.class_weights
    if settings.linear.search:
        parts = [
            (np.flatnonzero(~part), np.flatnonzero(part))
            for part in inner_folds(labels, settings.seed)
        ]

        def held_out_loss(c: float) -> float:
            total = 0.0
            for known, new in parts:
                weights = fit_linear(vectors[known], labels.take(known), c, balanced)
                logits = linear_logits(weights, vectors[new])
                total += float(loss_of(labels.take(new), balanced)(logits, slice(None)))
            return total

        c = min((c * share for share in SEARCHED), key=held_out_loss)
    return fit_linear(vectors, labels, c, balanced)


def fit_linear(vectors: Tensor, labels: Labels, c: float, balanced: bool) -> Weights:
    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    mean, deviation = standardiser(vectors)
    standard, classes = (vectors - mean) / deviation, labels.targets.shape[1]
    spread, coordinates, to_columns = _principal_axes(standard)
    spread = torch.cat([spread, torch.tensor([len(vectors)])])  # the bias: a column of ones
    penalty = F.pad(torch.full((len(spread) - 1,), 1 / c), (0, 1))
    scale = (TYPICAL_CURVATURE * float(labels.shares.mean()) * spread + penalty).rsqrt()
    design, penalty = F.pad(coordinates, (0, 1), value=1) * scale, (penalty * scale**2)[:, None]
    loss = loss_of(labels, balanced)

    def objective(flat: Floats) -> tuple[float, Floats]:
        params = torch.from_numpy(flat).float().view(-1, classes)
        with torch.enable_grad():
            logits = (design @ params).requires_grad_()
            data_loss = loss(logits, slice(None))
            [grad] = torch.autograd.grad(data_loss, logits)
        l2_grad = penalty * params
        value = data_loss.detach() + (l2_grad * params).sum() / 2
        return float(value), torch.addmm(l2_grad, design.T, grad).double().numpy().ravel()

    options = {"ftol": TOLERANCE, "maxiter": MOST_STEPS, "maxcor": 5}
    with threadpool_limits(1, "blas"):  # SciPy's idle threads would spin against torch's
        start = np.zeros(len(scale) * classes)
        optimum = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    params = torch.from_numpy(optimum).float().view(-1, classes) * scale[:, None]
    learned = torch.tensor(labels.targets.any(0))
    weight, bias = to_columns(params[:-1]) * learned, params[-1].where(learned, MIN_LOGIT)
    return {"mean": mean, "deviation": deviation, "weight": weight, "bias": bias}


def linear_logits(weights: Weights, vectors: Tensor) -> Tensor:
    return (vectors - weights["mean"]) / weights["deviation"] @ weights["weight"] + weights["bias"]


def _principal_axes(rows: Tensor) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]:
    """Each axis' sum of squares, the rows along the axes, and the way back for weights."""
    if len(rows) >= rows.shape[1]:
        spread, axes = torch.linalg.eigh(rows.T @ rows)
        return spread.clamp(min=0), rows @ axes, lambda weights: axes @ weights
    spread, left = torch.linalg.eigh(rows @ rows.T)  # the smaller problem
    kept = spread > 1e-6 * spread[-1]  # the rest is rounding
    spread, left, lengths = spread[kept], left[:, kept], spread[kept].sqrt()
    return spread, left * lengths, lambda weights: rows.T @ (left / lengths @ weights)
