"""AudioCaps' training captions as events in time, from their words and their clips' labels."""

import csv
import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from recipes.phrases import (
    Phrase,
    implied_classes,
    named_classes,
    sex,
    split_phrases,
)
from recipes.simulation import FRAMES, THROUGHOUT, Event, Example, with_voices
from recipes.sounds import FEMALE, MALE, SPEECH, classes, kept, rows

TRAINING = "AUDIOCAPS/csv_files_v1/train.csv"
SPEAKS = re.compile(r"\b(speak|talk|speech|voice|convers|narrat|says|saying)")
YOUNG = re.compile(r"\b(child|kid|boy|girl|baby|toddler)")
NAMES_ONLY = re.compile(r"(an? |two |some |several )?(adult |young )?\w+")
SPEECH_GAIN = 1.0  # YAMNet hears little else while someone speaks


class AudioCaps:
    def __init__(self, data: Path) -> None:
        self.data, self.rng = data, np.random.default_rng(0)
        self.clips = rows(data / TRAINING)
        self.labels = training_labels(data)
        self.phrases = [split_phrases(clip["caption"]) for clip in self.clips]
        texts = [[phrase.text for phrase in clip] for clip in self.phrases]
        implied = kept("implied", lambda: implied_classes(texts, torch.tensor(self.labels)).half())
        self.implied = np.split(implied.float().numpy(), np.cumsum(list(map(len, texts)))[:-1])
        self.counts = self.labels.sum(0)
        self.rarity = np.log(len(self.labels) / (self.counts + 50))
        self.times, self.rhythms = self._grounding()

    def example(self, clip: int) -> Example:
        """Each label goes to the phrases that imply it most. Each phrase is an event."""
        phrases, implied, rng = self.phrases[clip], self.implied[clip], self.rng
        best = implied.max(0)
        owned = (self.labels[clip] > 0) & (implied >= 0.6 * best) & (best > 0.03)
        targets = np.where(owned, 1, implied * (implied > 0.04))
        in_a_row = not any(phrase.stage for phrase in phrases) and rng.random() < 0.25
        events = []
        for number, (phrase, target) in enumerate(zip(phrases, targets, strict=True)):
            for named in named_classes(phrase.text):
                target[named] = max(target[named], 0.7)
            target[SPEECH] = _speaks(phrases[number:]) or target[SPEECH] * (target[SPEECH] == 1) / 2
            target[[MALE, FEMALE]] = 0
            if target.max() < 0.1:
                continue
            event = Event.of(target, stage=number if in_a_row else phrase.stage)
            # What AudioSet's raters did not label was probably faint.
            event.gain = SPEECH_GAIN if target[SPEECH] == 1 else 0 if owned[number].any() else -0.8
            if target[SPEECH]:
                event.voice = sex(phrase.text) or None
                event.adult = 0.4 if YOUNG.search(phrase.text) else 1
            if (clip, number) in self.times:
                event.stage, event.rhythms = None, self.times[clip, number][None]
            else:
                event.rhythms = self.rhythms.get(self._main(implied[number]), THROUGHOUT)
            events.append(event)
        unsaid = self.labels[clip] * ~owned.any(0)
        unsaid[[MALE, FEMALE]] = 0
        if unsaid[SPEECH] and not any(SPEECH in event.classes for event in events):
            speech = np.eye(1, len(unsaid))[0]
            events.append(Event.of(speech, stage=None, gain=-1, rhythms=self.rhythms[SPEECH]))
        unsaid[SPEECH] = 0
        if unsaid.any():
            events.append(Event.of(unsaid, stage=None, gain=-1))
        events = events or [Event.of(self.labels[clip])]
        return with_voices(self.clips[clip]["caption"].lower(), events, rng)

    def _main(self, implied: np.ndarray) -> int:
        return SPEECH if implied[SPEECH] > 0.7 else int((implied * self.rarity).argmax())

    def _grounding(self) -> tuple[dict[tuple[int, int], np.ndarray], dict[int, np.ndarray]]:
        """When people heard a clip's phrase, and all such rhythms of each class."""
        table = json.loads((self.data / "AudioGrounding/train.json").read_text())
        numbers = {int(clip["audiocap_id"]): number for number, clip in enumerate(self.clips)}
        middles = 0.48 * np.arange(1, FRAMES + 1)
        times, rhythms = {}, defaultdict(list)
        for row, audiocap in table["audiocap_id"].items():
            if (clip := numbers.get(audiocap)) is None:
                continue
            words = set(table["soundtag"][row].split()) - {"a", "an", "the", "is", "are"}
            shared = [len(words & set(phrase.text.split())) for phrase in self.phrases[clip]]
            spans = np.array(table["timestamps"][row]).reshape(-1, 2, 1)
            heard = ((spans[:, 0] - 0.3 < middles) & (middles < spans[:, 1] + 0.3)).any(0)
            if max(shared) and heard.any():
                phrase = int(np.argmax(shared))
                times[clip, phrase] = times.get((clip, phrase), False) | heard
                rhythms[self._main(self.implied[clip][phrase])].append(heard)
        return times, {label: np.array(listed) for label, listed in rhythms.items()}


def _speaks(phrases: list[Phrase]) -> bool:
    """Whether the first is speech, as "a man" is in "a man and a woman talk"."""
    text = phrases[0].text
    if len(phrases) > 1 and NAMES_ONLY.fullmatch(text) and (sex(text) or YOUNG.search(text)):
        return _speaks(phrases[1:])
    return bool(SPEAKS.search(text))


def training_labels(data: Path) -> np.ndarray:
    """(training clips, 527), of zeros and ones."""
    videos = [clip["youtube_id"] for clip in rows(data / TRAINING)]
    lines = (data / "AudioSet/unbalanced_train_segments.csv").read_text().splitlines()[3:]
    listed = {row[0]: row[3] for row in csv.reader(lines, skipinitialspace=True)}
    labels = np.zeros((len(videos), len(classes(data))), np.float32)
    for row, video in zip(labels, videos, strict=True):
        row[[classes(data)[mid] for mid in listed[video].split(",")]] = 1
    return labels
