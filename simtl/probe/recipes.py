"""Which methods a run compares, by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from simtl.encoders import audio_encoder_names
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.probe.nets import NetSettings

LOG_MEL, SPECTRAL = "log-mel", "spectral"
TENSOR_HEADS = ("tensor", "tensor-residual", "tensor-averaged", "tensor-averaged-residual")
HEADS = ("mean", "mean-std", "deltas", "attention", *TENSOR_HEADS)
USUAL_HEADS = ("mean", "mean-std")


@dataclass(frozen=True)
class Recipe:
    """Frozen features under a head, or a network."""

    features: str  # log-mel, spectral, an encoder's name, or a network's front end
    head: str  # one of HEADS, or a network's back end
    encoder_weights: str | None = None
    net: NetSettings | None = None

    @property
    def name(self) -> str:
        if self.net:
            return "cnn" if (self.features, self.head) == ("mel", "cnn") else self._pair
        if self.features == SPECTRAL and self.head in TENSOR_HEADS:
            return self.head
        return self.features if self.head == "mean" else self._pair

    @property
    def _pair(self) -> str:
        return f"{self.features}+{self.head}"


BASELINES = (Recipe(LOG_MEL, "mean"), Recipe(LOG_MEL, "deltas"))


def encoder_recipes(
    encoders: Sequence[str], heads: Sequence[str] = (), weights: str | None = None
) -> list[Recipe]:
    """Each encoder under each head. `log-mel` and `spectral` count as encoders."""
    known = [*audio_encoder_names(), LOG_MEL, SPECTRAL]
    for kind, names, choices in (("encoder", encoders, known), ("pooling", heads, HEADS)):
        if unknown := [name for name in names if name not in choices]:
            raise SimtlError(f"unknown {kind} '{unknown[0]}': choose from {', '.join(choices)}")
    if weights and len(set(encoders) - {LOG_MEL, SPECTRAL}) != 1:
        raise SimtlError("--encoder-weights belong to one encoder: name exactly one with --encoder")
    if weights and weights != "random" and (path := expand(weights)).exists():
        weights = str(path.absolute())  # so that a saved model opens from any folder
    return [
        Recipe(name, head, None if name in (LOG_MEL, SPECTRAL) else weights)
        for name, head in product(encoders, heads or USUAL_HEADS)
    ]


def net_recipes(
    settings: NetSettings, front_ends: Sequence[str] = (), back_ends: Sequence[str] = ()
) -> list[Recipe]:
    """Each front end with each back end. By default, those of the settings."""
    return [
        Recipe(front, back, net=replace(settings, front_end=front, back_end=back))
        for front, back in product(
            front_ends or [settings.front_end], back_ends or [settings.back_end]
        )
    ]
