"""Tables of clips and captions, read and checked."""

from simtl.clip import SPLITS, Clip, missing_audio
from simtl.manifest.caption_files import read_predictions, read_references
from simtl.manifest.joining import Joined, join
from simtl.manifest.reading import Scan, read_column, read_manifest
from simtl.manifest.splits import (
    fold_order,
    groups_across_folds,
    groups_across_splits,
    hold_out_validation,
    split_sources,
    with_splits,
)
from simtl.manifest.table import Row, Table, read_table
from simtl.manifest.writing import write_manifest, write_predictions

__all__ = [
    "SPLITS",
    "Clip",
    "Joined",
    "Row",
    "Scan",
    "Table",
    "fold_order",
    "groups_across_folds",
    "groups_across_splits",
    "hold_out_validation",
    "join",
    "missing_audio",
    "read_column",
    "read_manifest",
    "read_predictions",
    "read_references",
    "read_table",
    "split_sources",
    "with_splits",
    "write_manifest",
    "write_predictions",
]
