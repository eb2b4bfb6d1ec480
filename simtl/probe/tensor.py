"""The tensor classifier: each class is a subspace of feature-by-time matrices, with a Gaussian.

A class's matrices form a tensor (clips, steps, features). Its CP decomposition of rank R gives R
patterns, each a spectrum times a course in time, and QR makes them an orthonormal basis.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from simtl.encoders import resample_steps
from simtl.metrics.measure import Floats
from simtl.probe.fitting import Labels, Weights, cached_fit, inner_folds
from simtl.probe.linear import MIN_LOGIT, standardiser
from simtl.probe.settings import ProbeSettings

PAPER_STEPS = 43  # 129 frames in threes
ALS_STEPS, ALS_TOLERANCE = 100, 1e-4
LEAST_VARIANCE = 1e-3  # the features are standardised; this keeps a Gaussian from collapsing
TEMPERATURES = torch.logspace(-1, 4, 26)


def cp_basis(matrices: Tensor, rank: int) -> Tensor:
    """(clips, steps, features) -> (steps * features, rank), with orthonormal columns."""
    from tensorly.decomposition import parafac
    from tensorly.tenalg import khatri_rao

    flat = matrices.flatten(1).double()
    axes: Tensor = torch.linalg.svd(flat.T, full_matrices=False).U[:, :rank]
    if matrices.shape[1] == 1 or not matrices.any():  # the CP decomposition of a matrix is its SVD
        return axes.float()
    # ALS starts from the principal patterns, each cut down to one course and one spectrum.
    left, _, right = torch.linalg.svd(axes.T.unflatten(1, matrices.shape[1:]), full_matrices=False)
    start = [factor.numpy() for factor in (flat @ axes, left[..., 0].T, right[:, 0].T)]
    _, (_, time_factors, spectra) = parafac(
        flat.view_as(matrices).numpy(),
        rank,
        n_iter_max=ALS_STEPS,
        init=(np.ones(rank), start),
        tol=ALS_TOLERANCE,
        l2_reg=1e-6,  # a tensor of lower rank would make a step singular
    )
    return torch.from_numpy(np.linalg.qr(khatri_rao([time_factors, spectra])).Q).float()


def fit_subspaces(matrices: Tensor, targets: Tensor, rank: int) -> Weights:
    """Each tensor's first axis is the class. A class without clips gets placeholders."""
    mean, deviation = standardiser(matrices.flatten(0, 1))
    standard, classes = (matrices - mean) / deviation, targets.shape[1]
    size = standard[0].numel()
    bases, centres = torch.zeros(classes, size, rank), torch.zeros(classes, rank)
    covariances, leftovers = torch.eye(rank).repeat(classes, 1, 1), torch.ones(classes)
    for column in targets.any(0).nonzero()[:, 0]:
        members = standard[targets[:, column]]
        bases[column] = cp_basis(members, rank)
        coefficients = members.flatten(1) @ bases[column]
        centres[column] = coefficients.mean(0)
        covariances[column] = torch.cov(coefficients.T, correction=min(1, len(members) - 1))
        unexplained = members.flatten(1) - coefficients @ bases[column].T
        leftovers[column] = unexplained.square().sum(1).mean() / max(size - rank, 1)
    return {
        "mean": mean,
        "deviation": deviation,
        "bases": bases,
        "centres": centres,
        "covariances": covariances,
        "leftovers": leftovers,
        "learned": targets.any(0),
    }


