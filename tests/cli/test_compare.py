import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from simtl.evaluation.systems import short_names

HEADER = "file_name,caption_predicted\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Two clips, on a machine with no Java and no weights."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMTL_JAVA", "absent")
    monkeypatch.setenv("SIMTL_SCORING_FILES", str(tmp_path / "scoring"))
    Path("r.csv").write_text("path,caption\ndog.wav,a dog barks\nrain.wav,rain falls on a roof\n")
    Path("mute.csv").write_text(f"{HEADER}rain.wav,\ndog.wav,\n")
    Path("runs/lr=1").mkdir(parents=True)
    for name in "p.csv", "runs/lr=1/predictions.csv":
        Path(name).write_text(f"{HEADER}rain.wav,rain falls on a tent\ndog.wav,a dog barks\n")


def test_two_systems_give_the_seconds_lead(cli):
    report = json.loads(cli("compare", "mute.csv", "p.csv", "r.csv", "--json").out)
    assert (report["a"]["bleu_1"], report["b"]["bleu_1"]) == pytest.approx((0, 7 / 8))
    assert report["differences"]["bleu_1"]["value"] == pytest.approx(7 / 8)
    assert report["differences"]["bleu_1"]["p_value"] == pytest.approx(0.5, abs=0.05)
    assert "mute.csv: empty" in report["notes"][0]
    assert "+0.8750" in cli("compare", "mute.csv", "p.csv", "r.csv").out


def test_files_and_run_folders_take_their_own_names_or_those_given(cli):
    systems = "mute.csv", "runs/lr=1", "Ours (a=1)=runs/lr=1"
    out = cli("compare", *systems, "r.csv", "--metrics", "bleu_1", "--format", "markdown").out
    rows = ["| mute | 0.000 |", "| lr=1 | **0.875** |", "| Ours (a=1) | **0.875** |"]
    assert out.splitlines()[2:5] == rows


def test_names_are_as_short_as_tells_them_apart():
    paths = ["a/x/predictions.csv", "b/x/predictions.csv", "a/y/model", "z.json"]
    assert short_names(list(map(Path, paths))) == ["a/x", "b/x", "y", "z"]


def test_a_system_that_lacks_clips_needs_partial_and_the_table_says_so(cli):
    Path("r.csv").write_text(Path("r.csv").read_text() + "wind.wav,wind blows\n")
    assert cli("compare", "mute.csv", "p.csv", "r.csv").status == 1
    result = cli("compare", "mute.csv", "p.csv", "r.csv", "--partial", "--format", "latex")
    assert (result.status, r"\caption{Scores on 2 of 3 clips" in result.out) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv p.csv r.csv", "absent.csv does not exist"),
        ("runs p.csv r.csv", "runs holds no predictions"),
        ("A=mute.csv A=p.csv r.csv", "mute.csv and p.csv are both called A"),
        ("p=mute.csv p.csv r.csv", "both called p"),
        ("mute.csv p.csv r.csv --format pdf", "no format 'pdf'"),
        ("mute.csv p.csv r.csv --format csv --json", "choose one"),
        ("mute.csv p.csv r.csv --report r.csv --overwrite", ".html"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, cause):
    result = cli("compare", *arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert cause in result.err


LEAK = "not held out: the model was trained on 1 of these clips (dog.wav)"


def old_run(scored, present):
    """A folder as 0.3.0 left it, with the checksums of the scored model and of the present one."""
    Path("runs/lr=1/run.json").write_text(json.dumps({"scored": scored}))
    Path("runs/lr=1/scores.json").write_text(json.dumps({"notes": [LEAK]}))
    Path("runs/lr=1/model").mkdir()
    header = {"simtl": json.dumps({"sha256": present})}
    save_file({"w": np.zeros(1)}, "runs/lr=1/model/model.safetensors", header)
    return "runs/lr=1"


@pytest.mark.parametrize(
    ("option", "mark", "warning"),
    [
        ("--format=text", "lr=1 ‡ ", f"‡ lr=1: {LEAK}"),
        ("--format=markdown", "| lr=1 ‡ |", f"- ‡ lr=1: {LEAK}"),
        ("--format=latex", r"lr=1$^\ddagger$ &", "trained on 1 of these clips.}"),
        ("--format=csv", ",models,warnings\n", f",abc,{LEAK}\n"),
        ("--json", f'"warnings": [\n        "{LEAK}"', f"lr=1: {LEAK}"),
    ],
)
def test_a_runs_warning_is_in_every_format(cli, option, mark, warning):
    out = cli("compare", "mute.csv", old_run("abc", "abc"), "r.csv", option, "--report=r.html").out
    assert mark in out and warning in out
    assert f"lr=1: {LEAK}" in Path("r.html").read_text()


def test_a_runs_predictions_must_be_its_present_models(cli):
    result = cli("compare", "mute.csv", run := old_run("abc", "def"), "r.csv")
    assert (result.status, result.out) == (1, "")
    assert "from an earlier model" in result.err and "simtl test" in result.err
    by_file = cli("evaluate", f"{run}/predictions.csv", "r.csv")
    assert by_file.status == 0 and "not from the model that is now in" in by_file.out


def test_captions_of_another_length_than_the_references_are_marked(cli):
    rain, dog = "rain falls on a roof " * 5, "a dog barks " * 5
    Path("long.csv").write_text(f"{HEADER}rain.wav,{rain}\ndog.wav,{dog}\n")
    warning = "length penalty takes 93% of the score: the captions have 20.0 words"
    assert warning in cli("evaluate", "long.csv", "r.csv").out
    assert f"‡ long: CIDEr-D's {warning}" in cli("compare", "p.csv", "long.csv", "r.csv").out
    assert "penalty" not in cli("evaluate", "long.csv", "r.csv", "--metrics=bleu_1").out


def test_a_table_and_a_report_need_no_torch():
    program = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
    command = [sys.executable, "-c", program + "import simtl.__main__", "compare", "mute.csv"]
    command.append(old_run("abc", "abc"))
    result = subprocess.run(
        [*command, "p.csv", "r.csv", "--report=r.html"], capture_output=True, env=os.environ
    )
    assert (result.returncode, result.stdout.split()[-1]) == (0, b"False")
