"""Captions cut into words as the standard scorers do it, without Java.

Follows CoreNLP 3.4.1's PTBTokenizer and the COCO punctuation filter on the text that captions
hold. It is not a full clone: rare abbreviations, URLs and emoticons come out differently.
"""

import re

TOKEN = re.compile(
    r"""(?:[a-z]\.){2,} | \b(?:etc|mr|mrs|ms|dr|vs|st)\.   # abbreviations keep their dot
      | \d+(?:[.,:]\d+)+                                   # 3.5, 1,000, 12:30
      | \w+(?=n't\b) | n't\b | '(?:s|re|ve|ll|d|m)\b       # clitics split off
      | \bo'clock\b
      | \w+(?:[-/]\w+|\.[a-z]\w*)*                         # high-pitched, in/out
      | \.\.\. | --+ | \S""",
    re.VERBOSE,
)
TYPOGRAPHY = str.maketrans(
    {"’": "'", "‘": "'", "“": '"', "”": '"', "–": "--", "—": "--", "…": "..."}
)
DROPPED = {"'", '"', "`", ".", "?", "!", ",", ":", ";", "-", "--", "..."}
REWRITTEN = {
    # The standard filter misses brackets, so published scores count them as words.
    "(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-",
    "cannot": "can not", "gonna": "gon na", "wanna": "wan na", "gotta": "got ta",
    "gimme": "gim me", "lemme": "lem me",
}  # fmt: skip


def tokenise(caption: str) -> str:
    tokens = TOKEN.findall(caption.lower().translate(TYPOGRAPHY))
    return " ".join(REWRITTEN.get(token, token) for token in tokens if token not in DROPPED)
