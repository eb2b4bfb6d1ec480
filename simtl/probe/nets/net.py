"""A front end and a back end joined, and a look at the filters that it has learned."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from simtl.audio import Samples, half_overlap_spans
from simtl.extras import require_extra
from simtl.files import atomic, expand
from simtl.probe.nets.back_ends import build_back_end
from simtl.probe.nets.front_ends import build_front_end, mel_bank, self_convolution
from simtl.probe.nets.settings import NetSettings

FINER = 8  # points drawn for each bin of the kernel's spectrum
TITLES = {"mel": "Mel bank, as computed", "sinc": "SincNet", "orthsinc": "OrthSincNet"}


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


def filter_correlation(net: Net) -> float:
    """Each filter's largest correlation with another, at any whole number of hops: their mean."""
    kernels = nn.functional.normalize(net.front_end.kernels().detach(), dim=1)
    largest = self_convolution(kernels, net.settings.hop).abs().amax(0)
    return float(torch.maximum(largest, largest.T).fill_diagonal_(0).amax(1).mean())


def plot_filters(net: Net, path: Path) -> None:
    """The power response of each filter beside the mel bank, in the format of `path`'s suffix."""
    require_extra("probe", "matplotlib")
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    settings, fft = net.settings, FINER * net.settings.kernel
    learned: Tensor = torch.fft.rfft(net.front_end.kernels().detach().cpu(), fft).abs().square()
    banks = {"Mel bank": mel_bank(settings, fft).T, TITLES[settings.front_end]: learned}
    hertz = torch.fft.rfftfreq(fft, 1 / settings.sample_rate)
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, (title, bank) in zip(panels, banks.items(), strict=True):
        for number, response in enumerate(bank):
            colour = colormaps["turbo"](number / len(bank))
            panel.plot(hertz, response / response.max(), color=colour, linewidth=0.8)
        panel.set(title=title, xlabel="Hz", xlim=(0, settings.sample_rate / 2), ylim=(0, 1.05))
    panels[0].set_ylabel("power, as a share of the filter's peak")
    path = expand(path)
    with atomic(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:] or "png", dpi=110)
