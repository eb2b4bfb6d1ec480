"""A model by any of its names: a folder, a hub id, or a built-in one."""

import os
from pathlib import Path

from simtl.checkpoint import folder
from simtl.checkpoint.builtin import builtin_name, load_builtin
from simtl.data.seen import SEEN_AUDIO, SEEN_SKETCHES
from simtl.encoders.hub import HUB_ID, model_file
from simtl.files import expand


def open_checkpoint(model: str | os.PathLike[str]) -> folder.Checkpoint:
    if name := builtin_name(model):
        return load_builtin(name)
    named = isinstance(model, str) and HUB_ID.fullmatch(model)
    # A slip in "checkpoints/run" must not fetch a stranger's model.
    if not named or Path(named[1]).exists():
        return folder.load_checkpoint(expand(model))
    snapshot = model_file(named[0], folder.CONFIG).parent
    config = folder.read_config(snapshot)  # another kind of model is refused before its weights
    newer = (folder.NGRAMS, SEEN_SKETCHES) if config.format_version > 1 else ()
    for name in (folder.TOKENIZER, SEEN_AUDIO, folder.WEIGHTS, *newer):
        model_file(named[0], name, revision=snapshot.name)  # all of one commit
    return folder.load_checkpoint(snapshot)
