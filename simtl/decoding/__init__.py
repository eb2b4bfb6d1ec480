"""From what the model heard to token sequences."""

from simtl.decoding.beam import Hypothesis, beam_search
from simtl.decoding.rules import token_rules

__all__ = ["Hypothesis", "beam_search", "token_rules"]
