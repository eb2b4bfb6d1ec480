"""Training a SimTLNet."""

from simtl.training.run import train
from simtl.training.settings import Settings

__all__ = ["Settings", "train"]
