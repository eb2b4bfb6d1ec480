"""Captions cut into words, for scoring and for training.

`tokenise` follows CoreNLP 3.4.1's PTBTokenizer and the COCO punctuation filter, as the standard
scorers do, without Java. Rare abbreviations, URLs and emoticons come out differently.

Beyond English, both cut alike: an accent or vowel sign belongs to its letter, every script's
punctuation goes, and in a script that is written without spaces each character is a word.
"""

import re
import unicodedata
from functools import cache

TOKEN = r"""(?x)[a-z]+(?=\ )                                    # most words, found sooner
      | (?:[a-z]\.){2,} | \b(?:etc|mr|mrs|ms|dr|vs|st)\.        # abbreviations keep their dot
      | [-+]?\d+(?:[.,:]\d+)+ | (?<!\S)[-+]\d+                  # 3.5, 1,000, 12:30, -5
      | \w+(?=n't\b) | n't\b | '(?:s|re|ve|ll|d|m)\b | 'n'      # clitics split off
      | \bo'clock\b | \bma'am\b
      | -[lr][rsc]b-                                            # a bracket, already rewritten
      | \w+(?:[-/]\w+|\.[a-z]\w*)*                              # high-pitched, in/out
      | [?!]{2,} | \S"""
# Anything but letters and digits, except the marks inside "dog's", "clip-clop", "in/out", "3.5".
PUNCTUATION = r"(?!(?<=\w)['/-]\w|(?<=\d)\.\d|\w)\S|_"
DROPPED = set("'\"`.?!,:;-")
REWRITTEN = {
    # The standard filter misses brackets, so published scores count them as words.
    "(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-",
    "cannot": "can not", "gonna": "gon na", "wanna": "wan na", "gotta": "got ta",
    "gimme": "gim me", "lemme": "lem me",
}  # fmt: skip
SIGNS = "§¶†‡•‰′″"  # punctuation to Unicode, and words to the standard scorers
TYPOGRAPHY = str.maketrans("‘“”«»–—…", '\'"""",,,')

# Thai and Lao, Burmese, Khmer, Japanese kana, and Chinese characters.
UNSPACED = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff"
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)


def tokenise(caption: str) -> str:
    """The words that every metric sees, between single spaces."""
    text = caption.lower().replace("&amp;", "&")
    if not (text.isascii() and text.isprintable()):
        text = _spaced(text).translate(TYPOGRAPHY)
        text = "".join(" " if _is_ignored(character) else character for character in text)
    tokens = _compiled(TOKEN, text.isascii()).findall(text)
    return " ".join([REWRITTEN.get(token, token) for token in tokens if token not in DROPPED])


def normalise(caption: str) -> str:
    """The words that a model learns: lower case, without punctuation, between single spaces.

    Clitics stay on their words ("dog's"), so that `join_words` gives ordinary text.
    """
    text = caption.lower() if caption.isascii() else _spaced(caption.lower())
    return " ".join(_compiled(PUNCTUATION, text.isascii()).sub(" ", text).split())


def join_words(words: str) -> str:
    """A model's words as people write them: Chinese and Japanese have no spaces."""
    text = " ".join(words.split())
    return text if text.isascii() else re.sub(f"(?<={UNSPACED}) | (?={UNSPACED})", "", text)


def _spaced(text: str) -> str:
    """One spelling of each letter, with a space around each that is a word by itself."""
    text = re.sub("[\uff00-\uffef]", _usual_width, text).replace("\N{SOFT HYPHEN}", "")
    text = unicodedata.normalize("NFC", text).replace("’", "'")
    return (
        re.sub(f"{UNSPACED}[{_marks()}]*", r" \g<0> ", text) if re.search(UNSPACED, text) else text
    )


def _usual_width(match: re.Match[str]) -> str:
    """Full-width letters and digits, and half-width kana. The block's other signs just go."""
    return unicodedata.normalize("NFKC", match[0]) if match[0].isalnum() else " "


@cache
def _is_ignored(character: str) -> bool:
    """Control and zero-width characters, emoji, and punctuation beyond ASCII."""
    kind = unicodedata.category(character)
    if kind[0] == "P":
        return not character.isascii() and character not in SIGNS
    return kind in ("Cc", "Cf", "Cs") or (character > "\uffff" and kind[0] not in "LMN")


@cache
def _marks() -> str:
    characters = map(chr, range(0x300, 0x1F000))
    return "".join(c for c in characters if unicodedata.category(c)[0] == "M")


@cache
def _compiled(pattern: str, only_ascii: bool) -> re.Pattern[str]:
    """Python's `\\w` leaves out combining marks, and would cut a Hindi word at every vowel."""
    return re.compile(pattern if only_ascii else pattern.replace(r"\w", rf"[\w{_marks()}]"))
