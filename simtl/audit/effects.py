"""What each intervention does to a model's score, clip by clip."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simtl.audio import Samples
from simtl.audio.clips import read_clip
from simtl.audit.interventions import INTERVENTIONS
from simtl.audit.subjects import Subject
from simtl.manifest import Clip
from simtl.manifest.folds import group_numbers
from simtl.metrics.intervals import Interval, group_intervals, paired
from simtl.metrics.measure import Floats, Integers
from simtl.progress import track

SWAPPED = "swapped"
TITLES = {name: each.title for name, each in INTERVENTIONS.items()} | {
    SWAPPED: "Another clip's audio"
}
CLIPS_AT_ONCE, SECONDS_AT_ONCE = 32, 600
CLIPS_SHOWN, LABELS_SHOWN = 5, 3


@dataclass(frozen=True)
class ChangedClip:
    path: str
    truth: str
    before: str
    after: str
    change: float  # in its CIDEr-D, or in the posterior of its class


@dataclass(frozen=True)
class Effect:
    before: float
    after: float
    change: float
    interval: Interval  # of the change
    groups: int  # that the interval resamples
    most_changed: list[ChangedClip]
    worst_labels: dict[str, float]  # the labels whose clips lost most, and the change in score

    @property
    def is_significant(self) -> bool:
        return self.interval is not None and self.interval[0] * self.interval[1] > 0


def measure_effects(
    subject: Subject, clips: Sequence[Clip], before: Sequence[Any], most: int
) -> dict[str, Effect]:
    """On a seeded sample of up to `most` clips. `before` has the model's output for each clip."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(clips))[:most])
    clips, before = [clips[i] for i in chosen], [before[i] for i in chosen]
    groups, rate = group_numbers(clips), subject.sample_rate
    after: dict[str, list[Any]] = {name: [] for name in INTERVENTIONS}
    for waves in _batches(clips, rate):
        for name, intervention in INTERVENTIONS.items():
            after[name] += subject.predict([intervention.apply(wave, rate) for wave in waves])
    after[SWAPPED] = [before[other] for other in _derangement(groups)]

    base, clip_scores = subject.score(before, clips), subject.clip_scores(before, clips)
    effects = {}
    for name, outputs in after.items():
        score, moved = (
            subject.score(outputs, clips),
            subject.clip_scores(outputs, clips) - clip_scores,
        )
        largest = [i for i in np.argsort(-np.abs(moved))[:CLIPS_SHOWN] if abs(moved[i]) > 1e-3]
        changed = [
            ChangedClip(
                clips[i].name,
                subject.reference(clips[i]),
                subject.describe(before[i]),
                subject.describe(outputs[i]),
                float(moved[i]),
            )
            for i in largest
        ]
        change = paired(base, score)
        [interval] = group_intervals([change], groups)
        labels = _worst_labels(clips, change.per_clip)
        figures = base.corpus, score.corpus, change.corpus, interval, int(groups.max()) + 1
        effects[name] = Effect(*figures, changed, labels)
    return effects


def _batches(clips: Sequence[Clip], rate: int) -> Iterator[list[Samples]]:
    waves: list[Samples] = []
    for clip in track(clips, "Intervening"):
        waves.append(read_clip(clip, rate))
        if len(waves) == CLIPS_AT_ONCE or sum(map(len, waves)) > SECONDS_AT_ONCE * rate:
            yield waves
            waves = []
    if waves:
        yield waves


def _derangement(groups: Integers) -> Integers:
    """A permutation that gives each clip one of another group, if no group has over half."""
    shuffled = np.argsort(np.random.default_rng(0).permutation(groups.max() + 1)[groups])
    others = np.empty_like(shuffled)
    others[shuffled] = np.roll(shuffled, min(np.bincount(groups).max(), len(groups) // 2))
    return others


def _worst_labels(clips: Sequence[Clip], changes: Floats) -> dict[str, float]:
    by_label = defaultdict(list)
    for clip, change in zip(clips, changes, strict=True):
        for label in clip.labels:
            by_label[label].append(change)
    means = sorted((float(np.mean(each)), label) for label, each in by_label.items())
    return {label: mean for mean, label in means[:LABELS_SHOWN] if mean < 0}
