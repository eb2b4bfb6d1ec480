"""Published language models, as decoders."""

import json
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from simtl.encoders.hub import WEIGHT_FILES, from_pretrained, model_file, read_hub_config
from simtl.encoders.weights import load_strictly, read_tensors
from simtl.errors import SimtlError
from simtl.model import Bart, BartConfig, TransformersDecoder, Vocabulary
from simtl.model.decoder import same_logits, trial_logits

ADVICE = "choose another decoder, such as google/flan-t5-small or openai-community/gpt2"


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
    unmapped = {name: tensor.float().clone() for name, tensor in weights.items()}
    table = unmapped.get("lm_head.weight")
    if table is not None and _lacks_rows(source, vocabulary, len(table)):
        unmapped["lm_head.weight"] = _with_mean_rows(table, vocabulary.size)
    with torch.device("meta"):
        bart = Bart(shape, vocabulary.size, dropout)
    load_strictly(bart, unmapped, Path(source), "BART")
    return bart, vocabulary


def load_decoder(
    source: str, width: int, dtype: torch.dtype = torch.float32
) -> tuple[TransformersDecoder, Vocabulary, dict[str, Any]]:
    """Any other model, with its vocabulary and the config that `build_language_model` takes."""
    from transformers import AutoConfig, AutoTokenizer

    read_hub_config(source)  # for its plain messages about a wrong name or path
    config = from_pretrained(AutoConfig, source)
    masked = any(name.endswith("ForMaskedLM") for name in config.architectures or ())
    if masked or type(config) not in _auto_class(config)._model_mapping:
        raise SimtlError(
            f"{source} is a {config.model_type} model, which does not write text: {ADVICE}"
        )
    model = from_pretrained(_auto_class(config), source, dtype=dtype)
    tokenizer = from_pretrained(AutoTokenizer, source)
    if (end := tokenizer.eos_token_id) is None:
        raise SimtlError(f"{source} has no token that ends a text: {ADVICE}")
    starts = [tokenizer.bos_token_id, end]
    if config.is_encoder_decoder:
        places = config, model.generation_config, config.get_text_config(decoder=True)
        names = "decoder_start_token_id", "bos_token_id"
        starts[:0] = [getattr(place, name, None) for name in names for place in places]
    start = next(token for token in starts if token is not None)
    vocabulary = Vocabulary(tokenizer.backend_tokenizer, [start], end)
    if _lacks_rows(source, vocabulary, rows := len(model.get_input_embeddings().weight)):
        model.resize_token_embeddings(vocabulary.size, mean_resizing=False)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            layer.weight.data = _with_mean_rows(layer.weight.data[:rows], vocabulary.size)
    decoder = TransformersDecoder(model, width, vocabulary.size)
    decoder.store_in(dtype)
    _check_steps(source, decoder, width, vocabulary)
    return decoder, vocabulary, json.loads(json.dumps(model.config.to_diff_dict()))


def prompt_tokens(prompt: str, vocabulary: Vocabulary, config: Any, others: int) -> list[int]:
    """`config` is transformers', and `others` the positions that the audio and a caption take."""
    # An encoder's text ends with a mark. A causal model's goes on into the caption.
    marks = config.is_encoder_decoder
    tokens: list[int] = vocabulary.tokenizer.encode(prompt, add_special_tokens=marks).ids
    if vocabulary.tokenizer.token_to_id("<unk>") in tokens:
        raise SimtlError(
            "the decoder has no tokens for some of the prompt: write it in plain words"
        )
    room = getattr(config.get_text_config(decoder=True), "max_position_embeddings", None)
    if room and len(tokens) + others > room:
        raise SimtlError(
            f"the prompt has {len(tokens):,} tokens, and the decoder has room for "
            f"{max(0, room - others):,} beside the audio and the caption: shorten it"
        )
    return tokens


def _lacks_rows(source: str, vocabulary: Vocabulary, rows: int) -> bool:
    """Some tokenizers add a mark that has no embedding: Gemma 3's image, bart-large-cnn's mask."""
    rowless = set(range(rows, vocabulary.size))
    if rowless - set(vocabulary.tokenizer.get_added_tokens_decoder()):
        raise SimtlError(
            f"{source} has embeddings for {rows:,} tokens, but its tokenizer has "
            f"{vocabulary.size:,}: give it the tokenizer that it was trained with"
        )
    return bool(rowless)


def _with_mean_rows(table: Tensor, rows: int) -> Tensor:
    """A mean row gets the mean logit, which takes next to no probability from the others."""
    return torch.cat([table, table.mean(0).expand(rows - len(table), -1)])


def _check_steps(
    source: str, decoder: TransformersDecoder, width: int, vocabulary: Vocabulary
) -> None:
    """Training is by teacher forcing and captioning by cached steps, so the two must agree."""
    tokens = [*vocabulary.prompt, *vocabulary.encode("a dog barks and a siren wails")[:5]]
    try:
        forced, stepped = trial_logits(decoder, width, tokens)
    except Exception as error:  # each architecture has errors of its own
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise SimtlError(f"{source} cannot write after audio ({cause}): {ADVICE}") from error
    if not same_logits(forced, stepped):
        raise SimtlError(
            f"{source} gives other logits step by step than by teacher forcing, so it would not "
            f"caption as it was trained: {ADVICE}"
        )


def build_language_model(settings: dict[str, Any]) -> Any:
    """With random weights. No code is taken from the model's folder."""
    from transformers import AutoConfig

    config = AutoConfig.for_model(**settings)
    return _auto_class(config).from_config(config, trust_remote_code=False, dtype=torch.float32)


def empty_decoder(record: dict[str, Any], width: int, vocabulary: int) -> TransformersDecoder:
    """From a checkpoint's `decoder`. Its weights are blank, and take neither time nor memory."""
    from transformers.initialization import no_init_weights

    with no_init_weights():  # on the meta device, it would lack the buffers that are not saved
        language_model = build_language_model(record["config"])
    decoder = TransformersDecoder(language_model, width, vocabulary)
    decoder.set_prompt(record.get("prompt_tokens", []))
    return decoder


def _auto_class(config: Any) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
