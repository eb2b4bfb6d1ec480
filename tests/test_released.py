"""What 0.2.0 stored opens whole."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch

import simtl
from simtl.checkpoint import load_checkpoint, save_checkpoint
from simtl.training import train
from tests import toy

RELEASED = Path(__file__).with_name("released") / "0.2.0"
STOPPED = [
    "model.bart={width:16,heads:2,decoder_layers:1,ffn_width:16}",
    *("model.kernel=5", "train.epochs=40", "train.batch_size=6"),
    *("train.cycle_epochs=80", "train.patience=40"),
]


@pytest.mark.parametrize("accelerate", [True, False])
def test_a_captioner_gives_the_same_captions_and_scores(accelerate):
    captioner = simtl.load(RELEASED / "captioner", precision="fp32", accelerate=accelerate)
    for name, expected in json.loads((RELEASED / "captions.json").read_text()).items():
        found = captioner.caption(RELEASED / "clips" / name).top()
        assert [caption.text for caption in found] == [text for text, _ in expected]
        assert [c.score for c in found] == pytest.approx([s for _, s in expected], abs=1e-4)


def test_a_stopped_run_finishes_where_it_now_lies_as_it_would_have(tmp_path):
    moved = shutil.copytree(RELEASED, tmp_path / "moved")
    train(toy.settings(moved / "clips.csv", moved / "stopped", *STOPPED))
    found = (moved / "stopped" / "predictions.csv").read_text()
    assert found == (RELEASED / "finished-predictions.csv").read_text()
    with (moved / "stopped" / "logs" / "metrics.csv").open() as file:
        steps = [int(row["step"]) for row in csv.DictReader(file) if row["loss"]]
    assert steps == list(range(1, 81))


def test_every_moment_of_a_stopped_run_finds_its_own_weights():
    from simtl.training.state import upgraded

    plan = toy.settings("clips.csv", "out", *STOPPED).train
    state = upgraded(torch.load(RELEASED / "stopped" / "resume.pt"), plan)
    for name, moments in state["moments"].items():
        weights = state["weights"][name.replace("twin", "translator")]
        assert moments["exp_avg"].shape == weights.shape
        if name.endswith(("whole.key.bias", "k_proj.bias")):  # a softmax ignores them
            assert moments["exp_avg_sq"].max() < 1e-14, name


@pytest.mark.parametrize("saved_again", [False, True], ids=["format 1", "format 2"])
def test_weights_whose_second_half_is_zeros_are_refused(tmp_path, saved_again):
    folder = shutil.copytree(RELEASED / "captioner", tmp_path / "model")
    if saved_again:
        save_checkpoint(load_checkpoint(folder), folder)
        load_checkpoint(folder)
    data = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(simtl.SimtlError, match="checksum" if saved_again else "blank"):
        load_checkpoint(folder)
