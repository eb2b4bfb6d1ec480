"""A caption's phrases, their order in time, and the AudioSet classes that each one implies."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.encoders.labels import audioset_classes

LATER = (
    r"followed (?:\w+ )?by|follows by|then|before|after which|after that|afterwards?|precedes|"
    r"later|finally"
)
EARLIER = r"after|preceded by|following"
TOGETHER = r"accompanied by|and|as|while|whilst|with|during|when"
JOINT = re.compile(rf"\b({LATER})\b|\b({EARLIER})\b|\b(?:{TOGETHER})\b|[,;.]")
MAN = r"man|men|males?|guys?|gentleman|mans|man's|he"
WOMAN = r"woman|women|females?|lady|ladies|womans|woman's|she"
# In a caption these words seldom mean the class of that name, as in "an engine runs".
MISLEADING = re.compile(
    r"run|roll|roar|rattle|honk|humming|whistle|buzz|country|patter|wood|inside|outside|noise|"
    r"hands|fly|train|animal|vehicle|bell|chirp|hiss|whimper|horse|mouse|dove|pets|flap|fill|"
    r"steam|ship|pump|jingle|stream|tools|pots|auto racing|fire|hum|vibration|engine|water"
)


class Phrase(NamedTuple):
    text: str
    stage: int  # phrases of one stage sound together; stages follow one another
    start: int  # its first character in the caption


def split_phrases(caption: str) -> list[Phrase]:
    caption = caption.lower()
    phrases: list[Phrase] = []
    start, stage, step = 0, 0, 0
    for joint in [*JOINT.finditer(caption), None]:
        text = caption[start : joint.start() if joint else None]
        if text.strip():
            if step and phrases:
                stages = [phrase.stage for phrase in phrases]
                stage = max(stages) + 1 if step > 0 else min(stages) - 1
            phrases.append(Phrase(text.strip(), stage, start))
            step = 0
        if joint:
            start, step = joint.end(), 1 if joint[1] else -1 if joint[2] else step
    first = min((phrase.stage for phrase in phrases), default=0)
    return [phrase._replace(stage=phrase.stage - first) for phrase in phrases]


def sex(phrase: str) -> int:
    """1 for a man, -1 for a woman, 0 if it does not say."""
    return bool(re.search(rf"\b({MAN})\b", phrase)) - bool(re.search(rf"\b({WOMAN})\b", phrase))


def without_sex(phrase: str) -> str:
    adjectives = r"(?:(?:adult|young|old|older|elderly) )*"
    phrase = re.sub(rf"\b{adjectives}(men|women|males|females|guys|ladies)\b", "people", phrase)
    phrase = re.sub(rf"\b{adjectives}({MAN}|{WOMAN}) (?=voice|speech|laughter)", "", phrase)
    phrase = re.sub(r"\bs?he\b", "someone", re.sub(r"\b(his|her)\b", "their", phrase))
    phrase = re.sub(rf"\b{adjectives}({MAN}|{WOMAN})\b", "person", phrase)
    return re.sub(r"\ban (?=person|voice|speech)", "a ", phrase)


@cache
def _stem(word: str) -> str:
    return re.sub(r"(.)\1$", r"\1", re.sub(r"(?<=...)(ing|ed|es|s|e)$", "", word))


def stems(text: str) -> set[str]:
    return {_stem(word) for word in re.findall(r"[a-z]+", text.lower())}


def named_classes(phrase: str) -> list[int]:
    words = stems(phrase)
    return [index for word in words for index, name in _names().get(word, []) if name <= words]


@cache
def _names() -> dict[str, list[tuple[int, set[str]]]]:
    """Each name of each class, under one of its stems."""
    found: dict[str, list[tuple[int, set[str]]]] = {}
    for index, listed in enumerate(audioset_classes().values()):
        for name in listed.lower().split(", "):
            if "(" not in name and not MISLEADING.fullmatch(name):
                found.setdefault(min(stems(name)), []).append((index, stems(name)))
    return found


def implied_classes(phrases: Sequence[Sequence[str]], labels: Tensor) -> Tensor:
    """Each clip's phrases and its labels (clips, 527) -> (phrases, 527): how likely each label is.

    A logistic regression on words, in which a clip has a label if any of its phrases gives it.
    """
    words: dict[str, int] = {}
    bags = [
        [[words.setdefault(stem, len(words)) for stem in sorted(stems(text))] for text in clip]
        for clip in phrases
    ]
    weights = nn.EmbeddingBag.from_pretrained(
        torch.zeros(len(words), labels.shape[1]), freeze=False, mode="sum"
    )
    bias = nn.Parameter((labels.mean(0) / 3 + 1e-5).logit())

    def logits(clips: Sequence[int]) -> Tensor:
        chosen = [bag for clip in clips for bag in bags[clip]]
        starts = torch.tensor(np.cumsum([0, *map(len, chosen[:-1])]))
        return weights(torch.tensor([word for bag in chosen for word in bag]), starts) + bias

    optimiser = torch.optim.Adagrad([weights.weight, bias], 0.5, initial_accumulator_value=1)
    rng = np.random.default_rng(0)
    for _ in range(4):
        for clips in np.array_split(rng.permutation(len(bags)), len(bags) // 512):
            counts = torch.tensor([len(bags[clip]) for clip in clips])
            best = torch.segment_reduce(logits(clips), "max", lengths=counts)
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(best, labels[clips], reduction="sum").backward()
            optimiser.step()
    with torch.no_grad():
        return logits(range(len(bags))).sigmoid()
