"""Text in, scores out. Only the neural metrics import torch, and only when they run."""

from simtl.metrics.catalogue import (
    METRICS,
    NGRAM_METRICS,
    metric_name,
    runnable,
    unavailable_reason,
)
from simtl.metrics.evaluation import Scores, Yardstick, compare, evaluate, yardsticks
from simtl.metrics.tokeniser import join_words, normalise, tokenise

__all__ = [
    "METRICS",
    "NGRAM_METRICS",
    "Scores",
    "Yardstick",
    "compare",
    "evaluate",
    "join_words",
    "metric_name",
    "normalise",
    "runnable",
    "tokenise",
    "unavailable_reason",
    "yardsticks",
]
