"""A model by any of its names: a folder, a hub id, or a built-in one.

The built-in models are one captioner behind two taggers.
"""

import os
from dataclasses import replace
from pathlib import Path

from simtl.checkpoint.folder import (
    CONFIG,
    NGRAMS,
    TOKENIZER,
    WEIGHTS,
    Checkpoint,
    load_checkpoint,
    read_config,
)
from simtl.data.seen import SEEN_AUDIO, SEEN_SKETCHES
from simtl.encoders.hub import HUB_ID, model_file
from simtl.encoders.tags import BUILT_IN
from simtl.files import expand

NAMES = ("builtin", "builtin-whisper")


def open_checkpoint(model: str | os.PathLike[str]) -> Checkpoint:
    if name := builtin_name(model):
        return load_builtin(name)
    named = isinstance(model, str) and HUB_ID.fullmatch(model)
    # A slip in "checkpoints/run" must not fetch a stranger's model.
    if not named or Path(named[1]).exists():
        return load_checkpoint(expand(model))
    snapshot = model_file(named[0], CONFIG).parent
    config = read_config(snapshot)  # another kind of model is refused before its weights
    newer = (NGRAMS, SEEN_SKETCHES) if config.format_version > 1 else ()
    for name in (TOKENIZER, SEEN_AUDIO, WEIGHTS, *newer):
        model_file(named[0], name, revision=snapshot.name)  # all of one commit
    return load_checkpoint(snapshot)


def builtin_name(model: str | os.PathLike[str]) -> str | None:
    """Which built-in model this name or folder is, if any. `./builtin` is a user's own folder."""
    if model in NAMES:
        return str(model)
    folder = os.path.realpath(expand(model))
    return next((name for name in NAMES if folder == os.path.realpath(BUILT_IN / name)), None)


def load_builtin(name: str) -> Checkpoint:
    """The captioner's weights are stored once, in the first model's folder."""
    return replace(load_checkpoint(BUILT_IN / NAMES[0]), config=read_config(BUILT_IN / name))
