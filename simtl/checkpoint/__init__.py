"""The one owner of the saved format."""

from simtl.checkpoint.averaging import average_checkpoints
from simtl.checkpoint.config import Config, EncoderRecord
from simtl.checkpoint.folder import Checkpoint, load_checkpoint, read_config, save_checkpoint
from simtl.checkpoint.opening import open_checkpoint

__all__ = [
    "Checkpoint",
    "Config",
    "EncoderRecord",
    "average_checkpoints",
    "load_checkpoint",
    "open_checkpoint",
    "read_config",
    "save_checkpoint",
]
