"""Speed, applied to ordinary modules from outside. Without this package, only speed changes."""

from simtl.fast.swaps import accelerate

__all__ = ["accelerate"]
