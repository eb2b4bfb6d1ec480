import json
import statistics
from dataclasses import replace

import pytest

from simtl.checkpoint import read_config
from simtl.manifest import read_manifest, read_predictions, write_manifest
from tests import toy


@pytest.fixture
def ablate(cli, toy_manifest, tmp_path):
    def run(*arguments):
        fixed = [*toy.TINY, "train.validations_per_epoch=1", f"data.manifest={toy_manifest}"]
        result = cli("ablate", *fixed, f"out={tmp_path}", *arguments, "--json")
        return result, json.loads(result.out or "{}").get("rows")

    return run


def test_rows_are_compared_over_seeds_and_a_failed_one_stops_nothing(
    ablate, cli, toy_manifest, tmp_path
):
    study = ["--seeds", "1,2", "train.epochs=4"]
    result, (base, twin) = ablate(*study, "--rows", "1,3,7", "--encoders", "absent")
    assert result.status == 1
    assert result.err.count("unknown audio encoder 'absent'") == 2
    assert (base["name"], base["gap"]) == ("3 bart", {})
    assert (twin["name"], twin["seeds"]) == ("7 momentum", 2)

    def alone(seed):
        predictions = tmp_path / "7-momentum" / f"seed={seed}" / "predictions-test.csv"
        report = cli("evaluate", predictions, toy_manifest, "--metrics", "cider_d", "--json")
        return json.loads(report.out)["scores"]["cider_d"]

    mean = twin["scores"]["cider_d"]
    assert mean == pytest.approx(statistics.mean([alone(1), alone(2)]))
    assert twin["difference"]["value"] == pytest.approx(mean - base["scores"]["cider_d"])
    assert twin["interval"][0] <= mean <= twin["interval"][1]
    assert twin["gap"]["text_to_audio_r5"] > 0.8

    study += ["--rows", "bart,momentum"]
    again, rows = ablate(*study)
    assert (again.status, again.err, rows) == (0, "4 of 4 runs are already done\n", [base, twin])
    report = tmp_path / "ablation-report"
    for name in ("scores", "curves", "embeddings"):
        assert (report / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (report / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert "| constant caption |" in (report / "table.md").read_text()
    assert "train.lr was 0.01, not 0.1" in ablate(*study, "train.lr=0.1")[0].err

    # The same report may be written again. An edited one is kept, and refused before any training.
    assert ablate(*study)[0].status == 0
    (report / "table.tex").write_text("edited")
    for more in [], ["--sweep", "alpha"]:
        assert "add --overwrite" in ablate(*study, *more)[0].err
    assert (report / "table.tex").read_text() == "edited"
    assert len(list(tmp_path.glob("*/seed=1/model"))) == 2

    folders = (tmp_path / name for name in ("3-bart", "7-momentum"))
    compared = json.loads(cli("compare", *folders, toy_manifest, "--metrics=cider", "--json").out)
    assert compared["differences"]["cider_d"]["value"] == pytest.approx(twin["difference"]["value"])


def test_a_row_of_ones_own_on_partial_data_decoded_in_two_ways(cli, toy_manifest, tmp_path):
    (tmp_path / "ablation").mkdir()
    row = "row: 8\nmodel: {text_branch: false, kernel: 3}\n"
    (tmp_path / "ablation" / "narrow.yaml").write_text(row)
    *clips, last = read_manifest(toy_manifest)
    write_manifest([*clips, replace(last, path=tmp_path / "gone.wav")], tmp_path / "m.csv")
    study = ["ablate", *toy.TINY, f"data.manifest={tmp_path / 'm.csv'}", f"out={tmp_path}"]
    study += ["--config-dir", tmp_path, "--rows=8", "--seeds=1"]
    result, run = cli(*study), tmp_path / "8-narrow" / "seed=1"
    assert (result.status, "5 of 6 clips" in result.out) == (1, True)
    assert read_config(run / "model").model.kernel == 3

    again = cli(*study, "data.partial=true", "decoding.max_tokens=1", "--overwrite")
    assert (again.status, "already trained" in again.err) == (0, True)
    captions = read_predictions(run / "predictions-test.csv").values()
    assert max(len(caption.split()) for caption in captions) == 1

    (tmp_path / "gone.wav").write_bytes(last.path.read_bytes())
    restored = cli(*study, "decoding.max_tokens=1", "--overwrite")
    assert (restored.status, len(read_predictions(run / "predictions-test.csv"))) == (0, 6)
    assert (
        "0 of 1 runs" in cli(*study, "decoding.max_tokens=1", "train.min_tokens_quantile=0.5").err
    )


def test_a_grid_runs_through_submitit(ablate):
    launcher = ["hydra/launcher=submitit_local", "ablation=bart", "--seeds", "1", "--split", "val"]
    result, rows = ablate("train.label_smoothing=0.1,0", *launcher)
    assert result.status == 0, result.err
    assert [(row["name"], row["clips"]) for row in rows] == [
        ("train.label_smoothing=0.1", 3),
        ("train.label_smoothing=0", 3),
    ]


def test_a_sweep_has_the_papers_value_for_its_baseline(ablate):
    _, rows = ablate("--sweep", "N", "--seeds", "1", "train.epochs=1")
    assert [row["name"] for row in rows] == [f"model.decoder_layers={n}" for n in (2, 1, 3, 4)]
    assert [row["difference"] is None for row in rows] == [True, False, False, False]


@pytest.mark.parametrize(
    "wrong",
    [
        *("--sweep=gamma", "--rows=8", "--seeds=a", "--split=train", "seed=1"),
        *("hydra/launcher=x", "hydra/sweeper=basic", "+hydra.launcher.partition=gpu"),
    ],
)
def test_a_wrong_study_gets_one_line(ablate, wrong):
    result, _ = ablate(wrong)
    assert result.status == 1
    assert result.err.splitlines()[-1].startswith("error: ")
