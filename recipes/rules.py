"""Rule-built examples, for the sounds that AudioCaps lacks and for order in time."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recipes.bank import Bank
from recipes.simulation import Event, Example, with_voices
from recipes.sounds import CHILD, FEMALE, MALE, MUSIC, SILENCE, SPEECH, Sound, classes
from simtl.encoders.labels import audioset_classes

SINGING = 27
MOST_SOUNDS = 35  # of a subject, lest one crowd out the rest because a collection has much of it
FEW_CAPTIONS = 150  # a class with fewer in AudioCaps gets examples even without a recording
Subject = int | str  # one of AudioSet's classes, or of ESC-50's


class Part(NamedTuple):
    subject: Subject
    event: Event


class RuleBuilt:
    def __init__(self, data: Path, bank: Bank, counts: np.ndarray) -> None:
        """`counts` is how many of AudioCaps' clips have each class."""
        self.bank, self.counts, self.rng = bank, counts, np.random.default_rng(0)
        self.ancestors = _ancestors(data)
        self.rare = [key for key in rules() if isinstance(key, int) and counts[key] < FEW_CAPTIONS]
        self.subjects = {
            number: subject
            for number, sound in enumerate(bank.sounds)
            if not sound.from_audioset and (subject := self._subject(sound)) not in (None, SILENCE)
        }
        self.recordings = defaultdict(list)
        for number, subject in self.subjects.items():
            self.recordings[subject].append(number)
        sizes = Counter(self.subjects.values())
        self.odds = np.array([min(1, MOST_SOUNDS / sizes[s]) for s in self.subjects.values()])

    def __iter__(self) -> Iterator[Example]:
        rng, sounds = self.rng, self.bank.sounds
        for number, chance in zip(self.subjects, self.odds, strict=True):
            labels = sounds[number].labels
            times = (
                4 if MUSIC in labels else 2 if sounds[number].kind or SPEECH in labels else chance
            )
            for _ in range(int(times + rng.random())):
                yield self._example([self._recorded(number)])
        for subject in [*self.rare * 8, *[MUSIC] * 500, *[SILENCE] * 60]:
            yield self._example([self._imagined(subject)])
        for _ in range(100):
            yield self._example([self._imagined(SINGING), self._imagined(MUSIC)], "as")
        for joint in ["followed by"] * 2000 + ["and"] * 300:
            yield self._example([self._any(), self._any()], joint)
        for _ in range(700):  # more of the same is not a second sound
            first = self._recorded(self._draw())
            second = self._recorded(rng.choice(self.recordings[first.subject]))
            yield self._example([first, second], "followed by")
        voices = [number for voice in (SPEECH, CHILD) for number in self.recordings[voice]]
        for joint in ["as", "and", "followed by"] * 250:
            other = self._any() if rng.random() < 0.7 else self._imagined(MUSIC)
            pair = [self._recorded(rng.choice(voices)), other]
            yield self._example(pair[:: rng.choice([1, -1])], joint)

    def _example(self, parts: list[Part], joint: str = "") -> Example:
        man = self.rng.random() < 0.5
        for part in parts:
            part.event.voice = (1 if man else -1) if part.subject == SPEECH else None
        subjects = [(MALE if man else FEMALE) if p.subject == SPEECH else p.subject for p in parts]
        subjects = [subject for subject in subjects if subject != SILENCE] or [SILENCE]
        captions = [str(self.rng.choice(rules()[subject])) for subject in subjects]
        if captions[-1] in rules()[subjects[0]]:
            captions = captions[:1]
        if joint == "followed by":
            parts[1].event.stage, captions[1:] = 1, map(as_gerund, captions[1:])
        caption = f" {joint} ".join(captions).replace("*", "")
        return with_voices(caption, [part.event for part in parts], self.rng)

    def _draw(self) -> int:
        return self.rng.choice(list(self.subjects), p=self.odds / self.odds.sum())

    def _any(self) -> Part:
        if self.rng.random() < 0.25:
            return self._imagined(self.rng.choice(self.rare))
        return self._recorded(self._draw())

    def _recorded(self, number: int) -> Part:
        subject = self.subjects[number]
        adult = 0.4 if subject == CHILD else 1
        return Part(subject, Event(takes=self.bank.takes_of(number), adult=adult))

    def _imagined(self, subject: int) -> Part:
        likelihoods = np.zeros(len(self.counts))
        likelihoods[self.ancestors[subject]], likelihoods[subject] = 0.6, 1
        likelihoods[MUSIC] = likelihoods[MUSIC] > 0
        return Part(subject, Event.of(likelihoods))

    def _subject(self, sound: Sound) -> Subject | None:
        """What a caption of it is about: its most particular class."""
        if sound.kind:
            return sound.kind if sound.kind in rules() else sound.labels[0]
        return max(
            (label for label in sound.labels if label in rules() and label not in (MALE, FEMALE)),
            key=lambda label: (label != MUSIC, len(self.ancestors[label]), -self.counts[label]),
            default=None,
        )


@cache
def rules() -> dict[Subject, list[str]]:
    """The captions of rules.txt, by AudioSet's class number or by ESC-50's class name."""
    names = [name.split(", ")[0] for name in audioset_classes().values()]
    table: dict[Subject, list[str]] = {}
    for line in Path(__file__).with_name("rules.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            keys, captions = line.split(": ")
            for key in keys.split("; "):
                named = captions.replace("NAME", key.lower())
                named = re.sub(r"\ba (?=[aeio])", "an ", named)
                table[key if key.islower() else names.index(key)] = named.split(" | ")
    return table


def as_gerund(caption: str) -> str:
    """Each starred verb: *barks becomes barking."""

    def gerund(verb: re.Match[str]) -> str:
        if verb[1] in ("is", "are"):
            return "being"
        stem = re.sub(r"(?<=ss|zz|sh|ch)es$|(?<=[^s])s$", "", verb[1])
        stem = re.sub(r"(?<=..)ie$", "y", stem)
        if stem.endswith("e"):
            return f"{stem[:-1]}ing"
        return re.sub(r"^([^aeiou]*[aeiou]([^aeiouwxy]))$", r"\1\2", stem) + "ing"

    return re.sub(r"\*(\w+)", gerund, caption)


def _ancestors(data: Path) -> dict[int, list[int]]:
    """Each class's ancestors. As in AudioSet's own labels, a class with two parents has none."""
    parents = defaultdict(list)
    for node in json.loads((data / "AudioSet/ontology.json").read_text()):
        for child in node["child_ids"]:
            parents[child].append(node["id"])

    def above(mid: str) -> list[str]:
        return [parents[mid][0], *above(parents[mid][0])] if len(parents[mid]) == 1 else []

    index = classes(data)
    return {index[mid]: [index[a] for a in above(mid) if a in index] for mid in index}
