"""The cache, digests, downloads, and the one way to write an output."""

from simtl.files.outputs import (
    atomic,
    check_output,
    check_rerun,
    protect,
    save_output,
    save_text,
    save_with_receipt,
    sparing_inputs,
    write_output,
)
from simtl.files.paths import cache_dir, expand, relative_path
from simtl.files.store import Store

__all__ = [
    "Store",
    "atomic",
    "cache_dir",
    "check_output",
    "check_rerun",
    "expand",
    "protect",
    "relative_path",
    "save_output",
    "save_text",
    "save_with_receipt",
    "sparing_inputs",
    "write_output",
]
