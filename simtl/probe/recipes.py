"""Which methods a run compares, by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from simtl.encoders import full_encoder_name
from simtl.encoders.layers import LayerChoice
from simtl.encoders.registry import listed
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.probe.nets import NetSettings

PLAIN_FEATURES = LOG_MEL, SPECTRAL = "log-mel", "spectral"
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
    layer: LayerChoice = None  # of the encoder

    @property
    def name(self) -> str:
        if self.net:
            return "cnn" if (self.features, self.head) == ("mel", "cnn") else self._pair
        if self.features == SPECTRAL and self.head in TENSOR_HEADS:
            return self.head
        return self._features if self.head == "mean" else self._pair

    @property
    def _features(self) -> str:
        """A folder goes by its last two names, as a hub id does."""
        parts = ["/".join(Path(part).parts[-2:]) for part in listed(self.features)]
        name = f"[{','.join(parts)}]" if parts[1:] else parts[0]
        return name if self.layer is None else f"{name}@{self.layer}"

    @property
    def _pair(self) -> str:
        return f"{self._features}+{self.head}"


BASELINES = (Recipe(LOG_MEL, "mean"), Recipe(LOG_MEL, "deltas"))


def encoder_recipes(
    encoders: Sequence[str],
    heads: Sequence[str] = (),
    weights: str | None = None,
    layers: Sequence[LayerChoice] = (),
) -> list[Recipe]:
    """Each encoder's layers under each head. `log-mel` and `spectral` count as encoders."""
    if unknown := [head for head in heads if head not in HEADS]:
        raise SimtlError(f"unknown pooling '{unknown[0]}': choose from {', '.join(HEADS)}")
    networks = {name: full_encoder_name(name) for name in encoders if name not in PLAIN_FEATURES}
    if weights and len(networks) != 1:
        raise SimtlError("--encoder-weights belong to one encoder: name exactly one with --encoder")
    if layers and not networks:
        raise SimtlError("--encoder-layer needs an encoder that has layers: add --encoder")
    if weights:  # absolute, so that a saved model opens from any folder
        files = [_absolute(item) for item in listed(weights)]
        weights = f"[{','.join(files)}]" if files[1:] else files[0]
    recipes = []
    for name in encoders:
        for layer in (layers or [None]) if name in networks else [None]:
            features, file = (networks[name], weights) if name in networks else (name, None)
            recipes += [Recipe(features, head, file, layer=layer) for head in heads or USUAL_HEADS]
    return recipes


def _absolute(weights: str) -> str:
    is_path = weights not in ("random", "null") and expand(weights).exists()
    return str(expand(weights).absolute()) if is_path else weights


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
