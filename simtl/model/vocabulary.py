"""Between captions and tokens: a pretrained decoder's own, or whole words for a new BART."""

import copy
from collections.abc import Collection, Iterable, Sequence

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor

from simtl.errors import SimtlError, some_of
from simtl.metrics.tokeniser import join_words, normalise

START, PAD, END, UNKNOWN = "<s>", "<pad>", "</s>", "<unk>"
SPECIAL = (START, PAD, END, UNKNOWN)
STYLE = "<Style> "  # and its name. Captions are in lower case, so none can spell it.


class Vocabulary:
    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: Sequence[int] | None = None,
        end: int | None = None,
        kept: Sequence[int] | None = None,
    ) -> None:
        """`prompt` and `end` are BART's by default.

        Where the tokenizer has styles, `prompt` ends with the token of the one to write in.
        With `kept`, only those of the tokenizer's ids exist, and they are numbered from 0.
        """
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer, self.whole_words = tokenizer, isinstance(tokenizer.model, models.WordLevel)
        self.kept = kept or range(tokenizer.get_vocab_size())
        self.size = len(self.kept)
        ids = ((token, tokenizer.token_to_id(token)) for token in (*SPECIAL, "<mask>"))
        marks = {token: i for token, i in ids if i is not None}
        self.end = self.kept.index(marks[END] if end is None else end)
        self.prompt = [self.kept.index(i) for i in prompt or (marks[END], marks[START])]
        added = sorted(tokenizer.get_added_tokens_decoder().items())
        self.styles = {
            token.content.removeprefix(STYLE): self.kept.index(i)
            for i, token in added
            if token.content.startswith(STYLE)
        }
        special = {i for i, token in added if token.special}
        special.update(marks.values())
        self.suppressed = sorted(
            {self.kept.index(i) for i in special if i in self.kept} - {self.end}
        )

    @classmethod
    def of_words(cls, captions: Iterable[str], known: Sequence[str] = SPECIAL) -> "Vocabulary":
        new = sorted({word for caption in captions for word in caption.split()} - set(known))
        ids = {word: index for index, word in enumerate([*known, *new])}
        tokenizer = Tokenizer(models.WordLevel(ids, UNKNOWN))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return cls(tokenizer)

    def extended(self, captions: Iterable[str]) -> "Vocabulary":
        """One that can spell these captions too. Known tokens keep their ids."""
        if not self.whole_words:
            return self
        ids = self.tokenizer.get_vocab()
        words = self.of_words(captions, sorted(ids, key=ids.__getitem__))
        return words.with_styles(self.styles).in_style(self.style) if self.styles else words

    def with_styles(self, names: Iterable[str]) -> "Vocabulary":
        """One with a token for each of these too. It writes in the first.

        A style takes the place of BART's <s>, so that captions keep their positions.
        """
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.add_special_tokens(tokens := [STYLE + name for name in names])
        return Vocabulary(tokenizer, [self.prompt[0], tokenizer.get_vocab()[tokens[0]]], self.end)

    @property
    def style(self) -> str | None:
        return next((name for name, i in self.styles.items() if i == self.prompt[-1]), None)

    def in_style(self, name: str | None) -> "Vocabulary":
        """The same tokens, with the prompt of another style."""
        if not name:
            return self
        require_style(name, self.styles)
        styled = copy.copy(self)
        styled.prompt = [*self.prompt[:-1], self.styles[name.lower()]]
        return styled

    def is_same(self, other: "Vocabulary") -> bool:
        return self.kept == other.kept and self.tokenizer.get_vocab() == other.tokenizer.get_vocab()

    def prompts(self, rows: int, device: torch.device | str = "cpu") -> Tensor:
        """The tokens that every caption follows: (rows, length)."""
        return torch.tensor(self.prompt).to(device, non_blocking=True).expand(rows, -1)

    def encode(self, caption: str) -> list[int]:
        """A caption's tokens and the end mark, without the prompt."""
        return [*map(self.kept.index, self._ids(normalise(caption))), self.end]

    def decode(self, tokens: Sequence[int]) -> str:
        return join_words(self.tokenizer.decode([self.kept[t] for t in tokens if t != self.end]))

    def known_phrases(self, phrases: Iterable[str]) -> list[list[int]]:
        """The tokens of those that can be spelled."""
        spelled = (ids for ids in map(self._ids, phrases) if all(i in self.kept for i in ids))
        return [[*map(self.kept.index, ids)] for ids in spelled]

    def _ids(self, words: str) -> list[int]:
        # With a space before it, the first word gets the same token as anywhere else.
        text = words if self.whole_words else f" {join_words(words)}"
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
        return ids


def require_style(name: str, styles: Collection[str]) -> None:
    if name.lower() not in styles:
        fix = f"choose among {some_of(list(styles), 20)}" if styles else "leave it out"
        cause = "is unknown" if styles else "needs a model that is trained on several styles"
        raise SimtlError(f"decoding.style={name} {cause}: {fix}")
