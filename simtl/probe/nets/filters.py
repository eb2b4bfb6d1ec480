"""What a front end's filters have become: a number and a picture."""

from pathlib import Path

import torch
from torch import Tensor, nn

from simtl.extras import require_extra
from simtl.files import atomic, expand
from simtl.probe.nets.front_ends import mel_bank, self_convolution
from simtl.probe.nets.net import Net

FINER = 8  # points drawn for each bin of the kernel's own spectrum
TITLES = {"mel": "Mel bank, as computed", "sinc": "SincNet", "orthsinc": "OrthSincNet"}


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
