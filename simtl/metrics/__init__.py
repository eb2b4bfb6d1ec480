"""Text in, scores out. Only the neural metrics import torch, and only when they run."""

from simtl.metrics.catalogue import METRICS, NGRAM_METRICS, obstacle, runnable
from simtl.metrics.evaluation import Scores, compare, evaluate
from simtl.metrics.tokeniser import tokenise
from simtl.metrics.yardstick import Yardstick, yardsticks

__all__ = [
    "METRICS",
    "NGRAM_METRICS",
    "Scores",
    "Yardstick",
    "compare",
    "evaluate",
    "obstacle",
    "runnable",
    "tokenise",
    "yardsticks",
]
