"""Token rules. Each forbids, in place, some continuations of `tokens` (rows, length so far)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from simtl.checkpoint import DecodingConfig, Vocabulary

Rule = Callable[[Tensor, Tensor], None]


@dataclass(frozen=True)
class Never:
    banned: Sequence[int]

    def __call__(self, tokens: Tensor, scores: Tensor) -> None:
        scores[:, self.banned] = -torch.inf


@dataclass(frozen=True)
class MinimumLength:
    length: int  # with the prompt
    end: int

    def __call__(self, tokens: Tensor, scores: Tensor) -> None:
        if tokens.shape[1] < self.length:
            scores[:, self.end] = -torch.inf


@dataclass(frozen=True)
class NoRepeatedNgram:
    size: int
    end: int  # BART's prompt holds it too, which must not stop a caption from ending

    def __call__(self, tokens: Tensor, scores: Tensor) -> None:
        if not 0 < self.size <= tokens.shape[1]:
            return
        ngrams = tokens.unfold(1, self.size, 1)
        begun = tokens[:, None, tokens.shape[1] - self.size + 1 :]
        repeats = (ngrams[..., :-1] == begun).all(-1) & (ngrams[..., -1] != self.end)
        scores.scatter_add_(1, ngrams[..., -1], torch.where(repeats, -torch.inf, 0.0))


def token_rules(config: DecodingConfig, vocabulary: Vocabulary) -> list[Rule]:
    return [
        Never(vocabulary.never_said),
        MinimumLength(len(vocabulary.prompt) + config.min_tokens, vocabulary.end),
        NoRepeatedNgram(config.no_repeat_ngram, vocabulary.end),
    ]
