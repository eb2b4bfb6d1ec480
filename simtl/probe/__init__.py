"""Sound classification: what an encoder or a front end hears."""

from simtl.probe.comparison import Comparison
from simtl.probe.model import ProbeModel, is_probe, load_probe
from simtl.probe.recipes import Recipe, encoder_recipes, net_recipes
from simtl.probe.settings import ProbeSettings
from simtl.probe.task import read_task

__all__ = [
    "Comparison",
    "ProbeModel",
    "ProbeSettings",
    "Recipe",
    "encoder_recipes",
    "is_probe",
    "load_probe",
    "net_recipes",
    "read_task",
]
