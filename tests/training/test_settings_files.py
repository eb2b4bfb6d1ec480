import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from simtl import SimtlError
from simtl.configs import read_yaml
from simtl.training import Settings, read_settings
from simtl.training.resolving import absolute_paths, recorded_settings, resolve
from tests import toy


def read(*overrides, **options):
    return read_settings(list(map(str, overrides)), **options)


@pytest.mark.parametrize(
    "base",
    [
        "defaults: [small]",
        "defaults: [/experiment/small, _self_]",
        "defaults:\n  - experiment: small",
        "defaults:\n  - train\n  - override /experiment: small",
        "\N{ZERO WIDTH NO-BREAK SPACE}experiment: small",
    ],
)
def test_a_file_builds_on_a_shipped_experiment(tmp_path, base):
    path = tmp_path / "my ${run}, a=b.yaml"
    path.write_text(f"{base}\ntrain: {{lr: 2e-3}}\nmodel.kernel: 3\nseed: 4\nout: runs/${{seed}}\n")
    expected = read("experiment=small", "train.lr=2e-3", "model.kernel=3", "seed=5")
    expected.out = str(tmp_path / "runs" / "5")
    assert read(path, "seed=5") == expected
    assert not read(path, "ablation=bart").model.translator


def test_a_file_builds_on_its_neighbour(tmp_path):
    (tmp_path / "base.yaml").write_text("defaults: [small, {ablation: bart}]\nseed: 3\n")
    (tmp_path / "mine.yaml").write_text("defaults: [base]\ntrain: {epochs: 2}\n")
    expected = read("experiment=small", "ablation=bart", "seed=3", "train.epochs=2")
    assert read(tmp_path / "mine.yaml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {rate: 1}", "mine.yaml: there is no such setting as 'train.rate'"),
        ("hydra: {sweeper: {n_trials: 3}}", "does not use hydra.sweeper"),
        ("defaults: [{override /hydra/sweeper: optuna}]", "no hydra/sweeper/optuna: leave it out"),
        ("", "not a file of settings"),
        ("42", "not a file of settings"),
        ("seed 3", "not a file of settings"),
        ("seed: 3\nseed: 4", "duplicate key seed"),
        ("seed: ${nothing}", "seed: Interpolation key 'nothing' not found"),
        ("train: {lr: 7}", "train.lr=7.0 is out of range"),
        ("train: [", "not a file of settings"),
        ("- a list", "not a file of settings"),
        ("defaults: [smal]", "there is no experiment/smal"),
    ],
)
def test_a_wrong_file_gets_one_line(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(SimtlError, match=message) as caught:
        read(tmp_path / "mine.yaml")
    assert "\n" not in str(caught.value)


def test_config_dir_adds_experiments(cli, tmp_path):
    (folder := tmp_path / "my, configs" / "experiment").mkdir(parents=True)
    (folder / "mine.yaml").write_text("# @package _global_\ndefaults: [small]\nseed: 9\n")
    assert read("experiment=mine", config_dir=str(folder.parent)) == read(
        "experiment=small", "seed=9"
    )
    assert (
        "seed: 9 " in cli("train", "--config-dir", folder.parent, "experiment=mine", "--show").out
    )


def test_show_describes_every_setting_and_reads_back(cli, tmp_path):
    overrides = ["experiment=small", "data.manifest=a: ${b}, #c.csv"]
    shown = cli("train", *overrides, "--show").out
    assert all(declared.metadata["description"] in shown for *_, declared in Settings().walk())
    (tmp_path / "shown.yaml").write_text(shown)
    assert read(tmp_path / "shown.yaml") == absolute_paths(read(*overrides))


ADAPTING = "init: builtin\nmodel: {dropout: 0.1}\ndecoding: {samples: 0, temperature: 1.0}\n"


@pytest.mark.parametrize("base", ["", "defaults: [adapt]", "defaults: [small]"])
def test_a_file_wins_over_init_which_wins_over_the_experiment(cli, tmp_path, base):
    (tmp_path / "mine.yaml").write_text(f"{base}\n{ADAPTING}")
    (tmp_path / "shown.yaml").write_text(cli("train", tmp_path / "mine.yaml", "--show").out)
    shown = read_yaml(tmp_path / "shown.yaml")
    expected = {"model.dropout": 0.1, "decoding.samples": 0, "decoding.temperature": 1.0}
    expected |= {"encoder": "yamnet-tags", "model.steps": 8, "model.pooling": "mean"}
    expected |= {"bart": None, "train.lr": 1e-3}
    assert {name: shown[name] for name in expected} == expected


def test_a_row_wins_over_the_file_and_the_command_line_over_both(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("ablation: bart\nmodel: {translator: true}\ntrain:")
    assert not read(path).model.translator
    assert read(path, "model.translator=true").model.translator
    assert read(path, "ablation=momentum", "experiment=small") == read("experiment=small")


def test_a_named_experiment_keeps_its_recipe_with_a_small_model():
    assert resolve(read("init=builtin")).train.lr == 1e-3
    assert resolve(read("init=builtin", "experiment=paper")).train.lr == 3e-5
    assert read("init=builtin", "decoding.candidates=both").decoding.samples == 8


def test_a_path_in_a_file_is_relative_to_that_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("proj/base", "proj/minilm", "proj/builtin", "proj/yamnet", "gpt2"):
        Path(folder).mkdir(parents=True)
    Path("proj/base/b.yaml").write_text("data: {extra: [e.csv, ~/h.csv, /r.csv]}")
    Path("proj/p.yaml").write_text(
        "defaults: [small, base/b]\ndata: {manifest: m.csv}\n"
        "text_encoder: minilm\nbart: facebook/bart-base\ndecoder: gpt2"
    )
    settings = read("proj/p.yaml", "encoder_weights=w.pt")
    assert settings.data.manifest == "proj/m.csv"
    assert settings.data.extra == ["proj/base/e.csv", str(Path.home() / "h.csv"), "/r.csv"]
    assert (settings.text_encoder, settings.decoder) == ("proj/minilm", "proj/gpt2")
    assert (settings.bart, settings.encoder_weights) == ("facebook/bart-base", "w.pt")
    assert settings.out == "checkpoints/small"
    for line, expected in {
        "init: builtin": "builtin",
        "encoder: yamnet": "yamnet",
        "encoder: minilm": "proj/minilm",
        "encoder_weights: yamnet": "proj/yamnet",
    }.items():
        Path("proj/q.yaml").write_text(line)
        assert getattr(read("proj/q.yaml"), line.partition(":")[0]) == expected


@pytest.mark.parametrize("record", sorted(Path(__file__).parents[1].glob("released/**/run.json")))
def test_a_released_record_is_a_file_of_settings(record):
    recorded = recorded_settings(json.loads(record.read_text())["settings"])
    assert resolve(read(record)) == replace(recorded, out=str(record.parent))


def test_the_reference_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "settings_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["reference"]()


def test_a_runs_record_repeats_it_from_any_folder(cli, toy_manifest, tmp_path, monkeypatch):
    data = shutil.copytree(toy_manifest.parent, tmp_path / "a, ${b}")
    monkeypatch.chdir(data)
    first = cli(
        "train", *toy.TINY, "data.manifest=manifest.csv", "out=../${one}", "score_test=false"
    )
    assert first.status == 0, first.err
    assert [line.partition(":")[0] for line in first.err.splitlines()[:3]] == [
        "device",
        "clips",
        "parameters",
    ]
    monkeypatch.chdir(tmp_path)
    assert cli("train", "${one}/run.json", "out=two").status == 0
    one, two = ((tmp_path / n / "model/model.safetensors").read_bytes() for n in ("${one}", "two"))
    assert one == two
    assert "already trained" in cli("train", "${one}/run.json").err
    assert len(json.loads((tmp_path / "two/run.json").read_text())["code"]["source"]) == 16


def test_settings_load_from_a_dict():
    settings = Settings.from_dict({"train": {"lr": "1e-3"}, "data.extra": ["a.csv"], "out": 7})
    expected = Settings(out="7")
    expected.train.lr, expected.data = 1e-3, replace(expected.data, extra=["a.csv"])
    assert settings == expected
    with pytest.raises(SimtlError, match=r"model\.bart\.width=7 cannot be cut"):
        Settings.from_dict({"model.bart.width": 7})
