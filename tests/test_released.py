"""What earlier releases stored opens whole."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import simtl
from simtl.checkpoint import load_checkpoint, save_checkpoint
from simtl.training import train
from tests import toy

V2, V3 = (Path(__file__).with_name("released") / version for version in ("0.2.0", "0.3.0"))
STOPPED = [
    "model.bart={width:16,heads:2,decoder_layers:1,ffn_width:16}",
    *("model.kernel=5", "train.epochs=40", "train.batch_size=6"),
    *("train.cycle_epochs=80", "train.patience=40"),
]


def read_json(path):
    return json.loads(path.read_text())


def read_log(path):
    with path.open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


def assert_captions(captioner, clips, expected, tolerance=1e-4):
    for name, ranked in expected.items():
        scores = {caption.text: caption.score for caption in captioner.caption(clips / name).top()}
        assert scores == pytest.approx(dict(ranked), abs=tolerance), name


@pytest.mark.parametrize("accelerate", [True, False])
def test_a_captioner_of_0_2_gives_the_same_captions_and_scores(accelerate):
    captioner = simtl.load(V2 / "captioner", precision="fp32", accelerate=accelerate)
    assert_captions(captioner, V2 / "clips", read_json(V2 / "captions.json"))


@pytest.mark.parametrize("model", ["stopped/model", "whisper-tags", "yamnet-tags"])
def test_a_captioner_of_0_3_gives_the_same_captions_and_scores(model, request):
    weights = None
    if model == "yamnet-tags":
        weights = request.getfixturevalue("shared") / "data/yamnet/yamnet.tflite"
    captioner = simtl.load(V3 / model, precision="fp32", encoder_weights=weights)
    assert_captions(captioner, V3 / "clips", read_json(V3 / "captions.json")[model])
    if model.endswith("tags"):
        scores = captioner.features(V3 / "clips/low-then-noise.wav").values.float().numpy()
        assert scores == pytest.approx(np.load(V3 / f"{model}.npy"), abs=1e-4)


def test_a_stopped_run_of_0_2_finishes_where_it_now_lies_as_it_would_have(tmp_path):
    moved = shutil.copytree(V2, tmp_path / "moved")
    train(toy.settings(moved / "clips.csv", moved / "stopped", *STOPPED))
    predictions = (moved / "stopped/predictions.csv").read_text()
    assert predictions == (V2 / "finished-predictions.csv").read_text()
    log = read_log(moved / "stopped/logs/metrics.csv")
    assert [row["step"] for row in log if "loss" in row] == list(range(1, 81))


def test_a_stopped_run_of_0_3_goes_on_step_for_step_as_if_unbroken(cli, tmp_path):
    moved = shutil.copytree(V3, tmp_path / "moved")
    run, before = moved / "stopped", read_log(V3 / "stopped/logs/metrics.csv")
    done = cli("train", V3 / "stopped.yaml", f"data.manifest={moved}/clips.csv", f"out={run}")
    assert done.status == 0, done.err

    log, unbroken = read_log(run / "logs/metrics.csv"), read_log(V3 / "finished/metrics.csv")
    assert log[: len(before)] == before  # with their times, so no step was taken again
    for row, expected in zip(log, unbroken, strict=True):
        del expected["time"]
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert sorted(path.name for path in run.glob("best/step-*")) == ["step-78", "step-80"]
    assert (run / "predictions.csv").read_text() == (V3 / "finished/predictions.csv").read_text()
    captioner = simtl.load(run / "model", precision="fp32")
    assert_captions(captioner, V3 / "clips", read_json(V3 / "finished/captions.json"), 1e-3)


def test_every_moment_of_a_stopped_run_finds_its_own_weights():
    from simtl.training.state import upgraded

    plan = toy.settings("clips.csv", "out", *STOPPED).train
    state = upgraded(torch.load(V2 / "stopped" / "resume.pt"), plan)
    for name, moments in state["moments"].items():
        weights = state["weights"][name.replace("twin", "translator")]
        assert moments["exp_avg"].shape == weights.shape
        if name.endswith(("whole.key.bias", "k_proj.bias")):  # a softmax ignores them
            assert moments["exp_avg_sq"].max() < 1e-14, name


@pytest.mark.parametrize("saved_again", [False, True], ids=["format 1", "format 2"])
def test_weights_whose_second_half_is_zeros_are_refused(tmp_path, saved_again):
    folder = shutil.copytree(V2 / "captioner", tmp_path / "model")
    if saved_again:
        save_checkpoint(load_checkpoint(folder), folder)
        load_checkpoint(folder)
    data = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(simtl.SimtlError, match="checksum" if saved_again else "blank"):
        load_checkpoint(folder)
