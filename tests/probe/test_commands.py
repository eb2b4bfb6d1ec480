"""`simtl probe -o`, then `simtl label` and `load_probe` on what it saved."""

import csv
import io
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from simtl import SimtlError
from simtl.audio import read_audio, write_audio
from simtl.manifest import read_manifest
from simtl.probe import (
    Comparison,
    ProbeModel,
    ProbeSettings,
    Recipe,
    encoder_recipes,
    load_probe,
    methods,
    read_task,
)
from simtl.probe.nets import NetSettings
from tests.probe import tones
from tests.probe.tones import PITCHES, RATE, tone

SINC = NetSettings("sinc", sample_rate=RATE, window=0.5, kernel=65, hop=32, filters=8, epochs=2)


@pytest.fixture(scope="module")
def saved(pitches, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    Comparison(read_task(pitches, fold="1"), [Recipe("log-mel", "mean")]).model().save(folder)
    return folder


def test_a_run_leaves_scores_recall_pictures_vectors_and_a_model(cli, pitches, tmp_path):
    result = cli("probe", pitches, "-o", tmp_path)
    assert result.out.splitlines()[1].split()[:2] == ["log-mel", "1.0000"]
    assert (tmp_path / "recall.csv").read_text().splitlines()[1] == "high,12,1.0000,1.0000"
    assert (tmp_path / "confusion/log-mel.png").read_bytes().startswith(b"\x89PNG")
    with np.load(tmp_path / "vectors.npz", allow_pickle=False) as vectors:
        assert vectors["log-mel"].shape == (36, 64)
        assert vectors["classes"][vectors["targets"][0]].tolist() == ["low"]
    assert load_probe(tmp_path / "model").label(pitches.parent / "35.wav") == ["high"]

    before = (tmp_path / "model/model.safetensors").read_bytes()
    assert "add --overwrite" in cli("probe", pitches, "--fold", 1, "-o", tmp_path).err
    assert (tmp_path / "model/model.safetensors").read_bytes() == before
    assert cli("probe", pitches, "--fold", 1, "-o", tmp_path, "--overwrite").status == 0
    assert (tmp_path / "model/model.safetensors").read_bytes() != before
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize(
    "name", ["predictions.csv", "model/model.safetensors", "confusion/log-mel+deltas.png"]
)
def test_a_file_in_the_way_is_refused_before_any_work(name, cli, pitches, tmp_path, monkeypatch):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    monkeypatch.delattr(Comparison, "_run")
    assert f"{name} already exists" in cli("probe", pitches, "-o", tmp_path).err
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        (Recipe("log-mel", "deltas"), ProbeSettings(window=0.2, join="vote", augment=1)),
        (Recipe("log-mel", "attention"), ProbeSettings(class_weights=True)),
        (Recipe("spectral", "tensor-residual"), ProbeSettings()),
        (Recipe("whisper-tiny", "tensor", "random"), ProbeSettings()),
        (Recipe("sinc", "cnn", net=SINC), ProbeSettings(join="max")),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_saved_model_repeats_its_held_out_posteriors(recipe, settings, pitches, tmp_path):
    task = read_task(pitches, fold="1")
    comparison = Comparison(task, [recipe], settings)
    comparison.model().save(tmp_path)
    model, paths = load_probe(tmp_path), [task.clips[row].path for row in task.scored]
    expected = pytest.approx(comparison.best.posteriors, abs=1e-4)
    assert model.predict(paths) == expected
    assert model.predict([read_audio(path, model.sample_rate) for path in paths]) == expected
    unused = [row for row, use in enumerate(model.uses(task.clips)) if use is None]
    assert unused == task.scored.tolist()


def test_the_released_probe_gives_its_labels(cli):
    released = Path(__file__).parents[1] / "released/0.2.0"
    expected = list(map(json.loads, (released / "labels.jsonl").read_text().splitlines()))
    files = [released / "clips" / record["file_name"] for record in expected]
    options = "--format", "jsonl", "--precision", "fp32"  # auto differs between processors
    lines = cli("label", "--model", released / "probe", *files, *options).out
    for found, record in zip(map(json.loads, lines.splitlines()), expected, strict=True):
        assert found == record | {"probabilities": pytest.approx(record["probabilities"], abs=1e-4)}


def test_a_model_in_the_first_format_still_opens(pitches):
    model = load_probe(Path(__file__).with_name("format-1"))
    labels = [model.label(pitches.parent / f"{number}.wav") for number in (0, 12, 24)]
    assert labels == [["low"], ["middle"], ["high"]]


def test_several_labels_are_learned_scored_and_named(probe, cli, tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(48):
        present = [name for bit, name in enumerate(PITCHES) if number >> bit & 1]
        sounds = [tone(PITCHES[name], 0.5, random, level=0.5) for name in present]
        rows.append([sum(sounds, tone(0, 0.5, random)), ";".join(present)])
    manifest = tones.write_task(tmp_path, ["label"], rows)
    figures = probe(manifest, "-o", tmp_path / "out")["methods"]["log-mel"]
    assert (figures["map"], figures["accuracy"]) == (1, 1)
    files = (tmp_path / "0.wav", tmp_path / "5.wav")
    lines = cli("label", "--model", tmp_path / "out/model", *files, "--format", "jsonl").out
    assert [sorted(json.loads(x)["labels"]) for x in lines.splitlines()] == [[], ["high", "low"]]
    assert "names one class" in cli("probe", manifest, "--method", "tensor").err


def test_class_weights_raise_the_recall_of_a_rare_class(tmp_path):
    random = np.random.default_rng(0)
    rows = [[tone(300, 0.1, random), "rare" if n % 8 == 0 else "common"] for n in range(80)]
    task = read_task(tones.write_task(tmp_path, ["label"], rows))
    recalls, priors = [], []
    for balanced in (False, True):
        settings = ProbeSettings(class_weights=balanced)
        settings.linear.c = 1e-3
        comparison = Comparison(task, encoder_recipes(["log-mel"], ["mean"]), settings)
        recalls.append(comparison.best.scores.recall[1])
        priors.append(comparison.model().prior[1])
    assert recalls[0] == 0 < recalls[1]
    assert priors == [1 / 8, 1 / 2]


def test_a_timeline_says_when_an_event_happens(cli, saved, tmp_path):
    random = np.random.default_rng(5)
    parts = [tone(PITCHES[name], length, random) for name, length in [("low", 3), ("high", 1)]]
    write_audio(tmp_path / "=long.wav", np.concatenate([*parts, parts[0]]) / 2, RATE)
    options = ("--timeline", "--window", 0.5, "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(cli("label", "--model", saved, tmp_path, *options).out)))
    high = [row for row in rows if row["label"] == "high"]
    assert 2.75 <= float(high[0]["start"]) <= 3 and 4 <= float(high[-1]["end"]) <= 4.25
    assert (rows[0]["file_name"], float(rows[-1]["end"])) == ("./=long.wav", 7)


def test_a_bad_file_costs_only_its_own_label(cli, saved, pitches):
    result = cli("label", "--model", saved, "absent.wav", pitches.parent / "0.wav")
    assert result.status == 1
    assert "absent.wav" in result.err and result.out.startswith("0.wav: low (")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "newer simtl"),
        ({"classes": ["a"]}, "damaged"),
        ({"recipe": None}, "damaged"),
        ({"settings": {"window": "long"}}, "damaged"),
        ({"prior": ["a", "b", "c"]}, "damaged"),
        ({"encoder_fingerprint": "other"}, "other 'log-mel' weights"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(change, message, saved, tmp_path):
    config = shutil.copytree(saved, tmp_path / "model") / "probe.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(SimtlError, match=message):
        load_probe(tmp_path / "model")


@pytest.mark.parametrize("name", ["model.safetensors", "seen_audio.json"])
def test_a_model_with_a_garbled_file_is_refused(name, saved, tmp_path):
    file = shutil.copytree(saved, tmp_path / "model") / name
    file.write_bytes(b"null" if "json" in name else file.read_bytes()[:-40] + b"\xff" * 40)
    with pytest.raises(SimtlError, match="damaged"):
        load_probe(tmp_path / "model")


def test_weights_whose_second_half_is_zeros_are_refused(saved, tmp_path):
    file = shutil.copytree(saved, tmp_path / "model") / "model.safetensors"
    half = file.stat().st_size // 2
    file.write_bytes(file.read_bytes()[:-half] + bytes(half))
    with pytest.raises(SimtlError, match="does not match its checksum"):
        load_probe(tmp_path / "model")


def test_labels_go_to_a_file_that_is_kept_and_a_second_run_predicts_nothing(
    cli, saved, pitches, tmp_path, monkeypatch
):
    output, command = tmp_path / "labels.csv", ("label", "--model", saved, pitches.parent)
    assert cli(*command, "-o", output).status == 0
    expected = cli(*command, "--format", "csv").out.splitlines()
    assert "add --overwrite" in cli(*command, "-o", output).err
    assert cli("label", "--model", saved, "absent.wav", "-o", output, "--overwrite").status == 1
    assert output.read_text().splitlines() == expected
    monkeypatch.delattr(ProbeModel, "windows")
    assert cli(*command, "-o", tmp_path / "again.csv").status == 0
    assert (tmp_path / "again.csv").read_bytes() == output.read_bytes()


def test_a_stopped_comparison_trains_no_network_twice(pitches, monkeypatch):
    trained, train = [], methods.train_net
    monkeypatch.setattr(methods, "train_net", lambda *a: trained.append(a) or train(*a))
    recipe, task = Recipe("sinc", "cnn", net=replace(SINC, seed=7)), read_task(pitches, fold="1")
    first, second = (Comparison(task, [recipe]).best.posteriors for _ in range(2))
    assert len(trained) == 1 and np.array_equal(first, second)
    Comparison(read_task(pitches, fold="2"), [recipe])
    Comparison(task, [replace(recipe, net=replace(SINC, seed=8))])
    assert len(trained) == 3


@pytest.mark.parametrize("clip", ["dog.wav", np.zeros(16_000)], ids=["path", "array"])
def test_predict_takes_a_list(clip, saved):
    with pytest.raises(SimtlError, match="a list of clips"):
        load_probe(saved).predict(clip)


def test_what_needs_the_extra_says_so_in_one_line(cli, saved, pitches, tmp_path, monkeypatch):
    config = shutil.copytree(saved, tmp_path / "spectral") / "probe.json"
    config.write_text(config.read_text().replace('"log-mel"', '"spectral"'))
    monkeypatch.setitem(sys.modules, "librosa", None)
    clip = pitches.parent / "0.wav"
    assert cli("label", "--model", saved, clip).status == 0
    for result in (cli("probe", pitches), cli("label", "--model", config.parent, clip)):
        assert "needs librosa" in result.err and 'run pip install "librosa>=' in result.err


def test_a_network_that_cannot_be_built_is_refused_before_any_training(cli, pitches, monkeypatch):
    monkeypatch.delattr(Comparison, "_run")
    assert "fewer filters" in cli("probe", pitches, "--method", "cnn", "--set", "filters=500").err


def test_a_network_is_set_from_the_command_line_and_its_filters_drawn(probe, pitches, tmp_path):
    (tmp_path / "tiny.yaml").write_text("sample_rate: 2048\nkernel: 64\nhop: 32\nfilters: 8\n")
    options = ("--front-end", "orthsinc", "--set", "epochs=1", "--window", 0.5, "--fold", 2)
    result = probe(pitches, "--experiment", tmp_path / "tiny.yaml", *options, "-o", tmp_path)
    assert 0 < result["methods"]["orthsinc+cnn"]["by_round"]["filter_correlation"][0] < 1
    assert (tmp_path / "filters/orthsinc+cnn.png").is_file()
    model = load_probe(tmp_path / "model")
    assert (model.net.settings.epochs, model.window, model.sample_rate) == (1, 0.5, 2048)
    assert model.uses(read_manifest(pitches)).count(None) == result["clips"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--encoder", "wisper"), "unknown audio encoder 'wisper'"),
        (("--pooling", "median"), "unknown pooling 'median'"),
        (("--set", "epochs=3"), "no network was asked for"),
        (("--set", "mel.bands=many"), "mel.bands=many"),
        (("--method", "cnn", "--set", "[=1"), "[=1"),
        (("--window", "nan"), "window=nan is out of range"),
        (("--split", "test"), "leave out --split"),
    ],
)
def test_a_mistaken_option_gets_one_line(options, message, cli, pitches):
    result = cli("probe", pitches, *options)
    assert result.status == 1
    assert message in result.err and result.err.count("\n") == 1


def test_labels_never_replace_their_manifest(cli, saved, pitches):
    before, result = (
        pitches.read_text(),
        cli("label", "--model", saved, pitches, "-o", pitches, "--overwrite"),
    )
    assert "one of the inputs" in result.err and pitches.read_text() == before
