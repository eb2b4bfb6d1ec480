"""Training on a published BART: its real tokenizer, in front of a narrow network."""

import shutil
from dataclasses import replace

import pytest
import torch
from transformers import BartConfig, BartForConditionalGeneration

import simtl
from simtl.captioning import Captioner
from simtl.checkpoint import load_checkpoint
from simtl.encoders import FeatureCache
from simtl.encoders.hub import model_file
from simtl.manifest import read_manifest, write_manifest
from simtl.training import read_settings, train
from simtl.training.processes import Processes
from simtl.training.resolving import resolve
from simtl.training.validation import Validation
from tests import toy
from tests.model.test_other_decoders import published

SHAPE = "model.bart={width:32,heads:2,encoder_layers:1,decoder_layers:1,ffn_width:64}"


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    config = {f"{side}_{k}": v for k, v in sizes.items() for side in ("encoder", "decoder")}
    folder = tmp_path_factory.mktemp("bart")
    torch.manual_seed(0)
    BartForConditionalGeneration(BartConfig(d_model=32, **config)).save_pretrained(folder)
    shutil.copy(model_file("facebook/bart-base", "tokenizer.json"), folder)
    return folder


@pytest.fixture(scope="module")
def model(bart, toy_manifest, tmp_path_factory):
    overrides = [f"bart={bart}", SHAPE, "train.epochs=24", "score_test=false"]
    overrides.append("train.pretrained_lr=null")
    return train(toy.settings(toy_manifest, tmp_path_factory.mktemp("run"), *overrides)).model


def test_choosing_among_trained_tokens_gives_the_whole_vocabularys_captions(model):
    whole, sounds = simtl.load(model, precision="fp32"), [toy.sound(k) for k in toy.CAPTIONS]
    decoding = replace(whole.config.decoding, trained_tokens_only=True)
    narrow = Captioner(whole.checkpoint, whole.encoder, decoding)
    assert narrow.generator.vocabulary.size < 40 < 50_000 < whole.generator.vocabulary.size
    said = [[c.text for c in captioner.caption(sounds, toy.RATE)] for captioner in (narrow, whole)]
    assert said[0] == said[1]
    assert len(set(said[0])) == 3


def test_fine_tuning_adds_new_words_and_keeps_the_old(model, toy_manifest, tmp_path):
    clips = [replace(c, captions=("one horse runs",)) for c in read_manifest(toy_manifest)]
    write_manifest(clips, tmp_path / "new.csv")
    overrides = [f"init={model}", SHAPE, "train.epochs=24", "train.lr=2e-2", "score_test=false"]
    overrides += ["decoding.trained_tokens_only=true", "train.pretrained_lr=null"]
    tuned = simtl.load(train(toy.settings(tmp_path / "new.csv", tmp_path / "o", *overrides)).model)
    assert tuned.caption(toy.sound("low"), toy.RATE).text == "one horse runs"
    assert set(simtl.load(model).config.vocabulary["trained"]) < set(
        tuned.config.vocabulary["trained"]
    )


def test_a_published_bart_keeps_its_own_shape_in_any_experiment(bart, toy_manifest, tmp_path):
    small = [argument for argument in toy.TINY if not argument.startswith("model.bart")]
    run = [f"data.manifest={toy_manifest}", f"out={tmp_path}", f"bart={bart}", "score_test=false"]
    assert train(read_settings([*small, *run])).captioner.config.model.bart.width == 32


@pytest.mark.parametrize(
    ("decoder", "rank"), [("google/flan-t5-small", 0), ("distilbert/distilgpt2", 4), (None, 4)]
)
def test_other_decoders_and_lora_open_as_they_were_trained(
    decoder, rank, bart, toy_manifest, tmp_path
):
    chosen = [f"decoder={decoder or bart}", f"lora.rank={rank}", "train.epochs=1"]
    quick = ["train.batch_size=12", "decoding.max_tokens=4", "score_test=false"]
    result = train(toy.settings(toy_manifest, tmp_path, *chosen, *quick))
    captioner = simtl.load(result.model, precision="fp32")
    clips = [clip for clip in result.held_out if clip.split == "val"]
    processes = Processes(toy.settings(toy_manifest, tmp_path), None)
    scores, _ = Validation(clips, FeatureCache(captioner.encoder), processes)(captioner.checkpoint)
    assert scores["loss"] == pytest.approx(result.validation["loss"], rel=1e-4)
    assert not any("lora" in name for name in captioner.model.state_dict())
    shutil.rmtree(tmp_path)  # a gigabyte


