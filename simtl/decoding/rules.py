"""Token rules. Each forbids, in place, some continuations of `tokens` (rows, length so far)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from simtl.decoding.config import DecodingConfig
from simtl.model import Vocabulary

Rule = Callable[[Tensor, Tensor], None]
# Words that cannot end an English sentence. "by", "on" and "in" can: "a car passes by".
DANGLING = frozenset(
    [
        "a",
        "an",
        "the",
        "and",
        "or",
        "but",
        "with",
        "without",
        "of",
        "to",
        "from",
        "for",
        "at",
        "into",
        "onto",
        "as",
        "while",
        "then",
        "followed",
        "is",
        "are",
        "was",
        "were",
        "its",
        "his",
        "their",
        "which",
        "who",
        "that",
        "during",
        "until",
    ]
)


def ends_abruptly(caption: str) -> bool:
    """Such as "a man speaks and a", which CIDEr-D rewards and SPIDEr-FL punishes."""
    words = caption.split()
    return not words or words[-1] in DANGLING or words[-2:] == ["followed", "by"]


@dataclass(frozen=True)
class Never:
    banned: Tensor

    def __call__(self, tokens: Tensor, scores: Tensor) -> None:
        scores.index_fill_(1, self.banned, -torch.inf)


@dataclass(frozen=True)
class MinimumLength:
    length: int  # with the prompt
    end: int

    def __call__(self, tokens: Tensor, scores: Tensor) -> None:
        if tokens.shape[1] < self.length:
            scores[:, self.end].fill_(-torch.inf)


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


@dataclass(frozen=True)
class NoEndAfter:
    phrases: Tensor  # (phrases, their length in tokens)
    end: int

    def __call__(self, tokens: Tensor, scores: Tensor) -> None:
        if (length := self.phrases.shape[1]) <= tokens.shape[1]:
            dangling = (tokens[:, None, -length:] == self.phrases).all(2).any(1)
            scores[:, self.end].masked_fill_(dangling, -torch.inf)


def token_rules(config: DecodingConfig, vocabulary: Vocabulary, device: torch.device) -> list[Rule]:
    def on_device(ids: list[int] | list[list[int]]) -> Tensor:
        return torch.tensor(ids, dtype=torch.long).to(device, non_blocking=True)

    rules: list[Rule] = [
        Never(on_device(vocabulary.suppressed)),
        MinimumLength(len(vocabulary.prompt) + config.min_tokens, vocabulary.end),
        NoRepeatedNgram(config.no_repeat_ngram, vocabulary.end),
    ]
    if config.complete_endings:
        phrases = vocabulary.known_phrases([*DANGLING, "followed by"])
        for length in {len(phrase) for phrase in phrases}:
            alike = [phrase for phrase in phrases if len(phrase) == length]
            rules.append(NoEndAfter(on_device(alike), vocabulary.end))
    return rules


def allowed_scores(logits: Tensor, tokens: Tensor, rules: list[Rule]) -> Tensor:
    """Log-probabilities, with -inf for whatever a rule forbids. `logits` are used up."""
    scores = logits.float().contiguous()
    torch.log_softmax(scores, -1, out=scores)  # a second buffer would cost as much as the softmax
    for rule in rules:
        rule(tokens, scores)
    return scores
