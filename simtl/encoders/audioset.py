"""What the networks trained on AudioSet share: a front end, and the shape of their checkpoints."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from simtl.audio.mel import LogMel, SpecAugment
from simtl.encoders.base import HEARD_AUDIOCAPS
from simtl.encoders.layers import LayeredEncoder
from simtl.encoders.weights import RANDOM, Tensors, load_random, load_weights, read_tensors
from simtl.errors import SimtlError
from simtl.files import expand

FILTERS = "logmel_extractor.melW"
FRONT_END = ("spectrogram_extractor.", FILTERS)


class AudioSetEncoder(LayeredEncoder):
    """A log-mel, normalised by the network's `bn0`, then the network, which yields its stages."""

    sample_rate = 32_000
    caveats = frozenset({HEARD_AUDIOCAPS})  # AudioCaps' clips are AudioSet's
    batchable = packable = True
    bands = 64
    kind: str  # in messages and fingerprints
    unused: tuple[str, ...]  # the checkpoint's classifier, by prefix

    def __init__(
        self, build: Callable[[], nn.Module], weights: str | None, published: Callable[[], Path]
    ) -> None:
        super().__init__()
        self.mel = LogMel(self.sample_rate, hop=self.sample_rate // 100, bands=self.bands)
        with torch.device("meta"):
            self.network = build()
        if weights == RANDOM:
            self.fingerprint = load_random(self.network, self.kind)
            return
        path = self.locate(weights) if weights else published()
        tensors = self.rename(read_tensors(path))
        used = {k: t for k, t in tensors.items() if not k.startswith(FRONT_END + self.unused)}
        self.fingerprint = load_weights(self.network, used, path, self.kind)
        if FILTERS in tensors:
            self._check_filters(tensors[FILTERS].float(), path)

    def locate(self, weights: str) -> Path:
        return expand(weights)

    def rename(self, tensors: Tensors) -> Tensors:
        """From the checkpoint's names to the network's."""
        return tensors

    def layers(self, waves: Tensor, augment: SpecAugment) -> Iterator[Tensor]:
        mel = self.network.get_submodule("bn0")(self.mel(waves).mT).mT
        yield from self.network(augment(mel))

    def _check_filters(self, stored: Tensor, path: Path) -> None:
        """Weights for another sample rate have the same shapes, and would load without a word."""
        ours = self.mel.filters
        if stored.shape == ours.shape and torch.allclose(stored, ours, atol=1e-4):
            return
        made_for = {129: "8 kHz audio", 257: "16 kHz audio"}.get(len(stored))
        raise SimtlError(
            f"{path} has mel filters for {made_for or 'another sample rate or range'}, but "
            f"{self.kind} reads {self.sample_rate // 1000} kHz: give weights for that rate"
        )
