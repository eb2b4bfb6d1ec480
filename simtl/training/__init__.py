"""Training a SimTLNet."""

from simtl.training.objective import Objective
from simtl.training.run import train
from simtl.training.settings import Settings

__all__ = ["Objective", "Settings", "train"]
