"""BLEU (Papineni et al. 2002), with the COCO scorer's smoothing and closest reference length."""

import numpy as np

from simtl.metrics.measure import Floats, Integers, Measure
from simtl.metrics.ngrams import Ngrams, is_among

# The COCO scorer adds these above and below every fraction; per-clip scores depend on them.
TINY, SMALL = 1e-15, 1e-9


def bleu(ngrams: Ngrams) -> list[Measure]:
    """BLEU-1 to BLEU-4."""
    lengths = ngrams.candidates.lengths
    columns = [lengths, _closest_reference_lengths(ngrams)]
    measures = []
    for order, grams in enumerate(ngrams.candidates.grams):
        matched = grams.owner[is_among(*ngrams.clip_tokens(order))]
        columns += [np.bincount(matched, minlength=ngrams.clips), np.maximum(lengths - order, 0)]
        measures.append(Measure(np.column_stack(columns).astype(np.float64), _formula))
    return measures


def _closest_reference_lengths(ngrams: Ngrams) -> Integers:
    lengths = ngrams.references.lengths
    gaps = np.abs(lengths - ngrams.candidates.lengths[ngrams.clip_of])
    by_closeness = np.lexsort((lengths, gaps, ngrams.clip_of))  # a tie goes to the shorter
    firsts = np.cumsum(ngrams.references_per_clip) - ngrams.references_per_clip
    closest: Integers = lengths[by_closeness[firsts]]
    return closest


def _formula(counts: Floats) -> Floats:
    """Columns: candidate length, reference length, then matched and total for each order."""
    precisions = (counts[:, 2::2] + TINY) / (counts[:, 3::2] + SMALL)
    brevity = np.exp(np.minimum(1 - (counts[:, 1] + SMALL) / (counts[:, 0] + TINY), 0))
    score: Floats = precisions.prod(axis=1) ** (1 / precisions.shape[1]) * brevity
    return score
