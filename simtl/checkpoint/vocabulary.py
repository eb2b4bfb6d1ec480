"""Between captions and tokens: BART's own, or whole words for a BART made from scratch."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer, models, pre_tokenizers

START, PAD, END, UNKNOWN = "<s>", "<pad>", "</s>", "<unk>"
SPECIAL = (START, PAD, END, UNKNOWN)
# Anything but letters and digits, except the marks inside "dog's", "clip-clop", "in/out", "3.5".
PUNCTUATION = re.compile(r"(?!(?<=\w)['/-]\w|(?<=\d)\.\d)[^\w\s]|_")


def normalise(caption: str) -> str:
    """Lower case, without punctuation."""

    def blank(mark: re.Match[str]) -> str:
        return mark[0] if unicodedata.category(mark[0])[0] == "M" else " "  # accents, vowel signs

    text = unicodedata.normalize("NFC", caption).lower().replace("’", "'")
    return " ".join(PUNCTUATION.sub(blank, text).split())


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, kept: Sequence[int] | None = None) -> None:
        """With `kept`, only those of the tokenizer's ids exist, and they are numbered from 0."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer = tokenizer
        self.kept = kept or range(tokenizer.get_vocab_size())
        self.size = len(self.kept)
        self.whole_words = isinstance(tokenizer.model, models.WordLevel)
        marks = {token: tokenizer.token_to_id(token) for token in (*SPECIAL, "<mask>")}
        ids = {t: self.kept.index(i) for t, i in marks.items() if i is not None and i in self.kept}
        self.end: int = ids[END]
        self.prompt: list[int] = [ids[END], ids[START]]  # how BART was pretrained to begin
        self.never_said: list[int] = [i for i in ids.values() if i != self.end]

    @classmethod
    def of_words(cls, captions: Iterable[str], known: Sequence[str] = SPECIAL) -> "Vocabulary":
        new = sorted({word for caption in captions for word in caption.split()} - set(known))
        ids = {word: index for index, word in enumerate([*known, *new])}
        tokenizer = Tokenizer(models.WordLevel(ids, UNKNOWN))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return cls(tokenizer)

    def extended(self, captions: Iterable[str]) -> "Vocabulary":
        """One that can say these captions too. Known tokens keep their ids."""
        if not self.whole_words:
            return self
        ids = self.tokenizer.get_vocab()
        return self.of_words(captions, sorted(ids, key=ids.__getitem__))

    def encode(self, caption: str) -> list[int]:
        """A normalised caption's tokens and the end mark."""
        # With a space before it, the first word gets the same token as anywhere else.
        ids = self.tokenizer.encode(f" {caption}", add_special_tokens=False).ids
        return [*map(self.kept.index, ids), self.end]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(
            self.tokenizer.decode([self.kept[t] for t in tokens if t != self.end]).split()
        )
