"""Captions from a trained model."""

from simtl.captioning.captioner import Caption, Captioner, CaptionError, load

__all__ = ["Caption", "CaptionError", "Captioner", "load"]
