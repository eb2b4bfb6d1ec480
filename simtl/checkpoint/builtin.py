"""The models that come with simtl. They are one captioner behind two taggers."""

import os
from dataclasses import replace

from simtl.checkpoint.folder import Checkpoint, load_checkpoint, read_config
from simtl.encoders.tags import BUILT_IN
from simtl.files import expand

NAMES = ("builtin", "builtin-whisper")


def builtin_name(model: str | os.PathLike[str]) -> str | None:
    """Which built-in model this name or folder is, if any. `./builtin` is a user's own folder."""
    if model in NAMES:
        return str(model)
    folder = os.path.realpath(expand(model))
    return next((name for name in NAMES if folder == os.path.realpath(BUILT_IN / name)), None)


def load_builtin(name: str) -> Checkpoint:
    """The captioner's weights are stored once, in the first model's folder."""
    return replace(load_checkpoint(BUILT_IN / NAMES[0]), config=read_config(BUILT_IN / name))
