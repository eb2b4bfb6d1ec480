"""A verdict is clear only where the interval rules out an effect that matters."""

from dataclasses import replace

import pytest

from simtl.audit.effects import ChangedClip, Effect
from simtl.audit.findings import draw_findings
from simtl.audit.interventions import INTERVENTIONS
from simtl.audit.results import Audit, Trial
from simtl.audit.shift import Prior, Score
from simtl.audit.shortcuts import Accuracy, Shortcut

TRIAL = Trial("model", "CIDEr-D", "the test split", Score(40, 40, 0.51, None, None), [], [])


def findings(topic, shortcuts=None, **trial):
    audit = Audit("m.csv", [], [], [], "splits", [], shortcuts or {}, {}, replace(TRIAL, **trial))
    return [finding for finding in draw_findings(audit) if finding.topic == topic]


def verdict(name, after, interval, groups=40):
    """With every other intervention a sure loss, which comes first."""
    changed = [ChangedClip("a.wav", "", "", "", -1)]
    effects = dict.fromkeys(INTERVENTIONS, Effect(0.51, 0, -0.51, (-0.6, -0.4), 40, changed, {}))
    effects[name] = Effect(0.51, after, after - 0.51, interval, groups, changed, {})
    found = findings("interventions", interventions=effects, intervened_on=40)
    return next(f for f in found if f"to {after:.3f}:" in f.measured or "hardly move" in f.title)


def test_a_large_loss_with_a_wide_interval_is_inconclusive_with_its_numbers():
    found = verdict("mp3", 0.36, (-0.33, 0.01))
    assert found.level == "inconclusive" and found.title.startswith("MP3")
    assert "from 0.510 to 0.360: -0.150 (-0.330 to +0.010)" in found.measured


@pytest.mark.parametrize(
    ("interval", "groups", "level"),
    [((-0.03, 0.02), 40, "clear"), ((0, 0), 8, "inconclusive"), (None, 3, "inconclusive")],
)
def test_no_change_is_clear_only_on_enough_groups(interval, groups, level):
    assert verdict("gain", 0.51, interval, groups).level == level


@pytest.mark.parametrize(("reach", "level"), [(0.02, "warning"), (0.2, "inconclusive")])
def test_that_reversing_time_changes_nothing_is_a_finding(reach, level):
    found = verdict("reversed", 0.51, (-reach, reach))
    assert found.level == level and "on the order of events" in found.title


def test_a_score_that_falls_when_time_is_reversed_is_as_it_should_be():
    found = verdict("reversed", 0.2, (-0.4, -0.2))
    assert (found.level, found.title) == ("clear", "The score depends on the order of events")


@pytest.mark.parametrize(
    ("interval", "level"),
    [
        ((0.49, 0.52), "clear"),
        ((0.2, 0.6), "inconclusive"),
        (None, "inconclusive"),
        ((0.2, 0.4), "warning"),
    ],
)
def test_domains(interval, level):
    domains = {"a": Score(99, 99, 0.51, (0.5, 0.53), None), "b": Score(99, 99, 0.5, interval, None)}
    assert [finding.level for finding in findings("shift", domains=domains)] == [level]


@pytest.mark.parametrize(("highest", "level"), [(0.53, "clear"), (0.8, "inconclusive")])
def test_shortcuts(highest, level):
    accuracy = Accuracy(0.51, (0.45, highest))
    shortcuts = {"label": Shortcut(2, 0.5, accuracy, {"loudness": accuracy}, [])}
    assert [finding.level for finding in findings("shortcuts", shortcuts)] == [level]


@pytest.mark.parametrize(
    ("clips", "share", "level"),
    [
        (1000, 0.52, "clear"),
        (10, 0.52, "inconclusive"),
        (10, 0.7, "inconclusive"),
        (1000, 0.7, "note"),
    ],
)
def test_priors(clips, share, level):
    prior = Prior("new", clips, "", ["a", "b"], [0.5, 0.5], [share, 1 - share], *[None] * 5)
    assert [finding.level for finding in findings("shift", prior=prior)] == [level]
