"""Captions cut into words as the standard scorers do it, without Java.

Follows CoreNLP 3.4.1's PTBTokenizer and the COCO punctuation filter on the text that captions
hold. It is not a full clone: rare abbreviations, URLs and emoticons come out differently.
"""

import re

TOKEN = re.compile(
    r"""[a-z]+(?=\ )                                            # most words, found sooner
      | (?:[a-z]\.){2,} | \b(?:etc|mr|mrs|ms|dr|vs|st)\.        # abbreviations keep their dot
      | [-+]?\d+(?:[.,:]\d+)+ | (?<!\S)[-+]\d+                  # 3.5, 1,000, 12:30, -5
      | \w+(?=n't\b) | n't\b | '(?:s|re|ve|ll|d|m)\b | 'n'      # clitics split off
      | \bo'clock\b | \bma'am\b
      | -[lr][rsc]b-                                            # a bracket, already rewritten
      | \w[\w\u0300-\u036f]*(?:[-/]\w+|\.[a-z]\w*)*             # high-pitched, in/out
      | [?!]{2,} | \S""",
    re.VERBOSE,
)
TYPOGRAPHY = str.maketrans("’‘“”«»–—…", '\'\'"""",,,', "\N{SOFT HYPHEN}")
# Control and zero-width characters, and emoji.
UNREADABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200b-\u200f\ufeff\ud800-\udfff\U00010000-\U0010ffff]")
DROPPED = set("'\"`.?!,:;-")
REWRITTEN = {
    # The standard filter misses brackets, so published scores count them as words.
    "(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-",
    "cannot": "can not", "gonna": "gon na", "wanna": "wan na", "gotta": "got ta",
    "gimme": "gim me", "lemme": "lem me",
}  # fmt: skip


def tokenise(caption: str) -> str:
    text = caption.lower().replace("&amp;", "&")
    if not (text.isascii() and text.isprintable()):
        text = UNREADABLE.sub(" ", text.translate(TYPOGRAPHY))
    tokens = TOKEN.findall(text)
    return " ".join([REWRITTEN.get(token, token) for token in tokens if token not in DROPPED])
