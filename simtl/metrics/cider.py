"""CIDEr-D (Vedantam et al. 2015): clipped cosine between TF-IDF vectors of n-grams."""

import numpy as np

from simtl.errors import SimtlError
from simtl.metrics.measure import Floats, Integers, Measure, mean_of, ratio
from simtl.metrics.ngrams import LONGEST, Grams, Ngrams, is_among

SIGMA = 6.0  # of the length penalty, in words
SCALE = 10.0
LEAST_KEPT = 0.4  # of a score, after the length penalty; people's captions keep 0.7 or more


def cider_d(ngrams: Ngrams) -> Measure:
    references = ngrams.references
    penalty = length_penalty(ngrams.candidates.lengths[ngrams.clip_of], references.lengths)
    scores = np.zeros(ngrams.clips)
    for order, grams in enumerate(references.grams):
        worth, candidate_norms = _weigh(ngrams, order)
        candidate_tokens, reference_tokens = ngrams.clip_tokens(order)
        earned = worth * penalty[grams.owner] * is_among(reference_tokens, candidate_tokens)
        scores += ratio(_sums(ngrams.clip_of[grams.owner], earned, ngrams.clips), candidate_norms)
    return mean_of(scores)


def constant_cider_d(ngrams: Ngrams) -> Floats:
    """The corpus score that each candidate would get as the caption of every clip.

    What a token earns over all references depends only on the candidate's length. So one pass
    over the references per length replaces one pass per candidate.
    """
    lengths = ngrams.candidates.lengths
    scores = np.zeros(len(lengths))
    for order, grams in enumerate(ngrams.references.grams):
        worth, candidate_norms = _weigh(ngrams, order)
        pool = ngrams.candidates.grams[order]
        pool_lengths = lengths[pool.owner]
        earned = np.zeros(len(pool.token))
        for length in np.unique(lengths):
            penalty = length_penalty(length, ngrams.references.lengths)
            by_token = _sums(grams.token, worth * penalty[grams.owner], ngrams.size)
            chosen = pool_lengths == length
            earned[chosen] = by_token[pool.token[chosen]]
        scores += ratio(_sums(pool.owner, earned, len(lengths)), candidate_norms)
    return scores / ngrams.clips


def _weigh(ngrams: Ngrams, order: int) -> tuple[Floats, Floats]:
    """What matching each reference token is worth, and each candidate's norm."""
    if ngrams.clips < 2:
        raise SimtlError(
            "CIDEr-D weighs each word by how few clips use it, so one clip always gets 0; "
            "score two or more clips together"
        )
    grams = ngrams.references.grams[order]
    clip = ngrams.clip_of[grams.owner]
    pairs = np.sort(clip * ngrams.size + grams.gram)
    distinct = pairs[np.diff(pairs, prepend=-1) > 0]
    clips_using = np.bincount(distinct % ngrams.size, minlength=ngrams.size)
    idf: Floats = np.log(ngrams.clips / np.maximum(clips_using, 1))

    def squares(grams: Grams) -> Floats:  # over a gram's tokens these add up to (count * idf)^2
        return grams.count * idf[grams.gram] ** 2

    norms = np.sqrt(_sums(grams.owner, squares(grams), len(ngrams.clip_of)))
    share = SCALE / LONGEST / ngrams.references_per_clip[clip]
    candidates = ngrams.candidates.grams[order]
    candidate_squares = _sums(candidates.owner, squares(candidates), len(ngrams.candidates.lengths))
    return share * ratio(squares(grams), norms[grams.owner]), np.sqrt(candidate_squares)


def length_penalty(candidate: Integers, reference: Integers) -> Floats:
    penalty: Floats = np.exp(-((candidate - reference) ** 2) / (2 * SIGMA**2))
    return penalty


def length_warnings(ngrams: Ngrams) -> list[str]:
    """A sentence, if CIDEr-D says more about the captions' length than about their words."""
    captions, references = ngrams.candidates.lengths, ngrams.references.lengths
    kept = length_penalty(captions[ngrams.clip_of], references).mean()
    if kept >= LEAST_KEPT:
        return []
    return [
        f"CIDEr-D's length penalty takes {1 - kept:.0%} of the score: the captions have "
        f"{captions.mean():.1f} words on average, and the references {references.mean():.1f}"
    ]


def _sums(index: Integers, values: Floats, length: int) -> Floats:
    return np.bincount(index, values, length).astype(np.float64, copy=False)
