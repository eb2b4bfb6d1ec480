"""How well the passport's cues alone predict a label or a split, with groups held out.

Each cue gives each class a likelihood ratio, from the class's share of the training clips that rank
near the clip in that cue. The cues are joined by adding their log ratios, as in naive Bayes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from simtl.audit.cues import CUES, Recording, Value
from simtl.data.leaks import numbered
from simtl.manifest import Clip
from simtl.manifest.folds import group_numbers, stratified_group_folds
from simtl.metrics.intervals import FEWEST_GROUPS, Interval, group_intervals
from simtl.metrics.measure import Floats, Integers, Measure, ratio

FOLDS, QUANTILES = 5, 64
MOST_CLASSES, MOST_WORDS = 600, 20  # the most frequent ones; AudioSet has 527 classes
GIVEAWAY = 0.85  # the balanced accuracy at which one cue is said to give one class away
BEYOND_LUCK = 4.0  # standard errors: hundreds of cues and classes are tried
ALL_CUES = "all"
FILLERS = re.compile(
    ".{1,2}|the|and|are|with|while|then|followed|from|some|something|someone|there|that|into|being"
)
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Accuracy:
    accuracy: float  # balanced over the classes
    interval: Interval


@dataclass(frozen=True)
class Giveaway:
    """One cue that, alone, tells one class from the rest."""

    cue: str
    label: str
    found: float  # the share of the class's clips that the cue picks out
    mistaken: float  # the share of the other clips that it picks too
    usual: Value  # the cue's median in the class
    elsewhere: Value


@dataclass(frozen=True)
class Shortcut:
    classes: int
    chance: float
    together: Accuracy
    cues: dict[str, Accuracy]  # best first; a cue that never varies is left out
    giveaways: list[Giveaway]  # strongest first


def caption_words(clips: Sequence[Clip]) -> list[set[str]]:
    """Labels for clips that have none: which of the captions' commonest words each clip has."""
    words = [set(re.findall(r"[^\W\d_]+", " ".join(clip.captions).lower())) for clip in clips]
    uses = Counter(word for used in words for word in sorted(used) if not FILLERS.fullmatch(word))
    common = {word for word, _ in uses.most_common(MOST_WORDS)}
    return [used & common for used in words]


def find_shortcut(
    recordings: Sequence[Recording], labels: Sequence[Collection[str]], multi_label: bool = False
) -> Shortcut | None:
    """None unless there are classes with enough groups to hold some out."""
    groups = group_numbers(recording.clip for recording in recordings)
    classes = _testable(labels, groups, multi_label)
    if len(classes) < (1 if multi_label else 2):
        return None
    truth = np.zeros((len(labels), len(classes)), bool)
    for row, names in enumerate(labels):
        truth[row, [classes[name] for name in names if name in classes]] = True
    kept = np.flatnonzero(truth.any(axis=1) | multi_label)
    truth, groups = truth[kept], groups[kept]
    folds = stratified_group_folds(truth, groups, FOLDS)

    scores, total, giveaways = {}, np.zeros(truth.shape, np.float32), []
    for cue in CUES:
        values = [recordings[row].cues[cue] for row in kept.tolist()]
        if len(set(values)) > 1:
            ratios = held_out_ratios(values, truth, folds)
            total += ratios
            scores[cue] = _balanced_accuracy(ratios, truth, multi_label)
            giveaways += _giveaways(cue, values, ratios > 0, truth, groups, list(classes))
    scores[ALL_CUES] = _balanced_accuracy(total, truth, multi_label)
    if len(classes) == 2 and not multi_label:  # telling one from the other is one fact
        giveaways = list({each.cue: each for each in giveaways}.values())

    spans = zip(scores.items(), group_intervals(list(scores.values()), groups), strict=True)
    accuracies = {cue: Accuracy(measure.corpus, span) for (cue, measure), span in spans}
    return Shortcut(
        len(classes),
        0.5 if multi_label else 1 / len(classes),
        accuracies.pop(ALL_CUES),
        dict(sorted(accuracies.items(), key=lambda item: -item[1].accuracy)),
        sorted(giveaways, key=lambda each: each.mistaken - each.found),
    )


