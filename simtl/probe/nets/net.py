"""A front end and a back end joined, and slid along a recording."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from simtl.audio import Samples, half_overlap_spans
from simtl.probe.nets.back_ends import build_back_end
from simtl.probe.nets.front_ends import build_front_end
from simtl.probe.nets.settings import NetSettings


class Net(nn.Module):
    """Its settings, its number of classes and its state_dict are all there is to save."""

    def __init__(self, settings: NetSettings, classes: int) -> None:
        super().__init__()
        self.settings = settings
        self.front_end = build_front_end(settings)
        # Each band's mean and deviation, from training. They follow filters that move.
        self.standardise = nn.BatchNorm1d(settings.filters, affine=False)
        self.back_end = build_back_end(settings, classes)
        self.eval()

    def forward(self, waves: Tensor) -> Tensor:
        """(batch, samples) -> (batch, classes)."""
        return self.classify(self.front_end(waves))

    def classify(self, energies: Tensor, kept: Tensor | None = None) -> Tensor:
        """(batch, steps, filters) -> (batch, classes). `kept` is 0 under SpecAugment's stripes."""
        bands = self.standardise(energies.flatten(0, 1)).view_as(energies)
        if kept is not None:
            bands = bands * kept
        logits: Tensor = self.back_end(bands.mT.contiguous()[:, None])
        return logits

    @torch.inference_mode()
    def window_logits(self, wave: Samples) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """Logits (windows, classes) and seconds (windows, 2) of windows that overlap by half.

        The last window ends with the recording, and one that is too short is filled with silence.
        """
        size, device = self.settings.samples, next(self.parameters()).device
        edges = half_overlap_spans(len(wave), size)
        starts, filled, logits = edges[:, 0], fill_with_silence(wave, size), []
        for first in range(0, len(starts), self.settings.batch_size):
            batch = [filled[at : at + size] for at in starts[first:][: self.settings.batch_size]]
            logits.append(self(torch.from_numpy(np.stack(batch, dtype=np.float32)).to(device)))
        return torch.cat(logits).float().cpu().numpy(), edges / self.settings.sample_rate


def fill_with_silence(wave: Samples, size: int) -> Samples:
    return wave if len(wave) >= size else np.pad(wave, (0, size - len(wave)))
