"""SimTLNet in ordinary PyTorch. Start reading at simtlnet.py."""

from simtl.model.bart import Bart
from simtl.model.config import BartConfig, ModelConfig
from simtl.model.decoder import Decoder, KVCache
from simtl.model.losses import IGNORE, caption_loss, contrastive_loss
from simtl.model.simtlnet import Output, SimTLNet
from simtl.model.transformers_decoder import TransformersDecoder
from simtl.model.vocabulary import Vocabulary

__all__ = [
    "IGNORE",
    "Bart",
    "BartConfig",
    "Decoder",
    "KVCache",
    "ModelConfig",
    "Output",
    "SimTLNet",
    "TransformersDecoder",
    "Vocabulary",
    "caption_loss",
    "contrastive_loss",
]