def log_densities(weights: Weights, matrices: Tensor, residual: bool) -> Tensor:
    """(clips, classes), up to a constant.

    The paper's rule is the density of a clip's coefficients alone. With `residual`, what lies
    outside the subspace has a round Gaussian too, so all classes' densities are over one space.
    """
    flat = ((matrices - weights["mean"]) / weights["deviation"]).flatten(1).double()
    _, size, rank = weights["bases"].shape
    coefficients = flat @ weights["bases"].double()  # (classes, clips, rank)
    variances, axes = torch.linalg.eigh(weights["covariances"].double())
    variances = variances.clamp(min=LEAST_VARIANCE)[:, None]
    turned = (coefficients - weights["centres"][:, None]) @ axes
    cost: Tensor = (turned.square() / variances + variances.log()).sum(-1)
    if residual:
        leftover = weights["leftovers"].double().clamp(min=LEAST_VARIANCE)[:, None]
        unexplained = flat.square().sum(1) - coefficients.square().sum(-1)
        cost += unexplained / leftover + (size - rank) * leftover.log()
    return (-cost.T / 2).where(weights["learned"], -math.inf)


@dataclass
class TensorHead:
    settings: ProbeSettings
    on_spectral: bool  # otherwise on an encoder's frames
    averaged: bool
    residual: bool

    def example(self, frames: Tensor) -> Tensor:
        if self.on_spectral and self.settings.window is None:
            frames = frames[:PAPER_STEPS]
        steps = PAPER_STEPS if self.on_spectral else self.settings.tensor.steps
        return resample_steps(frames, 1 if self.averaged else steps).clone()

    def fit(self, examples: list[Tensor], labels: Labels) -> Weights:
        matrices = torch.stack(examples)
        inputs = self.settings, matrices.numpy(), labels.targets, labels.groups, labels.shares
        # The two rules share their decompositions, so one search serves both.
        search = cached_fit(
            lambda: {"chosen": torch.tensor(self._search(matrices, labels))}, *inputs
        )
        rank, temperature = search["chosen"][int(self.residual)].tolist()
        weights = fit_subspaces(matrices, torch.tensor(labels.targets), int(rank))
        return weights | {"temperature": torch.tensor(temperature)}

    def logits(self, weights: Weights, examples: list[Tensor]) -> Tensor:
        densities = log_densities(weights, torch.stack(examples), self.residual)
        return _tempered(densities, weights["temperature"])

    def _search(self, matrices: Tensor, labels: Labels) -> list[tuple[int, float]]:
        """For each rule, the rank and temperature that folds of these training clips favour."""
        parts, targets = inner_folds(labels, self.settings.seed), labels.targets
        sizes = np.array([targets[~part].sum(0) for part in parts] or [targets.sum(0)])
        # A Gaussian in R dimensions needs more than R clips.
        most = max(1, min(sizes[sizes > 0].min() - 1, matrices[0].numel()))
        ranks = sorted({min(rank, int(most)) for rank in self.settings.tensor.ranks})
        if not parts:
            return [(ranks[0], 1.0)] * 2
        held_out = torch.zeros(2, len(ranks), *targets.shape, dtype=torch.float64)
        for part in map(torch.from_numpy, parts):
            for number, rank in enumerate(ranks):
                known = torch.tensor(targets)[~part]
                weights = fit_subspaces(matrices[~part], known, rank)
                for rule in (False, True):
                    held_out[int(rule), number, part] = log_densities(weights, matrices[part], rule)
        return [_best(densities, ranks, targets, labels.shares) for densities in held_out]


def _best(
    densities: Tensor, ranks: list[int], targets: np.ndarray, shares: Floats
) -> tuple[int, float]:
    """The lowest of the most accurate ranks; then a temperature, which changes no decision."""
    truth, weights = torch.tensor(targets.argmax(1)), torch.tensor(shares)
    number = int(((densities.argmax(-1) == truth).double() @ weights).argmax())
    losses = [
        torch.nn.functional.cross_entropy(_tempered(densities[number], t), truth, reduction="none")
        for t in TEMPERATURES
    ]
    return ranks[number], float(TEMPERATURES[(torch.stack(losses) @ weights).argmin()])


def _tempered(densities: Tensor, temperature: Tensor) -> Tensor:
    return ((densities - densities.amax(1, keepdim=True)) / temperature).clamp(min=MIN_LOGIT)
