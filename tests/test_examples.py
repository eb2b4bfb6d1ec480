import runpy
import shutil
import sys
from pathlib import Path

import pytest

import simtl
from simtl.manifest import Clip, write_manifest
from tests import toy

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capsys.readouterr()
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_own_loop_teaches_a_new_caption(example, toy_model, toy_manifest, tmp_path):
    taught, low = "static hisses deep and low", toy_manifest.parent / "train/low0.wav"
    copies = [shutil.copy(low, tmp_path / f"{number}.wav") for number in range(128)]  # 4 batches
    manifest = tmp_path / "clips.csv"
    write_manifest([Clip(path, (taught,), split="train") for path in copies], manifest)
    lines = example("own_loop", toy_model, manifest, tmp_path / "model")
    losses = [float(line.split()[-1]) for line in lines]
    assert losses[-1] < 0.8 * losses[0]
    assert simtl.load(tmp_path / "model").caption(low).text == taught


def test_new_loss(example, toy_manifest, tmp_path):
    example(
        "new_loss",
        *toy.TINY,
        f"data.manifest={toy_manifest}",
        f"out={tmp_path}",
        "score_test=false",
    )
    assert "alignment_loss" in (tmp_path / "logs" / "metrics.csv").read_text()


def test_attention_maps(example, toy_model, toy_manifest):
    rows = [
        line.split()
        for line in example("attention_maps", toy_model, toy_manifest.parent / "val/low0.wav")
    ]
    assert "hums" in [row[0] for row in rows]
    assert [sum(map(float, row[1:])) for row in rows] == pytest.approx([1] * len(rows), abs=0.03)


def test_gpt2_decoder(example, toy_manifest, tmp_path):
    [caption] = example("gpt2_decoder", toy_manifest, tmp_path, 1)
    assert (
        caption == simtl.load(tmp_path / "model").caption(toy_manifest.parent / "val/low0.wav").text
    )
    shutil.rmtree(tmp_path)  # two gigabytes


def test_lora(example, toy_model, toy_manifest):
    clip = toy_manifest.parent / "val/low0.wav"
    before, after = example("lora", toy_model, clip, "loud static is hissing")
    assert "hums" in before
    assert after == "after: loud static is hissing"
