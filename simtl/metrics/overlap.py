"""BLEU (Papineni et al. 2002) and ROUGE-L (Lin 2004), as the COCO scorer has them."""

from collections.abc import Sequence

import numpy as np

from simtl.metrics.measure import Floats, Integers, Measure, mean_of
from simtl.metrics.ngrams import Ngrams, is_among

# The COCO scorer adds these above and below every fraction; per-clip scores depend on them.
TINY, SMALL = 1e-15, 1e-9
BETA = 1.2  # of ROUGE-L's F-measure


def bleu(ngrams: Ngrams) -> list[Measure]:
    """BLEU-1 to BLEU-4, with the closest reference length."""
    lengths = ngrams.candidates.lengths
    columns = [lengths, _closest_reference_lengths(ngrams)]
    measures = []
    for order, grams in enumerate(ngrams.candidates.grams):
        matched = grams.owner[is_among(*ngrams.clip_tokens(order))]
        columns += [np.bincount(matched, minlength=ngrams.clips), np.maximum(lengths - order, 0)]
        measures.append(Measure(np.column_stack(columns).astype(np.float64), _bleu_formula))
    return measures


def _closest_reference_lengths(ngrams: Ngrams) -> Integers:
    lengths = ngrams.references.lengths
    gaps = np.abs(lengths - ngrams.candidates.lengths[ngrams.clip_of])
    by_closeness = np.lexsort((lengths, gaps, ngrams.clip_of))  # a tie goes to the shorter
    firsts = np.cumsum(ngrams.references_per_clip) - ngrams.references_per_clip
    closest: Integers = lengths[by_closeness[firsts]]
    return closest


def _bleu_formula(counts: Floats) -> Floats:
    """Columns: candidate length, reference length, then matched and total for each order."""
    precisions = (counts[:, 2::2] + TINY) / (counts[:, 3::2] + SMALL)
    brevity = np.exp(np.minimum(1 - (counts[:, 1] + SMALL) / (counts[:, 0] + TINY), 0))
    score: Floats = precisions.prod(axis=1) ** (1 / precisions.shape[1]) * brevity
    return score


def rouge_l(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Measure:
    """The best precision with the best recall, which may come from different references."""
    return mean_of(list(map(_f_measure, candidates, references)))


def _f_measure(candidate: str, references: Sequence[str]) -> float:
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
