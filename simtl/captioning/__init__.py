"""Captions, timelines and search with a trained model."""

from simtl.captioning.captioner import Captioner, load
from simtl.captioning.results import Caption, CaptionError, Cue, Match

__all__ = ["Caption", "CaptionError", "Captioner", "Cue", "Match", "load"]
