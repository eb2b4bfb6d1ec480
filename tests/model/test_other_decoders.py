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
from simtl.checkpoint.pretrained import (
    bart_shape,
    empty_decoder,
    load_bart,
    load_decoder,
    prompt_tokens,
)
from simtl.checkpoint.weights import read_weights, save_weights
from simtl.model.decoder import checkpoint_gradients, same_logits, trial_logits
from simtl.model.lora import add_lora, merged, merged_weights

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
    record = {"config": settings, "prompt_tokens": decoder.prompt.tolist()}
    plain = empty_decoder(json.loads(json.dumps(record)), WIDTH, decoder.vocabulary)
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


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["openai-gpt", "bert"])
def test_a_model_whose_steps_differ_is_refused(tmp_path, kind, dtype):
    with pytest.raises(SimtlError, match=r"other logits step by step.*choose another"):
        load_decoder(published(tmp_path, kind), WIDTH, dtype)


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
    with merged(decoder):
        torch.testing.assert_close(decoder(*batch()), saved)


@pytest.mark.parametrize(
    ("kind", "modules"),
    [
        ("gpt2", "c_attn wte"),
        ("llama", "q_proj v_proj"),
        ("gemma3_text", "q_proj lm_head"),
        ("mamba", "in_proj"),
        ("t5", "q v"),
        ("bart", "q_proj"),
    ],
)
def test_in_bf16_a_merged_model_is_the_saved_one_to_the_bit(tmp_path, kind, modules):
    decoder, _, settings = load_decoder(published(tmp_path, kind), WIDTH, torch.bfloat16)
    decoder.set_prompt([5, 6, 7])
    for parameter in with_adapters(decoder, modules.split()).language_model.parameters():
        frozen_matrix = parameter.ndim > 1 and not parameter.requires_grad
        assert parameter.dtype == (torch.bfloat16 if frozen_matrix else torch.float32)
        if parameter.requires_grad:
            parameter.data.normal_(std=0.05)
    trained, saved = decoder(*batch()), reopened(decoder, settings, tmp_path / "saved")
    with merged(decoder), torch.no_grad():
        assert torch.equal(decoder(*batch()), saved(*batch()))
    assert torch.equal(decoder(*batch()), trained)
    assert same_logits(*trial_logits(saved, WIDTH, [2, 4, 3]))
    with torch.no_grad():
        memory, tokens = batch()
        cache = saved.start(memory)
        steps = torch.stack([saved.step(column, cache) for column in tokens.split(1, 1)], 1)
    torch.testing.assert_close(steps, trained, rtol=0.05, atol=0.1 * trained.std().item())


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_a_prompt_is_read_as_transformers_reads_that_text(tmp_path, kind):
    decoder, vocabulary, _ = load_decoder(published(tmp_path, kind), WIDTH)
    model, (memory, tokens) = decoder.eval().language_model, batch()
    decoder.set_prompt(ids := prompt_tokens("a siren wails", vocabulary, model.config, 30))
    audio, embed = decoder.norm(decoder.adapter(memory)), model.get_input_embeddings()
    words = embed(torch.tensor([ids, ids]))
    if kind == "t5":
        output = model(inputs_embeds=torch.cat([audio, words], 1), decoder_input_ids=tokens)
    else:
        parts = [audio, embed(tokens[:, :1]), words, embed(tokens[:, 1:])]
        output = model(inputs_embeds=torch.cat(parts, 1))
    assert vocabulary.decode(ids).strip() == "a siren wails"
    torch.testing.assert_close(decoder(memory, tokens), output.logits[:, -7:])


def test_a_prompt_that_leaves_no_room_is_refused(tmp_path):
    decoder, vocabulary, _ = load_decoder(published(tmp_path, "gpt2", n_positions=32), WIDTH)
    with pytest.raises(SimtlError, match="has 3 tokens, and the decoder has room for 2"):
        prompt_tokens("a siren wails", vocabulary, decoder.language_model.config, 30)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("kind", ["gpt2", "llama", "mamba", "t5", "bart"])
def test_checkpointing_holds_less_and_gives_the_same_gradients(tmp_path, kind, training):
    source = published(tmp_path, kind)
    if kind == "bart":
        decoder, width = load_bart(source, bart_shape(source), dropout=0.1)[0], 32
    else:
        decoder, width = load_decoder(source, WIDTH)[0], WIDTH

    def backward():
        torch.manual_seed(0)
        held = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: held.append(t) or t, lambda t: t):
            logits = decoder.train(training)(torch.randn(2, 6, width), batch()[1])
        return len(held), torch.autograd.grad(logits.square().sum(), list(decoder.parameters()))

    held, gradients = backward()
    checkpoint_gradients(decoder)
    fewer, recomputed = backward()
    assert fewer < held / 2
    torch.testing.assert_close(recomputed, gradients)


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
