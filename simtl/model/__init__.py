"""SimTLNet: tensors in, tensors out."""

from simtl.model.config import BartConfig, ModelConfig
from simtl.model.runners import Inference, Runner, Training
from simtl.model.simtlnet import SimTLNet
from simtl.model.twin import Twin

__all__ = ["BartConfig", "Inference", "ModelConfig", "Runner", "SimTLNet", "Training", "Twin"]
