"""Candidates and references as callers hand them over: paired, checked and tokenised."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from simtl.errors import SimtlError, some_of
from simtl.metrics.tokeniser import tokenise

Candidates = Sequence[str] | Mapping[Any, str]
References = Sequence[Sequence[str]] | Mapping[Any, Sequence[str]]

MOST_CHARACTERS = 5000  # the longest caption in AudioCaps and Clotho has under 300


def tokenised_references(references: References) -> dict[Hashable, list[str]]:
    """By clip: a mapping's keys, or a list's positions."""
    tokenised = {}
    for clip, captions in _by_clip(references).items():
        if isinstance(captions, str) or not isinstance(captions, Iterable):
            captions = [captions]
        tokenised[clip] = [_tokenised(clip, caption) for caption in captions]
        if not tokenised[clip] or not all(tokenised[clip]):
            raise SimtlError(f"clip {clip!r} has no reference or an empty one: write or remove it")
    if not tokenised:
        raise SimtlError("there are no clips to score")
    return tokenised


def tokenised_candidates(candidates: Candidates, references: References) -> list[str]:
    """In the order of the references."""
    if isinstance(candidates, Mapping) != isinstance(references, Mapping):
        raise SimtlError("give candidates and references both as lists or both as dictionaries")
    captions, clips = _by_clip(candidates), _by_clip(references)
    if captions.keys() != clips.keys():
        unpaired = [clip for clip in {**captions, **clips} if (clip in captions) != (clip in clips)]
        raise SimtlError(
            f"{len(captions)} candidates for {len(clips)} clips with references; "
            f"these clips are on one side only: {some_of(unpaired)}"
        )
    return [_tokenised(clip, captions[clip]) for clip in clips]


def _by_clip(values: Sequence[Any] | Mapping[Any, Any]) -> Mapping[Hashable, Any]:
    if isinstance(values, str):
        raise SimtlError("give a list with one entry per clip, not a single string")
    return values if isinstance(values, Mapping) else dict(enumerate(values))


def _tokenised(clip: Hashable, caption: object) -> str:
    if not isinstance(caption, str):
        raise SimtlError(f"clip {clip!r}: a caption must be a string, not {type(caption).__name__}")
    if len(caption) > MOST_CHARACTERS:
        raise SimtlError(
            f"clip {clip!r}: a caption has {len(caption):,} characters; "
            f"the most that can be scored is {MOST_CHARACTERS:,}"
        )
    return tokenise(caption)
