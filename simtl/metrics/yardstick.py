"""What a score is worth: the best that ignoring the audio can do, and what a person does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from simtl.metrics.captions import References, tokenised_references
from simtl.metrics.catalogue import NGRAM_METRICS
from simtl.metrics.cider import constant_cider_d
from simtl.metrics.evaluation import Scores, evaluate
from simtl.metrics.ngrams import Ngrams
from simtl.metrics.tokeniser import tokenise


@dataclass(frozen=True)
class Yardstick:
    name: str  # "constant" or "human"
    description: str
    scores: Scores
    caption: str | None = None  # the constant one


def yardsticks(
    references: References,
    pool: Iterable[str] | None = None,
    metrics: Sequence[str] = NGRAM_METRICS,
) -> list[Yardstick]:
    """Those of the two yardsticks that these references allow; each needs two clips.

    The constant caption is the one in `pool` (by default, among the references) with the best
    CIDEr-D here. The human row scores each clip's first reference against its others.
    """
    clips = list(tokenised_references(references).values())
    found = []
    if len(clips) > 1:
        captions = sorted(set(map(tokenise, pool or ())) or set(chain(*clips)))
        best = captions[constant_cider_d(Ngrams(captions, clips)).argmax()]
        scores = evaluate([best] * len(clips), clips, metrics)
        found.append(Yardstick("constant", "the best constant caption", scores, best))
    several = [captions for captions in clips if len(captions) > 1]
    if len(several) > 1:
        scores = evaluate([c[0] for c in several], [c[1:] for c in several], metrics)
        found.append(Yardstick("human", "one reference against the others", scores))
    return found