def held_out_ratios(values: Sequence[Value], truth: Flags, folds: Integers) -> NDArray[np.float32]:
    """(clips, classes): log likelihood ratios, each learned from the folds that lack the clip."""
    bins, nearness = _bins(values)
    clips = np.zeros((folds.max() + 1, len(nearness)))
    hits = np.zeros((*clips.shape, truth.shape[1]))
    rows, columns = np.nonzero(truth)
    np.add.at(clips, (folds, bins), 1)
    np.add.at(hits, (folds[rows], bins[rows], columns), 1)
    hits = hits.sum(axis=0) - hits  # (folds, bins, classes), now counting the other folds
    misses = (clips.sum(axis=0) - clips)[..., None] - hits
    prior = (hits.sum(axis=1, keepdims=True) + 0.5) / (
        (hits + misses).sum(axis=1, keepdims=True) + 1
    )
    odds = (nearness @ hits + prior) / (nearness @ misses + 1 - prior)
    table: NDArray[np.float32] = np.log(odds * (1 - prior) / prior).astype(np.float32)
    return table[folds, bins]


def _bins(values: Sequence[Value]) -> tuple[Integers, Floats]:
    """Each clip's bin, and how much each bin says about each other."""
    if any(isinstance(value, str) for value in values):
        bins = numbered(values)
        return bins, np.eye(bins.max() + 1)
    numbers = np.nan_to_num(np.array(values, float), nan=-1e9)  # unknown ranks lowest
    edges = np.unique(np.quantile(numbers, np.linspace(0, 1, QUANTILES + 1), method="lower"))
    # A value that many clips share exactly, such as no silence at all, gets a bin to itself.
    bins = np.searchsorted(edges, numbers, "left") + np.searchsorted(edges, numbers, "right")
    sizes = np.bincount(bins)
    ranks = (np.cumsum(sizes) - sizes / 2) / len(values)
    apart = np.abs(ranks[:, None] - ranks)
    return bins, np.exp(-apart / max(0.015, 3 / len(values))) + 0.05 * np.exp(-apart / 0.1)


def _testable(
    labels: Sequence[Collection[str]], groups: Integers, multi_label: bool
) -> dict[str, int]:
    members = defaultdict(set)
    for names, group in zip(labels, groups.tolist(), strict=True):
        for name in names:
            members[name].add(group)
    most = len(set(groups.tolist())) - FEWEST_GROUPS * multi_label  # some must lack it, too
    enough = [name for name in sorted(members) if FEWEST_GROUPS <= len(members[name]) <= most]
    commonest = sorted(enough, key=lambda name: -len(members[name]))[:MOST_CLASSES]
    return {name: column for column, name in enumerate(commonest)}


def _balanced_accuracy(ratios: NDArray[np.float32], truth: Flags, multi_label: bool) -> Measure:
    """Each clip weighs the inverse of its class's size. With several labels, each is yes or no."""
    sizes = truth.sum(axis=0)
    if multi_label:
        weights = np.where(truth, 1 / sizes, 1 / (len(truth) - sizes))
        right, weight = (weights * ((ratios > 0) == truth)).sum(axis=1), weights.sum(axis=1)
    else:
        label = truth.argmax(axis=1)
        weight = 1 / sizes[label]
        right = weight * (ratios.argmax(axis=1) == label)
    return Measure(np.column_stack([right, weight]), lambda sums: ratio(sums[:, 0], sums[:, 1]))


def _giveaways(
    cue: str, values: list[Value], picked: Flags, truth: Flags, groups: Integers, names: list[str]
) -> list[Giveaway]:
    found = (picked & truth).sum(axis=0) / truth.sum(axis=0)
    mistaken = (picked & ~truth).sum(axis=0) / (~truth).sum(axis=0)
    giveaways = []
    for column in np.flatnonzero((found + 1 - mistaken) / 2 >= GIVEAWAY):
        sides, share = (truth[:, column], ~truth[:, column]), picked[:, column].mean()
        error = np.sqrt(share * (1 - share) * sum(1 / len(np.unique(groups[s])) for s in sides))
        if found[column] - mistaken[column] >= BEYOND_LUCK * error:
            usual, elsewhere = (_median([values[i] for i in np.flatnonzero(s)]) for s in sides)
            rates = float(found[column]), float(mistaken[column])
            giveaways.append(Giveaway(cue, names[column], *rates, usual, elsewhere))
    return giveaways


def _median(values: list[Value]) -> Value:
    numbers = [value for value in values if isinstance(value, int | float)]
    return median_low(numbers) if numbers else Counter(values).most_common(1)[0][0]
