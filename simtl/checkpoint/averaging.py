"""One model from the mean of several models' weights."""

from collections.abc import Iterable
from dataclasses import replace

from simtl.checkpoint.config import Config
from simtl.checkpoint.folder import Checkpoint
from simtl.errors import SimtlError


def average_checkpoints(named: Iterable[tuple[str, Checkpoint]]) -> Checkpoint:
    """They must come from one start, such as one run. Only two are in memory at a time."""
    rest = iter(named)
    first_name, first = next(rest)
    mean, seen = first.weights(), first.seen
    for count, (name, other) in enumerate(rest, 2):
        ours, theirs = _signature(first.config), _signature(other.config)
        differences = [what for what in ours if ours[what] != theirs[what]]
        if not other.vocabulary.is_same(first.vocabulary):
            differences.append("vocabulary")
        if differences:
            raise SimtlError(
                f"{first_name} and {name} differ in their {' and '.join(differences)}, so their "
                "weights cannot be averaged: give checkpoints of one run, or use an ensemble"
            )
        weights, seen = other.weights(), seen | other.seen
        mean = {key: w.lerp(weights[key].type_as(w), 1 / count) for key, w in mean.items()}
    config = replace(first.config, scores={})
    return Checkpoint.of_weights(config, mean, first.vocabulary, seen, first.cider)


def _signature(config: Config) -> dict[str, object]:
    encoders = [*config.audio_encoders, config.text_encoder]
    return {
        "shape": (replace(config.model, dropout=0), config.decoder),  # with any prompt
        "encoders": [record and (record.fingerprint, record.learned) for record in encoders],
        "seed": config.seed,  # the mean of unrelated networks is noise
    }
