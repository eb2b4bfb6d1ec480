"""A published BART, in this package's terms."""

from tokenizers import Tokenizer
from torch import Tensor

from simtl.checkpoint.vocabulary import Vocabulary
from simtl.encoders.hub import WEIGHT_FILES, model_file, read_config
from simtl.encoders.weights import read_tensors
from simtl.errors import SimtlError
from simtl.model import BartConfig


def read_bart(source: str) -> tuple[BartConfig, Vocabulary, dict[str, Tensor]]:
    """The shape, vocabulary and weights in a folder or hub repository."""
    settings = read_config(source, "bart")
    if (
        settings.get("scale_embedding")
        or settings.get("activation_function", "gelu") != "gelu"
        or settings["encoder_attention_heads"] != settings["decoder_attention_heads"]
    ):
        raise SimtlError(f"{source} is an unusual BART: choose one built like facebook/bart-base")
    config = BartConfig(
        width=settings["d_model"],
        heads=settings["encoder_attention_heads"],
        encoder_layers=settings["encoder_layers"],
        decoder_layers=settings["decoder_layers"],
        ffn_width=settings["encoder_ffn_dim"],
        positions=settings["max_position_embeddings"],
    )
    weights = {}
    for name, tensor in read_tensors(model_file(source, *WEIGHT_FILES)).items():
        # One table goes by four names, and a file may hold any of them.
        tied = name.endswith(("embed_tokens.weight", "lm_head.weight"))
        weights["shared.weight" if tied else name.removeprefix("model.")] = tensor
    weights.pop("final_logits_bias", None)  # never trained
    tokenizer = Tokenizer.from_file(str(model_file(source, "tokenizer.json")))
    return config, Vocabulary(tokenizer), weights
