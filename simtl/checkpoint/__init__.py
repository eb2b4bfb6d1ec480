"""The one owner of the saved format."""

from simtl.checkpoint.config import Config, DecodingConfig, EncoderRecord
from simtl.checkpoint.folder import Checkpoint, load_checkpoint, read_config, save_checkpoint
from simtl.checkpoint.pretrained import read_bart
from simtl.checkpoint.vocabulary import Vocabulary, normalise

__all__ = [
    "Checkpoint",
    "Config",
    "DecodingConfig",
    "EncoderRecord",
    "Vocabulary",
    "load_checkpoint",
    "normalise",
    "read_bart",
    "read_config",
    "save_checkpoint",
]
