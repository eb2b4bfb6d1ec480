"""What a system's captions get wrong: words missed and invented, length and repetition."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from statistics import fmean

from simtl.metrics import tokenise

AGREEING = 2  # references that must use a word before a caption can miss it
FUNCTION_WORDS = frozenset(
    """a about across after again against all along also an and another are around as at away back
    be been before being both but by can do does down during each followed for from gets has have
    he her his in into is it its more near no not of off on once one onto or other out over she so
    some than that the their them then there they this through to until up very was when which
    while who with""".split()  # noqa: SIM905
)
STEMMING = [  # applied in turn; the stems are never shown, so they need only agree
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^(wo)?men$", r"\1man"),
        (r"(?<=\w\w)ie[sd]$", "y"),
        (r"(?<=\w[^su])s$", ""),
        (r"([aeiouy]\w*?)(?:ing|(?<!e)ed|e)$", r"\1"),
        (r"([bdgmnprt])\1$", r"\1"),
    )
]


@dataclass(frozen=True)
class Faults:
    """One caption's, as words."""

    missed: list[str]
    invented: list[str]  # in the caption, and in none of the references
    repeated: list[str]


@dataclass(frozen=True)
class Analysis:
    clips: list[Faults]
    lengths: list[int]  # in words
    captions: Counter[str]  # tokenised

    def commonest(self, kind: str, count: int) -> list[tuple[str, int]]:
        """The words that are most often `missed`, `invented` or `repeated`, with their clips."""
        return Counter(chain(*(getattr(clip, kind) for clip in self.clips))).most_common(count)


class Analyser:
    """Reads the references once, for any number of systems."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        words = [[tokenise(caption).split() for caption in clip] for clip in references]
        self.mean_length = fmean(len(caption) for clip in words for caption in clip)
        # Each stem is shown as its commonest form.
        forms = Counter(word for clip in words for caption in clip for word in caption)
        self.forms = {_stem(word): word for word, _ in reversed(forms.most_common())}
        self.used = [Counter(s for caption in clip for s in _stems(caption)) for clip in words]
        self.agreed = [
            [stem for stem, count in used.most_common() if count >= min(AGREEING, len(clip))]
            for used, clip in zip(self.used, words, strict=True)
        ]

    def __call__(self, captions: Sequence[str]) -> Analysis:
        tokenised, clips = list(map(tokenise, captions)), []
        for caption, used, agreed in zip(tokenised, self.used, self.agreed, strict=True):
            for word in caption.split():
                self.forms.setdefault(_stem(word), word)
            stems = Counter(filter(None, map(_stem, caption.split())))
            missed = [self.forms[stem] for stem in agreed if stem not in stems]
            invented = [self.forms[stem] for stem in stems if stem not in used]
            repeated = [self.forms[stem] for stem, count in stems.items() if count > 1]
            clips.append(Faults(missed, invented, repeated))
        return Analysis(clips, [len(caption.split()) for caption in tokenised], Counter(tokenised))


def _stems(words: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_stem, words))))


@lru_cache(2**16)
def _stem(word: str) -> str:
    """Makes one word of `hums`, `humming` and `hummed`. Empty for a word that names nothing."""
    if word in FUNCTION_WORDS or not word[0].isalnum():
        return ""
    for pattern, replacement in STEMMING:
        word = pattern.sub(replacement, word)
    return word
