"""From what the model heard to token sequences, and the choice among them."""

from simtl.decoding.beam import Hypothesis, beam_search
from simtl.decoding.consensus import Scored, by_consensus
from simtl.decoding.rules import token_rules
from simtl.decoding.sampling import sample

__all__ = ["Hypothesis", "Scored", "beam_search", "by_consensus", "sample", "token_rules"]
