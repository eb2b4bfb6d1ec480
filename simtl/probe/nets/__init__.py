"""Networks that learn to classify sound from the samples up: any front end with any back end."""

from simtl.probe.nets.net import Net, filter_correlation, plot_filters
from simtl.probe.nets.settings import BACK_ENDS, FRONT_ENDS, NetSettings, read_experiment
from simtl.probe.nets.training import train_net

__all__ = [
    "BACK_ENDS",
    "FRONT_ENDS",
    "Net",
    "NetSettings",
    "filter_correlation",
    "plot_filters",
    "read_experiment",
    "train_net",
]
