"""From figures to statements: what was measured, what it supports, and what else explains it."""

from collections.abc import Iterator, Mapping
from typing import get_args

from simtl.audit.cues import CUES, Cue
from simtl.audit.domains import Prior, Score
from simtl.audit.effects import SWAPPED, Effect
from simtl.audit.interventions import INTERVENTIONS
from simtl.audit.results import LEAKED, UNLEAKED, Audit, Finding, Level, Trial
from simtl.audit.shortcuts import Giveaway, Shortcut
from simtl.data.leaks import KINDS, SAME_AUDIO, SAME_GROUP, SAME_RECORDING
from simtl.errors import some_of
from simtl.metrics.intervals import FEWEST_GROUPS, Interval

LARGE_SHARE = 0.25  # of the way from chance to a perfect score, or of the score that is lost
LARGE_PRIOR_SHIFT = 0.1  # of the clips, moved from one class to another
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
    return sorted(findings, key=lambda finding: get_args(Level).index(finding.level))


def span(interval: Interval, form: str = ".3f") -> str:
    if interval is None:
        return f"under {FEWEST_GROUPS} groups, so no interval"
    return f"{interval[0]:{form}} to {interval[1]:{form}}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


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
    if not audit.leak_details:
        yield Finding(
            "clear",
            "leaks",
            f"No leak was found across {apart}",
            "Groups, decoded samples and fingerprints were compared.",
            "No clip is a re-encoded, trimmed or rescaled copy of one on another side.",
            "Other moments of one session, and copies at another speed or pitch, do not match.",
        )


def _giveaways(target: str, shortcut: Shortcut) -> Iterator[Finding]:
    by_cue: dict[str, list[Giveaway]] = {}
    for giveaway in shortcut.giveaways:
        by_cue.setdefault(giveaway.cue, []).append(giveaway)
    for name, found in by_cue.items():
        cue, labels = CUES[name], some_of([f"“{each.label}”" for each in found], 3)
        details = (
            f"It picks out {each.found:.0%} of “{each.label}” and {each.mistaken:.0%} of the rest "
            f"(median {cue.show(each.usual)} against {cue.show(each.elsewhere)})."
            for each in found[:3]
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
        return Finding(
            "clear",
            "shortcuts",
            f"The cues together do not predict the {target}",
            measured,
            "These cues offer no shortcut across the classes as a whole.",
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


def _readings(target: str, cue: Cue) -> tuple[str, str]:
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
    if met := trial.trained_on:
        yield Finding(
            "fault",
            "leaks",
            f"The model was trained on {len(met):,} of the {trial.score.clips:,} clips tested here",
            f"Its record of training audio holds {some_of(met, 3)}.",
            "Its scores here are not held-out scores. Audit it on clips that it has not met.",
            "A score that was cross-validated came from other fits, and is not touched by this.",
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
    if effect.is_sure and effect.change < 0:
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
            "warning",
            "interventions",
            "The score is not shown to depend on the audio",
            measured,
            "The model may ignore what it hears, and give whatever answer is most often right.",
            "The clips may be too few, or too much alike, for a loss to show.",
        )


def _effects(trial: Trial) -> Iterator[Finding]:
    effects = {name: trial.interventions[name] for name in INTERVENTIONS if trial.interventions}
    for name, effect in effects.items():
        if effect.is_sure:
            intervention = INTERVENTIONS[name]
            yield Finding(
                "warning" if abs(effect.change) >= LARGE_SHARE * effect.before else "note",
                "interventions",
                f"{intervention.title}: the score {'rises' if effect.change > 0 else 'falls'}",
                _change(trial, effect),
                f"The score depends on {intervention.depends_on}.",
                f"{intervention.alternative} Of {len(effects)} tests, one may pass by luck.",
            )
    if effects and not any(effect.interval for effect in effects.values()):
        name, effect = max(effects.items(), key=lambda item: abs(item[1].change))
        yield Finding(
            "note",
            "interventions",
            "Too few groups were tested to say what moves the score",
            f"The largest change is from: {INTERVENTIONS[name].title}. {_change(trial, effect)}",
            f"Nothing yet. Test on {FEWEST_GROUPS} groups or more.",
            "Any change, or the lack of one, may be peculiar to these groups.",
        )
    elif unsure := [INTERVENTIONS[n].title for n, effect in effects.items() if not effect.is_sure]:
        yield Finding(
            "clear",
            "interventions",
            f"{len(unsure)} of {len(effects)} changes to the audio do not clearly move the score",
            f"No interval rules out zero for: {'; '.join(unsure)}.",
            "Any dependence on these is no larger than its interval.",
            f"{counted(trial.intervened_on, 'clip')} can miss a small effect, or a rare class.",
        )


def _gap(kind: str, scores: Mapping[str, Score], trial: Trial) -> Iterator[Finding]:
    ranked = sorted((s.value, name, s.interval) for name, s in scores.items() if s.interval)
    if len(ranked) < 2:
        return
    (low, worst, below), (high, best, above) = ranked[0], ranked[-1]
    apart = below[1] < above[0]
    yield Finding(
        "warning" if apart else "clear",
        "shift",
        f"The score {'differs' if apart else 'does not clearly differ'} between {kind}",
        f"It runs from {low:.3f} ({span(below)}) on “{worst}” "
        f"to {high:.3f} ({span(above)}) on “{best}”, in {trial.metric}.",
        f"The model's score does not carry over between these {kind}."
        if apart
        else "The intervals of the best and the worst overlap.",
        "They may differ in their classes or their labelling, and not only in their audio. "
        "Scores alone cannot tell which kind of shift there is.",
    )


def _prior(prior: Prior, metric: str) -> Finding:
    moves = [new - old for new, old in zip(prior.estimated, prior.trained, strict=True)]
    most = max(range(len(moves)), key=lambda index: abs(moves[index]))
    measured = (
        f"Estimated without labels from {prior.source} ({counted(prior.clips, 'clip')}), the share "
        f"of “{prior.classes[most]}” moves most: from {prior.trained[most]:.1%} "
        f"to {prior.estimated[most]:.1%}."
    )
    if prior.score is not None:
        measured += (
            f" Correction takes {metric} from {prior.score:.3f} to {prior.corrected_score:.3f}."
        )
    moved = abs(moves[most]) >= LARGE_PRIOR_SHIFT
    return Finding(
        "note" if moved else "clear",
        "shift",
        "The class prior seems to have moved"
        if moved
        else "No class's share seems to have moved far",
        measured,
        f"The corrected posteriors are the right ones if {prior.assumption}.",
        "A new channel, a new class, few clips or poor calibration move the estimate too.",
    )
