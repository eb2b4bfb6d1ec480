"""From figures to statements: what was measured, what it supports, and what else explains it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import get_args

from simtl.audit.cues import CUES, CueKind
from simtl.audit.effects import SWAPPED, Effect
from simtl.audit.interventions import INTERVENTIONS, REVERSED
from simtl.audit.results import LEAKED, UNLEAKED, Audit, Finding, Level, Trial
from simtl.audit.shift import Prior, Score
from simtl.audit.shortcuts import Giveaway, Shortcut
from simtl.audit.subjects import CaptionerSubject
from simtl.data.leaks import KINDS, SAME_AUDIO, SAME_GROUP, SAME_RECORDING
from simtl.errors import counted, some_of
from simtl.metrics.intervals import FEWEST_GROUPS, Interval

LARGE_SHARE = 0.25  # of the way from chance to a perfect score, or of the score that is lost
SMALL_SHARE = 0.1  # of the same: to be clear, an interval must rule out more than this
# Where no group's score changes, a bootstrap gives a single point. A change in a share of 3 / n of
# the groups could still have been missed (the rule of three).
GROUPS_TO_CLEAR = round(3 / SMALL_SHARE)
LARGE_PRIOR_SHIFT = 0.1  # of the clips, moved from one class to another
MOST_NAMED = 20  # clips in a finding; the report lists them all
TOO_WIDE = "Nothing yet: an effect that matters is not ruled out. Test on more groups."
LEAK_TEXTS = {
    SAME_AUDIO: ("decode to the same samples", "Only a use of the copies that was intended."),
    SAME_RECORDING: (
        "share their fine structure in time and frequency, whatever the codec, cut and gain",
        "Two recordings can hold the same jingle, stock effect or synthetic tone. Listen to them.",
    ),
    SAME_GROUP: (
        "have the same value in the group column",
        "The column may join clips that sound nothing alike, such as all of one uploader's.",
    ),
}


def draw_findings(audit: Audit) -> list[Finding]:
    findings = list(_leaks(audit))
    for target, shortcut in audit.shortcuts.items():
        findings += [*_giveaways(target, shortcut), _predictability(target, shortcut)]
    if trial := audit.model:
        findings += [*_memory(trial), *_swap(trial), *_effects(trial)]
        findings += [
            *_gap("domains", trial.domains, trial),
            *_gap("datasets", trial.datasets, trial),
        ]
        findings += [_prior(trial.prior, trial.metric)] if trial.prior else []
    if audit.unreadable:
        findings = [_in_doubt(finding, len(audit.unreadable)) for finding in findings]
    return sorted(findings, key=lambda finding: get_args(Level).index(finding.level))


def span(interval: Interval, form: str = ".3f") -> str:
    if interval is None:
        return f"under {FEWEST_GROUPS} groups, so no interval"
    return f"{interval[0]:{form}} to {interval[1]:{form}}"


def _in_doubt(finding: Finding, unreadable: int) -> Finding:
    """No check passes on what it did not see."""
    if finding.level != "clear":
        return finding
    unseen = f"{counted(unreadable, 'clip')} could not be read"
    return replace(
        finding,
        level="inconclusive",
        title=f"{finding.title}, but {unseen}",
        measured=f"{finding.measured} {unseen}, and so went unchecked.",
        supports="Nothing yet about those clips. Restore their audio, or delete their rows.",
    )


def _leaks(audit: Audit) -> Iterator[Finding]:
    split, apart, cost = audit.kept_apart != "groups", audit.kept_apart, ""
    if audit.model and len(scores := audit.model.by_leak) == 2:
        cost = f" Tested clips score {scores[LEAKED].value:.3f} if in any pair, "
        cost += f"else {scores[UNLEAKED].value:.3f}."
    for kind in KINDS:
        if leaks := [leak for leak in audit.leak_details if leak.kind == kind]:
            test, alternative = LEAK_TEXTS[kind]
            yield Finding(
                "fault" if split else "warning",
                "leaks",
                f"The {kind} lies across {apart}: {counted(len(leaks), 'pair')}",
                f"The clips of each pair {test}. One pair is {' and '.join(leaks[0].paths)}.{cost}",
                "A score on such clips partly measures memory, and so is likely too high."
                if split
                else "A split could part these clips. Give the two of each pair one group.",
                alternative,
            )
    if audit.leak_details or (audit.model and audit.model.met):
        return
    if audit.sides < 2:
        yield Finding(
            "inconclusive",
            "leaks",
            "There are no two sides for a leak to cross",
            "All the clips lie in one split, fold and group, so none were compared.",
            "Nothing yet. Give the other splits, or another dataset with --against.",
            "The clips may still be copies of each other.",
        )
    else:
        yield Finding(
            "clear",
            "leaks",
            f"No leak was found across {apart}",
            "Decoded samples, fingerprints and any groups were compared.",
            "No clip is a re-encoded, trimmed or rescaled copy of one on another side.",
            "Other moments of one session, and copies at another speed or pitch, do not match.",
        )


def _giveaways(target: str, shortcut: Shortcut) -> Iterator[Finding]:
    by_cue: dict[str, list[Giveaway]] = {}
    for giveaway in shortcut.giveaways:
        by_cue.setdefault(giveaway.cue, []).append(giveaway)
    for name, giveaways in by_cue.items():
        cue, labels = CUES[name], some_of([f"“{each.label}”" for each in giveaways], 3)
        details = (
            f"It picks out {each.found:.0%} of “{each.label}” and {each.mistaken:.0%} of the rest "
            f"(median {cue.show(each.usual)} against {cue.show(each.elsewhere)})."
            for each in giveaways[:3]
        )
        yield Finding(
            "warning",
            "shortcuts",
            f"{cue.title.capitalize()} alone can give away the {target}: {labels}",
            " ".join(["A rule on this cue alone was tested on held-out groups.", *details]),
            *_readings(target, cue),
        )


def _predictability(target: str, shortcut: Shortcut) -> Finding:
    together, chance = shortcut.together, shortcut.chance
    measured = (
        f"With groups held out, the cues together reach a balanced accuracy of "
        f"{together.accuracy:.1%} ({span(together.interval, '.1%')}), where chance is {chance:.1%}."
    )
    if not (shortcut.cues and together.interval and together.interval[0] > chance + 1e-9):
        highest = together.interval[1] if together.interval else 1
        clear = not shortcut.cues or highest - chance <= SMALL_SHARE * (1 - chance)
        return Finding(
            "clear" if clear else "inconclusive",
            "shortcuts",
            f"The cues together {'do not' if clear else 'may or may not'} predict the {target}",
            measured,
            "These cues offer no shortcut across the classes as a whole." if clear else TOO_WIDE,
            "A cue that is not measured, a mix of cues or too few clips could hide one.",
        )
    name, best = next(iter(shortcut.cues.items()))
    large = max(together.accuracy, best.accuracy) - chance >= LARGE_SHARE * (1 - chance)
    return Finding(
        "warning" if large else "note",
        "shortcuts",
        f"The cues alone predict the {target}{'' if large else ' in part'}, "
        f"most of all {CUES[name].title}",
        f"{measured} By {CUES[name].title} alone it is {best.accuracy:.1%}.",
        *_readings(target, CUES[name]),
    )


def _readings(target: str, cue: CueKind) -> tuple[str, str]:
    """What a predictive cue supports, and the competing explanation."""
    if target in ("split", "fold"):
        return (
            f"The {target}s differ by {cue.cause}, so a score mixes in that shift.",
            f"The {target}s may hold different kinds of sound, or differ on purpose.",
        )
    return (
        f"The classes differ by {cue.cause}. A model could learn that in place of the sound.",
        f"{cue.alternative} That a cue is there does not show that a model uses it.",
    )


def _memory(trial: Trial) -> Iterator[Finding]:
    tested = sum(score.clips for score in trial.datasets.values()) or trial.score.clips
    if met := trial.trained_on:
        yield Finding(
            "fault",
            "leaks",
            f"The model was trained on {len(met):,} of the {tested:,} clips tested here",
            f"Its record of training audio holds {some_of(met, MOST_NAMED)}.",
            "Its scores here are not held-out scores. Audit it on clips that it has not met.",
            "A score that was cross-validated came from other fits, and is not touched by this.",
        )
    if copies := trial.copies:
        yield Finding(
            "fault",
            "leaks",
            f"The model was trained on the recordings of {counted(len(copies), 'tested clip')}",
            f"Its fingerprints of its training audio match {some_of(copies, MOST_NAMED)}.",
            "These are re-encoded or cut copies, so its score on them partly measures memory.",
            LEAK_TEXTS[SAME_RECORDING][1],
        )
    if chose := trial.validated_on:
        yield Finding(
            "warning",
            "leaks",
            f"The model was chosen on {counted(len(chose), 'tested clip')}",
            f"Its record of validation audio matches {some_of(chose, MOST_NAMED)}.",
            "It was kept for doing best on these clips, so its score on them is likely too high.",
            "Where there were few models to choose from, the effect is small.",
        )
    if not trial.knows_copies:
        yield Finding(
            "inconclusive",
            "leaks",
            "Copies of the model's training audio could not be sought",
            "Its folder has no fingerprints of that audio, so only exact copies can be known.",
            "Nothing yet. Give the manifest that it was trained on with --against.",
            "Models of 0.2.0, and those trained on stored features or labels, have none.",
        )


def _change(trial: Trial, effect: Effect) -> str:
    return (
        f"On {counted(trial.intervened_on, 'clip')}, {trial.metric} goes from {effect.before:.3f} "
        f"to {effect.after:.3f}: {effect.change:+.3f} ({span(effect.interval, '+.3f')})."
    )


def _swap(trial: Trial) -> Iterator[Finding]:
    if not (effect := trial.interventions.get(SWAPPED)):
        return
    measured = f"Each clip was given another group's audio. {_change(trial, effect)}"
    if effect.is_significant and effect.change < 0:
        yield Finding(
            "clear",
            "interventions",
            "The score depends on the audio",
            measured,
            "The model does not earn its score by saying the same of every clip.",
            "What it hears in the audio may still be the channel and not the sound.",
        )
    else:
        yield Finding(
            "inconclusive" if effect.change < -LARGE_SHARE * effect.before else "warning",
            "interventions",
            "The score is not shown to depend on the audio",
            measured,
            "The model may ignore what it hears, and give whatever answer is most often right.",
            "The clips may be too few, or too much alike, for a loss to show.",
        )


def _effects(trial: Trial) -> Iterator[Finding]:
    effects = {name: trial.interventions[name] for name in INTERVENTIONS if trial.interventions}
    cleared = []
    for name, effect in effects.items():
        intervention, measured = INTERVENTIONS[name], _change(trial, effect)
        small = _is_small(effect.interval, effect.before, effect.groups)
        if name == REVERSED and effect.is_significant and effect.change < 0:
            yield Finding(
                "clear",
                "interventions",
                "The score depends on the order of events",
                f"Each clip's seconds were put in reverse order. {measured}",
                "The model uses when things happen, and not only that they do.",
                intervention.alternative,
            )
        elif effect.is_significant:
            yield Finding(
                "warning" if abs(effect.change) >= LARGE_SHARE * effect.before else "note",
                "interventions",
                f"{intervention.title}: the score {'rises' if effect.change > 0 else 'falls'}",
                measured,
                f"The score depends on {intervention.depends_on}.",
                f"{intervention.alternative} Of {len(effects)} tests, one may pass by luck.",
            )
        elif name == REVERSED:  # here it is the lack of an effect that matters
            # A caption says what came first, and a class seldom does.
            level: Level = "warning" if trial.metric == CaptionerSubject.metric else "note"
            yield Finding(
                level if small or not effect.most_changed else "inconclusive",
                "interventions",
                "The score hardly depends on the order of events"
                if small
                else "The score is not shown to depend on the order of events",
                f"Each clip's seconds were put in reverse order. {measured}",
                "This score is no evidence that the model knows which sound came first.",
                "The references may seldom turn on order, and the metric may reward it little.",
            )
        elif small:
            cleared.append(intervention.title)
        else:
            yield Finding(
                "inconclusive",
                "interventions",
                f"{intervention.title}: too few groups to tell",
                measured,
                TOO_WIDE,
                f"The score may depend on {intervention.depends_on}, or the change may be luck.",
            )
    if cleared:
        yield Finding(
            "clear",
            "interventions",
            f"{len(cleared)} of {len(effects)} changes to the audio hardly move the score",
            f"The interval lies within {SMALL_SHARE:.0%} of the score for: {'; '.join(cleared)}.",
            "Any dependence on these is small.",
            f"{counted(trial.intervened_on, 'clip')} can miss an effect on a rare class.",
        )


def _is_small(change: Interval, score: float, groups: int) -> bool:
    if change is None or groups < GROUPS_TO_CLEAR:
        return False
    return max(map(abs, change)) < SMALL_SHARE * score


def _gap(kind: str, scores: Mapping[str, Score], trial: Trial) -> Iterator[Finding]:
    if len(scores) < 2:
        return
    spans = {name: score.interval for name, score in scores.items() if score.interval}
    worst = min(spans, key=lambda name: spans[name][1], default="")
    best = max(spans, key=lambda name: spans[name][0], default="")
    level: Level = "warning"
    verb, supports = "differs", f"The model's score does not carry over between these {kind}."
    if not spans or spans[worst][1] >= spans[best][0]:
        worst, *_, best = sorted(scores, key=lambda name: scores[name].value)
        ends = [end for interval in spans.values() for end in interval]
        widest = (0, max(ends) - min(ends)) if len(spans) == len(scores) else None
        level, verb, supports = "inconclusive", "may or may not differ", TOO_WIDE
        if _is_small(widest, scores[best].value, min(score.groups for score in scores.values())):
            level, verb, supports = "clear", "hardly differs", "Any difference is small."
    low, high = scores[worst], scores[best]
    yield Finding(
        level,
        "shift",
        f"The score {verb} between {kind}",
        f"It is {low.value:.3f} ({span(low.interval)}) on “{worst}” "
        f"and {high.value:.3f} ({span(high.interval)}) on “{best}”, in {trial.metric}.",
        supports,
        "They may differ in their classes or their labelling, and not only in their audio. "
        "Scores alone cannot tell which kind of shift there is.",
    )


def _prior(prior: Prior, metric: str) -> Finding:
    moves = [abs(new - old) for new, old in zip(prior.estimated, prior.trained, strict=True)]
    # The error that counting these clips' labels would have; an estimate's is no smaller.
    shares = [(share * prior.clips + 2) / (prior.clips + 4) for share in prior.estimated]
    errors = [1.96 * math.sqrt(share * (1 - share) / (prior.clips + 4)) for share in shares]
    most = moves.index(max(moves))
    measured = (
        f"Estimated without labels from {prior.source} ({counted(prior.clips, 'clip')}), the share "
        f"of “{prior.classes[most]}” moves most: from {prior.trained[most]:.1%} "
        f"to {prior.estimated[most]:.1%}, give or take at least {errors[most]:.1%}."
    )
    if prior.score is not None:
        measured += (
            f" Correction takes {metric} from {prior.score:.3f} to {prior.corrected_score:.3f}."
        )
    level: Level = "inconclusive"
    title = "The class prior may or may not have moved"
    if moves[most] >= max(LARGE_PRIOR_SHIFT, errors[most]):
        level, title = "note", "The class prior seems to have moved"
    elif max(map(sum, zip(moves, errors, strict=True))) < LARGE_PRIOR_SHIFT:
        level, title = "clear", "No class's share seems to have moved far"
    return Finding(
        level,
        "shift",
        title,
        measured,
        f"The corrected posteriors are the right ones if {prior.assumption}.",
        "A new channel, a new class, few clips or poor calibration move the estimate too.",
    )
