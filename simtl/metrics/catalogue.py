"""The metrics by name, and the work that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from simtl.metrics.bleu import bleu
from simtl.metrics.cider import cider_d
from simtl.metrics.measure import Measure
from simtl.metrics.ngrams import Ngrams
from simtl.metrics.rouge import rouge_l


@dataclass
class Scorer:
    """Tokenised captions. Each piece of work is done at most once."""

    candidates: Sequence[str]
    references: Sequence[Sequence[str]]

    @cached_property
    def ngrams(self) -> Ngrams:
        return Ngrams(self.candidates, self.references)

    @cached_property
    def bleu(self) -> list[Measure]:
        return bleu(self.ngrams)


@dataclass(frozen=True)
class Metric:
    title: str
    measure: Callable[[Scorer], Measure]


METRICS = {
    "bleu_1": Metric("BLEU-1", lambda s: s.bleu[0]),
    "bleu_2": Metric("BLEU-2", lambda s: s.bleu[1]),
    "bleu_3": Metric("BLEU-3", lambda s: s.bleu[2]),
    "bleu_4": Metric("BLEU-4", lambda s: s.bleu[3]),
    "rouge_l": Metric("ROUGE-L", lambda s: rouge_l(s.candidates, s.references)),
    "cider_d": Metric("CIDEr-D", lambda s: cider_d(s.ngrams)),
}
NGRAM_METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider_d")
