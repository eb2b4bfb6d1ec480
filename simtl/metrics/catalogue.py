"""The metrics by name: what each needs, and how it is made from the work that they share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from simtl.errors import SimtlError
from simtl.metrics.cider import cider_d
from simtl.metrics.files import detector_checkpoint, roberta, sentence_model
from simtl.metrics.measure import Floats, Measure, mean_of
from simtl.metrics.meteor import meteor, require_meteor
from simtl.metrics.ngrams import Ngrams
from simtl.metrics.overlap import bleu, rouge_l
from simtl.metrics.spice import require_spice, spice

ERROR_THRESHOLD = 0.9  # the detector fires above this probability
ERROR_PENALTY = 0.9  # and the clip then loses this share of its score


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

    @cached_property
    def cider_d(self) -> Measure:
        return cider_d(self.ngrams)

    @cached_property
    def spice(self) -> Measure:
        return spice(self.candidates, self.references)

    @cached_property
    def similarity(self) -> Floats:
        from simtl.metrics.neural import similarities

        return similarities(self.candidates, self.references, sentence_model())

    @cached_property
    def error_probability(self) -> Floats:
        from simtl.metrics.neural import error_probabilities

        return error_probabilities(self.candidates, detector_checkpoint())

    @property
    def spider(self) -> Floats:
        return (self.cider_d.per_clip + self.spice.per_clip) / 2

    @property
    def errors(self) -> Floats:
        return (self.error_probability > ERROR_THRESHOLD).astype(np.float64)

    def penalised(self, scores: Floats) -> Measure:
        return mean_of(scores * (1 - ERROR_PENALTY * self.errors))

    def bertscore(self) -> Measure:
        from simtl.metrics.neural import bertscores

        return mean_of(bertscores(self.candidates, self.references, roberta()))

    def vocabulary(self) -> Measure:
        words = [set(caption.split()) for caption in self.candidates]
        return replace(mean_of(list(map(len, words))), total=len(set().union(*words)))


@dataclass(frozen=True)
class Metric:
    title: str
    measure: Callable[[Scorer], Measure]
    require: Callable[[], object] = lambda: None  # raises if Java or a file is absent
    parts: tuple[str, ...] = ()  # the metrics that it is made of
    on_request: bool = False  # it downloads a model, so it runs only when it is named


METRICS = {
    "bleu_1": Metric("BLEU-1", lambda s: s.bleu[0]),
    "bleu_2": Metric("BLEU-2", lambda s: s.bleu[1]),
    "bleu_3": Metric("BLEU-3", lambda s: s.bleu[2]),
    "bleu_4": Metric("BLEU-4", lambda s: s.bleu[3]),
    "rouge_l": Metric("ROUGE-L", lambda s: rouge_l(s.candidates, s.references)),
    "meteor": Metric("METEOR", lambda s: meteor(s.candidates, s.references), require_meteor),
    "cider_d": Metric("CIDEr-D", lambda s: s.cider_d),
    "spice": Metric("SPICE", lambda s: s.spice, require_spice),
    "spider": Metric("SPIDEr", lambda s: mean_of(s.spider), parts=("cider_d", "spice")),
    "fer": Metric("Fluency errors", lambda s: mean_of(s.errors), detector_checkpoint),
    "spider_fl": Metric("SPIDEr-FL", lambda s: s.penalised(s.spider), parts=("spider", "fer")),
    "sbert_sim": Metric("SBERT similarity", lambda s: mean_of(s.similarity), sentence_model),
    "fense": Metric("FENSE", lambda s: s.penalised(s.similarity), parts=("sbert_sim", "fer")),
    "bertscore": Metric("BERTScore", Scorer.bertscore, on_request=True),
    "vocab": Metric("Vocabulary", Scorer.vocabulary),
}
NGRAM_METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider_d")


def unavailable_reason(name: str) -> str | None:
    """Why a metric cannot run here, with the fix. Looks only at local files, without torch."""
    metric = METRICS[name]
    try:
        metric.require()
    except SimtlError as error:
        return str(error)
    return next(filter(None, map(unavailable_reason, metric.parts)), None)


def cannot_run(name: str, reason: object) -> SimtlError:
    return SimtlError(f"{METRICS[name].title} cannot run: {reason}")


def metric_name(written: str) -> str:
    """The standard name, from any case or punctuation: `CIDEr`, `cider_d`, `BLEU-4`, `bleu4`."""
    names = {name.replace("_", ""): name for name in METRICS} | {"cider": "cider_d"}
    if name := names.get(re.sub(r"[\s_-]", "", written.lower())):
        return name
    raise SimtlError(f"there is no metric '{written.strip()}': choose from {', '.join(METRICS)}")


def runnable(names: str | Sequence[str]) -> list[str]:
    """Standard names from a user's (`"CIDEr-D, meteor"`). Raises unless every one can run."""
    written = names.split(",") if isinstance(names, str) else names
    standard = [metric_name(name) for name in [*filter(str.strip, written)] or [""]]
    for name in standard:
        if reason := unavailable_reason(name):
            raise cannot_run(name, reason)
    return list(dict.fromkeys(standard))