def test_a_model_that_writes_no_text_is_refused_as_a_decoder(toy_manifest, tmp_path):
    with pytest.raises(simtl.SimtlError, match=r"does not write text|no token that ends"):
        train(
            toy.settings(toy_manifest, tmp_path, "decoder=sentence-transformers/all-MiniLM-L6-v2")
        )


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """With BART's tokenizer, which can spell the captions."""
    folder = tmp_path_factory.mktemp("llama")
    published(folder, "llama", vocab_size=50_265, tie_word_embeddings=True)
    shutil.copy(model_file("facebook/bart-base", "tokenizer.json"), folder)
    return folder


def prompted(manifest, out, *overrides):
    chosen = ["lora.rank=4", "precision=bf16", "train.gradient_checkpointing=true"]
    quick = ["train.batch_size=12", "train.validations_per_epoch=1", "decoding.max_tokens=4"]
    return toy.settings(manifest, out, *chosen, *quick, "score_test=false", *overrides)


def dtypes(model):
    return {p.dtype for p in model.decoder.language_model.parameters() if p.ndim > 1}


@pytest.fixture(scope="module")
def prompted_run(llama, toy_manifest, tmp_path_factory):
    given = [f"decoder={llama}", "prompt=Describe the sound.", "train.accelerate=false"]
    settings = prompted(toy_manifest, tmp_path_factory.mktemp("prompted"), *given)
    return settings, train(settings)


def test_a_prompted_model_in_bf16_opens_as_it_was_validated(prompted_run):
    settings, result = prompted_run
    captioner = simtl.load(result.model, precision="bf16", accelerate=False)
    clips = [clip for clip in result.held_out if clip.split == "val"]
    validation = Validation(clips, FeatureCache(captioner.encoder), Processes(settings, None))
    assert validation(captioner.checkpoint)[0]["loss"] == result.validation["loss"]
    words = captioner.checkpoint.vocabulary.tokenizer.decode(
        captioner.model.decoder.prompt.tolist()
    )
    assert words == "Describe the sound."
    assert dtypes(captioner.model) == {torch.bfloat16}
    assert dtypes(simtl.load(result.model, precision="fp32").model) == {torch.float32}


def test_a_run_resumes_without_storing_its_frozen_decoder(llama, toy_manifest, tmp_path):
    source = shutil.copytree(llama, tmp_path / "llama")

    def run(name, *overrides):
        given = [f"decoder={source}", "train.monitor=loss", "scst.samples=2", *overrides]
        return train(prompted(toy_manifest, tmp_path / name, *given)).captioner.checkpoint.checksum

    run("parts", "train.epochs=1", "train.gradient_checkpointing=false")
    table_bytes = 50_265 * 32 * 2
    assert (tmp_path / "parts" / "resume.pt").stat().st_size < table_bytes
    run("parts", "scst.epochs=1")
    assert run("parts", "scst.epochs=2") == run("whole", "scst.epochs=2")

    run("changed", "train.epochs=1")
    published(tmp_path / "other", "llama", vocab_size=50_265, initializer_range=0.1)
    shutil.copy(tmp_path / "other" / "model.safetensors", source)
    with pytest.raises(simtl.SimtlError, match="decoder's weights have changed"):
        run("changed")


@pytest.mark.parametrize(
    ("override", "prompt", "dtype"),
    [
        ("lora.rank=0", "Describe the sound.", torch.float32),
        ("precision=fp32", "Describe the sound.", torch.float32),
        ("prompt=Listen", "Listen", torch.bfloat16),
        ("prompt=null", "", torch.bfloat16),
    ],
)
def test_init_keeps_or_changes_the_prompt(
    prompted_run, toy_manifest, tmp_path, override, prompt, dtype
):
    given = [f"init={prompted_run[1].model}", "train.epochs=1", override]
    tuned = load_checkpoint(train(prompted(toy_manifest, tmp_path, *given)).model)
    assert tuned.vocabulary.tokenizer.decode(tuned.model.decoder.prompt.tolist()) == prompt
    assert dtypes(tuned.model) == {dtype}


def test_what_cannot_be_obeyed_is_refused_before_training(bart):
    for decoder in ("bart=null", f"decoder={bart}", "init=builtin"):
        with pytest.raises(simtl.SimtlError, match="BART reads no prompt"):
            resolve(read_settings([decoder, "prompt=Listen"]))
    with pytest.raises(simtl.SimtlError, match="cannot do gradient_checkpointing"):
        read_settings(["train.compile=true", "train.gradient_checkpointing=true"])
