"""Audio captioning with SimTLNet: sound in, a sentence out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simtl.errors import SimtlError

if TYPE_CHECKING:
    from simtl.captioning import Caption, Captioner, Cue, Match, load
    from simtl.metrics import evaluate

__all__ = ["Caption", "Captioner", "Cue", "Match", "SimtlError", "evaluate", "load"]


def __getattr__(name: str) -> Any:
    # Resolved on first use, so that scoring text and `--help` never wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'simtl' has no attribute {name!r}")
    return getattr(
        import_module(f"simtl.{'metrics' if name == 'evaluate' else 'captioning'}"), name
    )
