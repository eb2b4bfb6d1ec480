"""Training on a published BART: its real tokenizer, in front of a narrow network."""

import shutil
from dataclasses import replace

import pytest
import torch
from transformers import BartConfig, BartForConditionalGeneration

import simtl
from simtl.captioning import Captioner
from simtl.encoders.hub import model_file
from simtl.manifest import read_manifest, write_manifest
from simtl.training import train
from tests import toy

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
    overrides.append("decoding.trained_tokens_only=true")
    tuned = simtl.load(train(toy.settings(tmp_path / "new.csv", tmp_path / "o", *overrides)).model)
    assert tuned.caption(toy.sound("low"), toy.RATE).text == "one horse runs"
    assert set(simtl.load(model).config.vocabulary["trained"]) < set(
        tuned.config.vocabulary["trained"]
    )


def test_a_shape_that_the_published_bart_lacks_is_refused(bart, toy_manifest, tmp_path):
    with pytest.raises(simtl.SimtlError, match="bart=null"):
        train(toy.settings(toy_manifest, tmp_path, f"bart={bart}", "model.bart.width=64"))
