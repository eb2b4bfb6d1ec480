"""The commands of docs/stronger.md and `experiment=clotho-best`, on tiny stand-ins."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from simtl.training import read_settings
from tests import toy
from tests.data.mirrors import serve_audiocaps, serve_clotho
from tests.encoders.standins import write_instructor
from tests.model.test_other_decoders import published

PAGE = Path(__file__).parents[1] / "docs" / "stronger.md"
SIZE = [
    *(each for each in toy.TINY if each.startswith(("model", "decoding", "device", "precision"))),
    *("model.encoder_layers=1", "model.decoder_layers=1", "model.bart.encoder_layers=1"),
    *("bart=null", "data.views=0", "train.epochs=1", "train.validations_per_epoch=1", "logger=csv"),
]
TWO_STAND_INS = "encoder_weights=[random,random]"


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    """A user's home, with AudioCaps' audio where the page puts it, and both downloads."""
    cache = tmp_path / ".cache" / "simtl"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMTL_CACHE", str(cache))
    monkeypatch.setattr("simtl.encoders.text.INSTRUCTOR", str(write_instructor(tmp_path / "t5")))
    with serve_clotho(monkeypatch), serve_audiocaps(monkeypatch, cache / "datasets" / "audiocaps"):
        yield


def commands():
    text = PAGE.read_text("utf-8").replace("\\\n", "")
    return [shlex.split(line) for line in re.findall(r"^\$ simtl (.*)", text, re.MULTILINE)]


def config(run):
    return json.loads(Path(run, "model", "config.json").read_bytes())


@pytest.mark.usefixtures("datasets")
def test_the_page_leads_from_the_papers_run_to_a_language_model_and_a_table(cli, tmp_path):
    stand_ins = {
        "experiment=clotho": ["experiment=clotho", "encoder_weights=random", *SIZE],
        "out=runs/fused": ["out=runs/fused", TWO_STAND_INS],
        "decoder=meta-llama/Llama-2-7b-hf": [f"decoder={published(tmp_path / 'llama', 'llama')}"],
    }
    for command in commands():
        words = (word.replace("~", str(tmp_path)) for word in command)
        result = cli(*(each for word in words for each in stand_ins.get(word, [word])))
        assert result.status == 0, (command, result.err)

    rows = [line.split()[0] for line in result.out.splitlines()[1:7]]
    assert rows == ["paper", "fused", "mixup", "pooled", "llm", "final"]
    assert len({Path("runs", row, "model/model.safetensors").read_bytes() for row in rows}) == 6
    final = config("runs/final")
    encoders = [(each["name"], each["learned"]) for each in final["audio_encoders"]]
    assert encoders == [("convnext", True), ("efficientat-mn10", True)]
    sources = [each["source"] for each in final["training_data"]]
    assert sources == ["clotho", "audiocaps v1", "clotho"]
    assert final["decoder"]["prompt_tokens"]
    assert final["decoding"]["style"] == "clotho"


def test_clotho_best_is_the_steps_that_the_page_says():
    _, *steps, _, _, _, rerank, _ = commands()
    words = (word for command in (*steps, rerank) for word in command)
    changes = [word for word in words if "=" in word and not word.startswith("out=")]
    best = read_settings(["experiment=clotho-best"])
    assert best == read_settings(["experiment=clotho", *changes, f"out={best.out}"])


@pytest.mark.usefixtures("datasets")
def test_clotho_best_learns_from_both_sets_and_scores_all_of_clothos_test_split(cli):
    result = cli("train", "experiment=clotho-best", TWO_STAND_INS, *SIZE, "out=best")
    assert result.status == 0, result.err
    sources = {each["source"]: each["clips"] for each in config("best")["training_data"]}
    assert sources == {"clotho": {"train": 4, "val": 3}, "audiocaps v1": {"train": 4}}
    scores = json.loads(Path("best/scores.json").read_bytes())
    assert (scores["clips"], scores["clips_listed"]) == (3, 3)


@pytest.mark.usefixtures("datasets")
def test_clotho_best_stops_where_none_of_audiocaps_audio_is_there(cli):
    shutil.rmtree(".cache/simtl/datasets/audiocaps")
    result = cli("train", "experiment=clotho-best", TWO_STAND_INS, *SIZE, "out=best")
    assert result.status == 1
    assert result.err.splitlines()[-1].startswith("error: audiocaps v1: no audio for 4 of 4 train")
