"""Training a SimTLNet."""

from typing import TYPE_CHECKING, Any

from simtl.training.objective import Objective
from simtl.training.run import train
from simtl.training.settings import Settings

if TYPE_CHECKING:
    from simtl.training.arguments import read_settings

__all__ = ["Objective", "Settings", "read_settings", "train"]


def __getattr__(name: str) -> Any:
    # On first use, so that a program that makes its own settings never imports Hydra.
    if name != "read_settings":
        raise AttributeError(f"module 'simtl.training' has no attribute {name!r}")
    from simtl.training.arguments import read_settings

    return read_settings
