"""Speed, applied to ordinary modules from outside. It is asked for with `accelerate(model)`."""

from simtl.fast.leaves import accelerate

__all__ = ["accelerate"]
