"""Cutting a clip's frames into windows, and joining the windows' answers."""

import math

import numpy as np
from torch import Tensor

from simtl.audio import half_overlap_spans
from simtl.encoders import Frames
from simtl.metrics.measure import Floats

THRESHOLD = 0.5  # with several labels, a class is present above this


def duration(frames: Frames) -> float:
    *before, last = frames.times[-2:].tolist()
    return round(float(last + (last - before[0]) / 2 if before else 2 * last), 3)


def random_spans(seconds: float, window: float | None, random: np.random.Generator) -> Floats:
    """Enough to cover the clip twice over."""
    if window is None or seconds <= window:
        return half_overlap_spans(seconds, window)
    starts = random.uniform(0, seconds - window, math.ceil(2 * seconds / window))
    return np.column_stack([starts, starts + window])


def cut(frames: Frames, spans: Floats) -> list[Tensor]:
    """The frames whose middles lie in each span or, if there are none, the next one."""
    last = len(frames.times) - 1
    edges = np.searchsorted(frames.times.numpy(), spans)
    return [frames.values[min(first, last) : max(end, first + 1)] for first, end in edges]


def decide(posteriors: Floats, multi_label: bool) -> np.ndarray:
    """(n, classes) -> which classes are named."""
    if multi_label:
        return posteriors > THRESHOLD
    named: np.ndarray = posteriors.argmax(1)[:, None] == np.arange(posteriors.shape[1])
    return named


def join_windows(posteriors: Floats, join: str, multi_label: bool) -> Floats:
    """(windows, classes) -> (classes,). With one label to a clip, the result adds up to 1."""
    joined: Floats = posteriors.max(0) if join == "max" else posteriors.mean(0)
    if join == "vote":
        # The mean settles a tie, and weighs too little to overturn a single vote.
        weight = 1e-6 / len(posteriors)
        joined = (1 - weight) * decide(posteriors, multi_label).mean(0) + weight * joined
    return joined if multi_label else joined / joined.sum()
