from pathlib import Path

import numpy as np
import pytest

from simtl.audit.cues import CUES, Recording, measure
from simtl.audit.interventions import round_trip
from simtl.audit.shortcuts import caption_words, find_shortcut, held_out_ratios
from simtl.manifest import Clip

RATE = 16_000


def recording(number, group=None, **cues):
    return Recording(Clip(Path(f"/{number}"), group=group), dict.fromkeys(CUES) | cues, None)


def test_the_channel_rule_falls_from_all_right_to_half():
    confounded = [("pcm", "genuine"), ("mp3", "spoof")] * 100
    balanced = [(codec, label) for codec in ("pcm", "mp3") for label in ("genuine", "spoof")] * 50

    def accuracy(train, test):
        codecs, labels = zip(*train, *test, strict=True)
        truth = np.array(labels)[:, None] == ["genuine", "spoof"]
        guesses = held_out_ratios(codecs, truth, np.repeat([0, 1], 200)).argmax(axis=1)
        return np.mean(guesses[200:] == truth[200:].argmax(axis=1))

    assert accuracy(confounded, confounded) == 1
    assert accuracy(confounded, balanced) == 0.5


def test_a_codec_on_one_class_and_silence_before_another_are_named(esc):
    faults = {
        "rain": lambda wave: round_trip(wave, RATE, "libmp3lame", 24, 22_050),
        "chainsaw": lambda wave: np.pad(wave, (6000, 0))[: len(wave)],
    }
    recordings = [
        recording(number, **measure(faults.get(clip.labels[0], np.copy)(wave), RATE))
        for number, (clip, wave) in enumerate(esc)
    ]
    found = find_shortcut(recordings, [clip.labels for clip, _ in esc])
    named = {(each.label, each.cue) for each in found.giveaways}
    assert {("rain", "bandwidth"), ("chainsaw", "leading_silence")} <= named
    assert found.chance == 0.1 < found.together.interval[0]


@pytest.mark.parametrize("seed", range(5))
def test_a_cue_that_only_tells_the_groups_apart_is_no_shortcut(seed):
    levels = np.random.default_rng(seed).normal(size=40)
    labels = [["ab"[number % 2]] for number in range(800)]

    def found(grouped):
        clips = [
            recording(n, grouped and f"g{n % 40}", loudness=levels[n % 40]) for n in range(800)
        ]
        return find_shortcut(clips, labels)

    assert found(grouped=False).together.accuracy > 0.9
    assert round(found(grouped=True).together.interval[0], 6) <= 0.5  # one seed ends on chance
    assert not found(grouped=True).giveaways


def test_always_naming_the_common_class_is_chance():
    labels = [["rare" if number < 10 else "common"] for number in range(200)]
    found = find_shortcut([recording(number, duration=5.0) for number in range(200)], labels)
    assert found.together.accuracy == pytest.approx(0.5)
    assert not found.cues


def test_captions_words_stand_in_for_labels():
    captions = ["A dog barks and rain falls", "A car passes and rain falls"] * 20
    words = caption_words([Clip(Path("/x"), (caption,)) for caption in captions])
    clips = [recording(n, rate=[8000, 44_100][n % 2]) for n in range(40)]
    found = find_shortcut(clips, words, multi_label=True)
    assert {each.label for each in found.giveaways} == {"dog", "barks", "car", "passes"}


def test_classes_in_too_few_groups_are_not_judged():
    clips = [recording(n, f"g{n % 4}", loudness=float(n % 2)) for n in range(100)]
    assert find_shortcut(clips, [["ab"[n % 2]] for n in range(100)]) is None
