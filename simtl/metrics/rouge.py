"""ROUGE-L (Lin 2004) as the COCO scorer has it: the best precision with the best recall."""

from collections.abc import Sequence

from simtl.metrics.measure import Measure, mean_of

BETA = 1.2


def rouge_l(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Measure:
    return mean_of(list(map(_score, candidates, references)))


def _score(candidate: str, references: Sequence[str]) -> float:
    words = candidate.split()
    places: dict[str, int] = {}
    for place, word in enumerate(words):
        places[word] = places.get(word, 0) | 1 << place
    longest, recall = 0, 0.0
    for reference in map(str.split, references):
        if common := _common_length(places, len(words), reference):
            longest, recall = max(longest, common), max(recall, common / len(reference))
    if not longest:
        return 0.0
    precision = longest / len(words)
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _common_length(places: dict[str, int], length: int, reference: list[str]) -> int:
    """The longest common subsequence, with a row of the usual table held in one integer's bits."""
    row = everywhere = (1 << length) - 1
    for word in reference:
        if word in places:
            matches = row & places[word]
            row = (row + matches) | (row - matches)
    return length - (row & everywhere).bit_count()
