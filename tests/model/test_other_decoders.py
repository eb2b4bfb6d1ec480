"""Tiny language models of several families, with random weights."""

import json
import warnings
from types import SimpleNamespace

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers import PreTrainedTokenizerFast as FastTokenizer

from simtl import SimtlError
from simtl.checkpoint.pretrained import bart_shape, build_language_model, load_bart, load_decoder
from simtl.checkpoint.weights import read_weights, save_weights
from simtl.model import TransformersDecoder
from simtl.model.lora import add_lora, merged_weights

WIDTH = 24
LLAMA = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
BART = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "decoder_start_token_id": 2}
BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
BART |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
SHAPES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2},
    "openai-gpt": {"n_embd": 32, "n_layer": 2, "n_head": 2},  # it keeps no cache
    "llama": LLAMA,
    "gemma3_text": LLAMA,
    "bert": LLAMA,  # it reads ahead
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "t5": {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_layers": 1, "num_heads": 2},
    "t5gemma": {"encoder": LLAMA, "decoder": LLAMA},
    "bart": BART,
}


def published(folder, kind, rowless=0, shape=None, **options):
    """The last two tokens are marks, and the last `rowless` have no embedding."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(special_tokens=["<pad>", "</s>", "<s>"], show_progress=False)
    tokenizer.train_from_iterator(["a dog barks and a siren wails"], trainer)
    tokenizer.add_special_tokens(["<mask>", "<image>"])
    marks = {"pad_token": "<pad>", "eos_token": "</s>", "bos_token": "<s>"}
    FastTokenizer(tokenizer_object=tokenizer, **marks).save_pretrained(folder)
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    ids["vocab_size"] = tokenizer.get_vocab_size() - rowless
    shape = {k: v | ids if isinstance(v, dict) else v for k, v in (shape or SHAPES[kind]).items()}
    config = AutoConfig.for_model(kind, **shape | ids | options)
    torch.manual_seed(0)
    auto = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    auto.from_config(config).save_pretrained(folder)
    return str(folder)


def batch():
    generator = torch.Generator().manual_seed(1)
    memory = torch.randn(2, 6, WIDTH, generator=generator)
    return memory, torch.randint(3, 20, (2, 7), generator=generator)


def reopened(decoder, settings, path):
    save_weights(merged_weights(decoder), path)
    language_model = build_language_model(json.loads(json.dumps(settings)))
    plain = TransformersDecoder(language_model, WIDTH, decoder.vocabulary)
    plain.load_state_dict(read_weights(path), assign=True)
    return plain.eval()


def with_adapters(decoder, modules, width=WIDTH):
    config = SimpleNamespace(bart=SimpleNamespace(width=width))
    add_lora(SimpleNamespace(decoder=decoder, config=config), 4, 8, modules)
    return decoder.eval()


@pytest.mark.parametrize("kind", ["gpt2", "llama", "gemma3_text", "mamba", "t5", "t5gemma", "bart"])
def test_steps_agree_with_teacher_forcing_and_nothing_is_deprecated(tmp_path, kind):
    source, (memory, tokens) = published(tmp_path, kind), batch()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("error", FutureWarning)
        decoder, vocabulary, settings = load_decoder(source, WIDTH)
        cache = decoder.eval().start(memory)
        steps = [decoder.step(column, cache) for column in tokens.split(1, 1)]
        forced = reopened(decoder, settings, tmp_path / "saved")(memory, tokens)
    torch.testing.assert_close(torch.stack(steps, 1), forced, rtol=1e-4, atol=1e-4)
    assert vocabulary.prompt == [2]


@pytest.mark.parametrize("kind", ["openai-gpt", "bert"])
def test_a_model_whose_steps_differ_is_refused(tmp_path, kind):
    with pytest.raises(SimtlError, match=r"other logits step by step.*choose another"):
        load_decoder(published(tmp_path, kind), WIDTH)


@pytest.mark.parametrize("kind", ["gemma3_text", "llama", "bart"])
def test_a_mark_with_no_embedding_gets_one_and_is_never_written(tmp_path, kind):
    source, (memory, tokens) = published(tmp_path, kind, rowless=1), batch()
    decoder, vocabulary, settings = load_decoder(source, WIDTH)
    logits = reopened(decoder, settings, tmp_path / "saved")(memory, tokens)
    assert logits.shape[-1] == vocabulary.size == vocabulary.suppressed[-1] + 1
    torch.testing.assert_close(logits[..., -1], logits[..., :-1].mean(-1))


def test_a_bart_with_a_token_more_than_embeddings_keeps_its_table(tmp_path):
    source = published(tmp_path, "bart", rowless=1)
    bart, vocabulary = load_bart(source, bart_shape(source))
    table = AutoModelForSeq2SeqLM.from_pretrained(source).get_input_embeddings().weight
    assert len(bart.lm_head.weight) == vocabulary.size
    assert torch.equal(bart.lm_head.weight[:-1], table)


def test_another_models_tokenizer_is_refused(tmp_path):
    with pytest.raises(SimtlError, match="the tokenizer that it was trained with"):
        load_decoder(published(tmp_path, "llama", rowless=5), WIDTH)


@pytest.mark.parametrize(
    ("kind", "tied", "modules"),
    [
        ("gpt2", True, "c_attn c_fc c_proj wte"),
        ("gpt2", True, "c_attn lm_head wpe"),
        ("gpt2", False, "wte"),
        ("llama", True, "q_proj embed_tokens"),
        ("llama", True, "embed_tokens lm_head"),
        ("llama", False, "embed_tokens lm_head"),
        ("gemma3_text", True, "embed_tokens"),  # which is scaled
        ("t5", True, "q shared embed_tokens relative_attention_bias"),
    ],
)
def test_the_saved_model_computes_what_its_adapters_did(tmp_path, kind, tied, modules):
    source = published(tmp_path, kind, tie_word_embeddings=tied)
    decoder, _, settings = load_decoder(source, WIDTH)
    before = decoder.eval()(*batch())
    assert torch.equal(with_adapters(decoder, modules.split())(*batch()), before)
    for name, parameter in decoder.named_parameters():
        if ".lora_" in name:
            parameter.data.normal_(std=0.2)
    trained = decoder(*batch())
    saved = reopened(decoder, settings, tmp_path / "saved")(*batch())
    torch.testing.assert_close(saved, trained, rtol=1e-4, atol=1e-4)
    assert not torch.allclose(trained, before, atol=0.01)


def test_an_adapter_that_no_merge_can_keep_is_refused(tmp_path):
    """BART embeds with its head's weights, and so without the head's adapter."""
    source = published(tmp_path, "bart")
    with pytest.raises(ValueError, match="saved model would differ"):
        with_adapters(load_bart(source, bart_shape(source))[0], ["lm_head"], width=32)
    with pytest.raises(ValueError, match="saved model would differ"):
        with_adapters(load_decoder(source, WIDTH)[0], ["embed_positions"])


def test_weights_that_were_read_do_not_hold_their_file(tmp_path):
    """Windows would not replace it. Here, a write shows through a mapping."""
    save_weights({"table": torch.ones(4096)}, path := tmp_path / "weights")
    table = read_weights(path)["table"]
    with path.open("r+b") as file:
        file.seek(-4096, 2)
        file.write(bytes(4096))
    assert table.all()
