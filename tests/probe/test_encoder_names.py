"""`simtl probe` takes every way of naming an encoder, and its saved model reopens it."""

import json

import pytest

from simtl.probe import load_probe
from tests.encoders.standins import write_speech_model


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (("--encoder", "models/a", "--encoder-layer", "0,mix"), ["models/a@0", "models/a@mix"]),
        (
            ("--encoder", "[efficientat,models/a]", "--encoder-weights", "[random,null]"),
            ["[efficientat,models/a]"],
        ),
    ],
)
def test_folders_layers_and_lists(cli, pitches, tmp_path, monkeypatch, options, names):
    write_speech_model(tmp_path / "models/a", "wavlm")
    monkeypatch.chdir(tmp_path)
    result = cli("probe", pitches, *options, "--pooling", "mean", "--fold", 1, "-o", "run")
    assert result.status == 0, result.err
    assert [line.split()[0] for line in result.out.splitlines() if "models/" in line] == names

    monkeypatch.chdir(tmp_path / "run")
    model = load_probe("model")
    assert model.recipe.name in names
    assert (
        model.encoder.fingerprint
        == json.loads((tmp_path / "run/model/probe.json").read_text())["encoder_fingerprint"]
    )
    assert model.label(pitches.parent / "35.wav") == ["high"]
