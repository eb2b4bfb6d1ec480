import copy
import json
import pickle
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from simtl import SimtlError
from simtl.checkpoint import open_checkpoint
from simtl.decoding import DecodingConfig
from simtl.model import ModelConfig
from simtl.training import Settings
from simtl.training.resolving import recorded_settings, resolve

RELEASED = Path(__file__).parents[1] / "released"
SMALL = str(RELEASED / "0.2.0" / "captioner")


def assigned():
    settings = Settings()
    settings.init, settings.model.dropout, settings.decoding.samples = "builtin", 0.1, 0
    return settings


def replaced():
    settings = Settings(init="builtin")
    model, decoding = replace(settings.model, dropout=0.1), replace(settings.decoding, samples=0)
    return replace(settings, model=model, decoding=decoding)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Settings.from_dict(
            {"init": "builtin", "model.dropout": 0.1, "decoding": {"samples": 0}}
        ),
        lambda: Settings(
            init="builtin", model=ModelConfig(dropout=0.1), decoding=DecodingConfig(samples=0)
        ),
        lambda: Settings(init="builtin").updated({"model.dropout": 0.1, "decoding.samples": 0}),
        assigned,
        replaced,
        lambda: copy.deepcopy(assigned()),
        lambda: pickle.loads(pickle.dumps(assigned())),
    ],
)
def test_a_default_that_a_program_asks_for_wins_over_the_parents_value(make):
    assert make().given() == {"init", "model.dropout", "decoding.samples"}
    settings, parent = resolve(make()), open_checkpoint("builtin").config
    assert parent.model.dropout != 0.1 and parent.decoding.samples
    assert settings.model == replace(parent.model, dropout=0.1)
    assert settings.decoding == replace(parent.decoding, samples=0)
    assert (settings.encoder, settings.bart) == (parent.audio_encoders[0].name, None)
    assert resolve(settings) == settings == recorded_settings(asdict(settings))
    assert "_given" not in json.dumps(asdict(settings))


@pytest.mark.parametrize("init", ["builtin", SMALL])
def test_every_small_model_is_adapted_at_one_rate(init):
    assert resolve(Settings(init=init)).train.lr == 1e-3
    assert resolve(Settings.from_dict({"init": init, "train.lr": 3e-5})).train.lr == 3e-5


def test_a_model_of_the_papers_width_keeps_the_papers_rate(tmp_path):
    config = json.loads(Path(SMALL, "config.json").read_text())
    config["model"]["bart"]["width"] = 768
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert resolve(Settings(init=str(tmp_path))).train == Settings().train


@pytest.mark.parametrize(
    ("name", "value"),
    [("model.steps", 32), ("bart", "facebook/bart-base"), ("decoder", "openai-community/gpt2")],
)
def test_what_the_parent_cannot_change_is_refused(name, value):
    with pytest.raises(SimtlError, match=f"another kind of model .{name} was .*, not {value}"):
        resolve(Settings.from_dict({"init": "builtin", name: value}))


@pytest.fixture
def bart(tmp_path):
    sizes = {"d_model": 48, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 96}
    sizes |= {"encoder_attention_heads": 3, "decoder_attention_heads": 3}
    config = {"model_type": "bart", "max_position_embeddings": 1024} | sizes
    (tmp_path / "config.json").write_text(json.dumps(config))
    return str(tmp_path)


@pytest.mark.parametrize("name", ["bart", "decoder"])
def test_a_pretrained_barts_shape_is_taken_and_another_is_refused(bart, name):
    settings = resolve(Settings.from_dict({name: bart}))
    assert (settings.model.bart.width, settings.model.bart.heads) == (48, 3)
    assert (settings.bart, settings.decoder).count(None) == 1
    assert resolve(settings) == settings
    with pytest.raises(SimtlError, match=r"model\.bart\.width was 48, not 768"):
        resolve(Settings.from_dict({name: bart, "model.bart.width": 768}))


def old_record(**changes):
    """As 0.3.0 wrote it."""
    flat = Settings().flat() | {name.replace("__", "."): value for name, value in changes.items()}
    del flat["train.accelerate"]
    return flat


def test_an_old_record_gives_what_ran(bart):
    ran = recorded_settings(old_record(init="builtin", init_except=["model.dropout"]))
    assert (ran.encoder, ran.bart, ran.model.steps) == ("yamnet-tags", None, 8)
    assert (ran.model.dropout, ran.decoding.samples, ran.train.lr) == (0.1, 8, 3e-5)
    assert recorded_settings(old_record(bart=bart, model__bart__width=192)).model.bart.width == 48


@pytest.mark.parametrize("record", sorted(RELEASED.rglob("run.json")))
def test_a_released_record_describes_its_model(record):
    settings = recorded_settings(json.loads(record.read_text())["settings"])
    assert settings.model == open_checkpoint(record.parent / "model").config.model
