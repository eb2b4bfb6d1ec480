"""The cache, digests, downloads, and the one way to write an output."""

from simtl.files.outputs import (
    atomic,
    check_output,
    refuse_as_output,
    save_output,
    save_text,
    write_output,
)
from simtl.files.paths import cache_dir, expand
from simtl.files.store import Store

__all__ = [
    "Store",
    "atomic",
    "cache_dir",
    "check_output",
    "expand",
    "refuse_as_output",
    "save_output",
    "save_text",
    "write_output",
]
