"""The scores that a tagger might give a clip, drawn afresh each time from the clip's events."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from recipes.bank import WINDOW, Bank
from recipes.phrases import sex, split_phrases, without_sex
from recipes.sounds import FEMALE, MALE, MUSIC, SILENCE, SPEECH

FRAMES = 20  # ten seconds
UNCLEAR_VOICES = 0.15
THROUGHOUT = np.ones((1, FRAMES), bool)


@dataclass(eq=False)
class Event:
    """One sound of a clip. Its scores come from real takes of it, or else from similar windows."""

    stage: int | None = 0  # its turn; None where `rhythms` span the whole clip
    rhythms: np.ndarray = field(default_factory=lambda: THROUGHOUT)  # (any, FRAMES): when it sounds
    gain: float = 0  # the log of its loudness
    voice: float | None = None  # the log odds that a speaker in it is a man rather than a woman
    adult: float = 1  # how likely a speaker in it is either
    takes: tuple[int, ...] = ()
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    likelihoods: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of `classes`
    windows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    likeness: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of `windows`

    @classmethod
    def of(cls, likelihoods: np.ndarray, **fields: Any) -> Self:
        """From the likelihoods of all 527 classes."""
        classes = np.flatnonzero(likelihoods)
        return cls(classes=classes, likelihoods=likelihoods[classes].astype(np.float32), **fields)


class Example(NamedTuple):
    caption: str
    events: list[Event]


def with_voices(caption: str, events: list[Event], rng: np.random.Generator) -> Example:
    """Draw how clear each voice is. The caption keeps a sex only where the scores will show it."""
    speakers = [event for event in events if event.voice]
    sexes = {event.voice for event in speakers}
    unclear = len(sexes) == 1 and rng.random() < UNCLEAR_VOICES
    for event in speakers:
        event.voice *= rng.uniform(-1.2, 1.2) if unclear else rng.uniform(1.2, 7)
    for phrase in reversed(split_phrases(caption)):
        if sex(phrase.text) and (unclear or sex(phrase.text) not in sexes):
            rest = caption[phrase.start :].replace(phrase.text, without_sex(phrase.text), 1)
            caption = caption[: phrase.start] + rest
    return Example(caption, events)


class Simulator:
    def __init__(self, bank: Bank, events: list[Event]) -> None:
        """Finds the windows for those of `events` that have no takes."""
        self.bank, events = bank, [event for event in events if not event.takes]
        targets = np.zeros((len(events), bank.frames.shape[1]), np.float32)
        for target, event in zip(targets, events, strict=True):
            target[event.classes] = event.likelihoods
        distinct, places = torch.tensor(targets).mul(5).round().unique(dim=0, return_inverse=True)
        windows, likeness = bank.nearest(distinct / 5)
        for event, place in zip(events, places.tolist(), strict=True):
            event.windows, event.likeness = windows[place], likeness[place]
        self.dominant = np.isin(range(bank.frames.shape[1]), (SPEECH, MUSIC))  # seldom missed
        # Drawing 527 normal numbers for each event would take a third of the time.
        self.jitter = np.random.default_rng(0).normal(size=(4096, bank.frames.shape[1]))
        self.jitter = np.exp(0.5 * self.jitter).astype(np.float32)

    def scores(self, events: list[Event], rng: np.random.Generator) -> np.ndarray:
        """(frames, 527)"""
        if len(events) == 1 and events[0].takes and rng.random() < 0.8:  # just as it was heard
            frames = self.bank.frames[self.bank.takes[rng.choice(events[0].takes)]]
            return self._with_voice(self._jittered(frames, rng), events[0], rng)
        active = self._timeline(events, rng)
        gains = np.array([[event.gain] for event in events]) + rng.normal(0, 0.7, (len(events), 1))
        loudness = active * np.exp(gains + rng.normal(0, 1.3, active.shape))
        shares = (loudness / (loudness.sum(0) + 1e-6)).astype(np.float32)
        scores = self._pause(rng) * ~active.any(0)[:, None]
        for event, share in zip(events, shares, strict=True):
            scores += share[:, None] * self._with_voice(self._alone(event, rng), event, rng)
        if rng.random() < 0.4:  # a false alarm
            start, window = rng.integers(FRAMES), rng.integers(len(self.bank.windows))
            part = scores[start : start + rng.integers(1, 4)]
            part += rng.uniform(0.2, 0.7) * (self.bank.frames[self.bank.windows[window, 0]] - part)
        return scores

    def _timeline(self, events: list[Event], rng: np.random.Generator) -> np.ndarray:
        """(events, FRAMES): when each one sounds."""
        stages = 1 + max(event.stage or 0 for event in events)
        edges = np.cumsum([0, *rng.dirichlet([3] * stages)]) * (FRAMES - stages)
        edges = edges.round().astype(int) + np.arange(stages + 1)
        active = np.zeros((len(events), FRAMES), bool)
        for row, event in zip(active, events, strict=True):
            start, end = (0, FRAMES) if event.stage is None else edges[event.stage :][:2]
            if not event.takes and rng.random() < 0.15:
                end = FRAMES
            rhythm = event.rhythms[rng.integers(len(event.rhythms))]
            row[start:end] = rhythm[np.arange(end - start) * FRAMES // (end - start)]
            if not row.any():
                row[start:end] = True
        return active

    def _alone(self, event: Event, rng: np.random.Generator) -> np.ndarray:
        """(FRAMES, 527): the scores if nothing else sounded."""
        bank = self.bank
        if event.takes:
            loud = bank.loud[rng.choice(event.takes)]
            return self._jittered(bank.frames[loud[np.arange(FRAMES) % len(loud)]], rng)
        chosen = rng.integers(len(event.windows), size=2)
        second = rng.random(FRAMES) < rng.uniform(-0.3, 0.5)
        windows = event.windows[chosen[second.astype(int)]]
        scores = bank.frames[bank.windows[windows, rng.integers(WINDOW, size=FRAMES)]]
        # The bank has nothing like some sounds. There the event's own classes must stand in.
        likeness = float(np.clip(event.likeness[chosen[0]] / 0.75, 0.1, 1))
        scores = self._jittered(scores * likeness**1.5, rng)
        logits = rng.normal(-0.6 - likeness, 1) + rng.normal(0, 1.2, len(event.classes))
        logits = logits + rng.normal(0, 0.8, (FRAMES, 1)) + 3 * self.dominant[event.classes]
        own = event.likelihoods * bank.reach[event.classes] / (1 + np.exp(-logits))
        scores[:, event.classes] = np.maximum(scores[:, event.classes], own)
        return scores

    def _jittered(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """With each class's odds changed, so that no take is ever met twice."""
        raised = scores * self.jitter[rng.integers(len(self.jitter))]
        return raised / (raised + 1 - scores)

    def _pause(self, rng: np.random.Generator) -> np.ndarray:
        scores = self.bank.frames[self.bank.pauses[rng.integers(len(self.bank.pauses))]].copy()
        if rng.random() < 0.75:  # the bank's pauses are more often digital silence than real ones
            scores[SILENCE] *= 0.1
        return scores

    def _with_voice(self, scores: np.ndarray, event: Event, rng: np.random.Generator) -> np.ndarray:
        voice = rng.normal(0, 3) if event.voice is None else event.voice
        wander = np.convolve(
            rng.normal(0, rng.uniform(0.6, 1.7), len(scores) + 2), [1] * 3, "valid"
        )
        man = 1 / (1 + np.exp(-voice - wander))
        adults = scores[:, SPEECH] * event.adult * rng.uniform(0.7, 1)
        scores[:, MALE], scores[:, FEMALE] = adults * man, adults * (1 - man)
        return scores
