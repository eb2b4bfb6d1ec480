"""From a decoder's logits to token sequences, and the choice among them."""

from simtl.decoding.beam import Hypothesis, beam_search
from simtl.decoding.config import DecodingConfig
from simtl.decoding.ensemble import Ensemble
from simtl.decoding.ranking import Scored, best_first, blend, consensus, distinct
from simtl.decoding.rules import ends_abruptly
from simtl.decoding.sampling import sample

__all__ = [
    "DecodingConfig",
    "Ensemble",
    "Hypothesis",
    "Scored",
    "beam_search",
    "best_first",
    "blend",
    "consensus",
    "distinct",
    "ends_abruptly",
    "sample",
]
