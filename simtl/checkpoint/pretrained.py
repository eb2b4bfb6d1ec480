"""Published language models, as decoders."""

import json
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from simtl.encoders.hub import WEIGHT_FILES, from_pretrained, model_file, read_hub_config
from simtl.encoders.weights import load_strictly, read_tensors
from simtl.errors import SimtlError
from simtl.model import Bart, BartConfig, TransformersDecoder, Vocabulary


def bart_shape(source: str) -> BartConfig | None:
    """None unless the folder or hub repository holds a model built like facebook/bart-base."""
    settings = read_hub_config(source)
    if (
        settings.get("model_type") != "bart"
        or settings.get("scale_embedding")
        or settings.get("activation_function", "gelu") != "gelu"
        or settings["encoder_attention_heads"] != settings["decoder_attention_heads"]
    ):
        return None
    return BartConfig(
        width=settings["d_model"],
        heads=settings["encoder_attention_heads"],
        encoder_layers=settings["encoder_layers"],
        decoder_layers=settings["decoder_layers"],
        ffn_width=settings["encoder_ffn_dim"],
        positions=settings["max_position_embeddings"],
    )


def load_bart(source: str, shape: BartConfig, dropout: float = 0.0) -> tuple[Bart, Vocabulary]:
    weights = {}
    for name, tensor in read_tensors(model_file(source, *WEIGHT_FILES)).items():
        # One table goes by four names, and a file may hold any of them.
        tied = name.endswith(("shared.weight", "embed_tokens.weight", "lm_head.weight"))
        weights["lm_head.weight" if tied else name.removeprefix("model.")] = tensor
    weights.pop("final_logits_bias", None)  # never trained
    vocabulary = Vocabulary(Tokenizer.from_file(str(model_file(source, "tokenizer.json"))))
    with torch.device("meta"):
        bart = Bart(shape, vocabulary.size, dropout)
    own = {name: tensor.float().clone() for name, tensor in weights.items()}  # not mapped
    load_strictly(bart, own, Path(source), "BART")
    return bart, vocabulary


def load_decoder(source: str, width: int) -> tuple[TransformersDecoder, Vocabulary, dict[str, Any]]:
    """Any other model, with its vocabulary and the config that `build_language_model` takes."""
    from transformers import AutoConfig, AutoTokenizer

    read_hub_config(source)  # for its plain messages about a wrong name or path
    config = from_pretrained(AutoConfig, source)
    masked = any(name.endswith("ForMaskedLM") for name in config.architectures or ())
    if masked or type(config) not in _auto_class(config)._model_mapping:
        raise SimtlError(
            f"{source} is a {config.model_type} model, which does not write text: choose an "
            "encoder-decoder or causal one, such as google/flan-t5-small or openai-community/gpt2"
        )
    model = from_pretrained(_auto_class(config), source, dtype="float32")
    tokenizer = from_pretrained(AutoTokenizer, source)
    if (end := tokenizer.eos_token_id) is None:
        raise SimtlError(f"{source} has no token that ends a text: choose another decoder")
    start = config.decoder_start_token_id if config.is_encoder_decoder else tokenizer.bos_token_id
    vocabulary = Vocabulary(tokenizer.backend_tokenizer, [end if start is None else start], end)
    decoder = TransformersDecoder(model, width, vocabulary.size)
    return decoder, vocabulary, json.loads(model.config.to_json_string())


def build_language_model(settings: dict[str, Any]) -> Any:
    """With random weights. No code is taken from the model's folder."""
    from transformers import AutoConfig

    config = AutoConfig.for_model(**settings)
    return _auto_class(config).from_config(config, trust_remote_code=False, dtype=torch.float32)


def _auto_class(config: Any) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
