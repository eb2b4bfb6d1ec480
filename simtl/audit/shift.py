"""A model's score in each domain or dataset, and posteriors under another class prior."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simtl.audit.subjects import ProbeSubject, Subject
from simtl.data.leaks import side_order
from simtl.errors import SimtlError
from simtl.manifest import Clip
from simtl.manifest.folds import group_numbers
from simtl.metrics.intervals import Interval, group_intervals
from simtl.metrics.measure import Floats, Measure

LABEL_SHIFT = "each class sounds as it did in training, and only the classes' shares have changed"
MOST_STEPS, TOLERANCE = 1000, 1e-7  # of EM


@dataclass(frozen=True)
class Score:
    clips: int
    groups: int
    value: float
    interval: Interval
    equal_error_rate: float | None  # for a probe of two classes, where both are present


@dataclass(frozen=True)
class Prior:
    source: str  # the audio that it is estimated from
    clips: int
    assumption: str
    classes: list[str]
    trained: list[float]
    estimated: list[float]
    under_covariate_shift: list[float]
    counted: list[float] | None  # from the labels, where there are any; never used to estimate
    score: float | None  # before and after the correction, if there are labels
    corrected_score: float | None
    corrected_posteriors: dict[str, list[float]] | None  # by path, if there are no labels


def scores_by(
    names: Sequence[str], subject: Subject, clips: Sequence[Clip], outputs: Sequence[Any]
) -> dict[str, Score]:
    """The clips are scored together, so that CIDEr-D weighs words alike under every name."""
    measure, groups = subject.score(outputs, clips), group_numbers(clips)
    members = defaultdict(list)
    for index, name in enumerate(names):
        members[name].append(index)
    scores = {}
    for name in sorted(members, key=side_order):
        rows = members[name]
        part = Measure(measure.counts[rows], measure.formula)
        [interval] = group_intervals([part], groups[rows])
        rate = _error_rate(subject, [clips[i] for i in rows], [outputs[i] for i in rows])
        scores[name] = Score(len(rows), len(np.unique(groups[rows])), part.corpus, interval, rate)
    return scores


def _error_rate(subject: Subject, clips: Sequence[Clip], outputs: Sequence[Any]) -> float | None:
    if not isinstance(subject, ProbeSubject) or subject.model.multi_label:
        return None
    truth = subject.truth(clips)
    if truth.shape[1] != 2 or np.ptp(truth[:, 1]) == 0:
        return None
    # The odds keep their order where one posterior has rounded to 1.
    odds = np.diff(np.log(np.array(outputs, float) + 1e-300), axis=1)[:, 0]
    return equal_error_rate(odds, truth[:, 1])


def find_prior(
    subject: ProbeSubject, source: str, clips: Sequence[Clip], outputs: Sequence[Floats]
) -> Prior:
    posteriors, trained = np.array(outputs, float), np.asarray(subject.model.prior, float)
    if subject.model.multi_label:  # each class is then a choice of its own, between yes and no
        pairs, assumed = (np.stack([p, 1 - p], axis=-1) for p in (posteriors, trained))
        likeliest = estimate_prior(pairs, assumed)
        estimated = likeliest[:, 0]
        corrected = correct_posteriors(pairs, assumed, likeliest)[..., 0]
    else:
        estimated = estimate_prior(posteriors, trained)
        corrected = correct_posteriors(posteriors, trained, estimated)
    labelled = all(map(subject.reference, clips))
    by_path = dict(zip((clip.name for clip in clips), corrected.round(6).tolist(), strict=True))
    return Prior(
        source,
        len(clips),
        LABEL_SHIFT,
        list(subject.model.classes),
        trained.tolist(),
        estimated.tolist(),
        covariate_prior(posteriors).tolist(),
        subject.truth(clips).mean(axis=0).tolist() if labelled else None,
        subject.score(outputs, clips).corpus if labelled else None,
        subject.score(list(corrected), clips).corpus if labelled else None,
        None if labelled else by_path,
    )


def correct_posteriors(posteriors: ArrayLike, source: ArrayLike, target: ArrayLike) -> Floats:
    """(..., classes) that assume the prior `source` -> the same under the prior `target`.

    This assumes label shift: each class sounds as it did, and only the classes' shares change.
    """
    source = np.asarray(source, float)
    weights = np.divide(target, source, out=np.zeros(source.shape), where=source > 0)
    weighted = np.maximum(np.asarray(posteriors, float), 1e-12) * weights
    corrected: Floats = weighted / weighted.sum(axis=-1, keepdims=True)
    return corrected


def estimate_prior(posteriors: ArrayLike, source: ArrayLike) -> Floats:
    """The likeliest prior of unlabelled (clips, ..., classes) under label shift, by EM."""
    prior = np.asarray(source, float)
    for _ in range(MOST_STEPS):
        prior, before = correct_posteriors(posteriors, source, prior).mean(axis=0), prior
        if np.abs(prior - before).max() < TOLERANCE:
            break
    return prior


def covariate_prior(posteriors: ArrayLike) -> Floats:
    """The prior under covariate shift, where other sounds come but each means what it did."""
    prior: Floats = np.asarray(posteriors, float).mean(axis=0)
    return prior


def equal_error_rate(scores: ArrayLike, positive: ArrayLike) -> float:
    """Where misses equal false alarms on the ROC curve, drawn straight between its points."""
    positive = np.asarray(positive, bool)
    if positive.all() or not positive.any():
        raise SimtlError("an equal error rate needs clips of both classes")
    ranks = np.unique(-np.asarray(scores, float), return_inverse=True)[1] + 1
    hits, alarms = (
        np.cumsum(np.bincount(ranks, side)) / side.sum() for side in (positive, ~positive)
    )
    return float(np.interp(0, alarms - (1 - hits), alarms))
