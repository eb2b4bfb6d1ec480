import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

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
        ("mute.csv p.csv r.csv --format pdf", "no format 'pdf'"),
        ("mute.csv p.csv r.csv --format csv --json", "choose one"),
        ("mute.csv p.csv r.csv --report r.csv --overwrite", ".html"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, cause):
    result = cli("compare", *arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert cause in result.err


def test_a_table_and_a_report_need_no_torch():
    program = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
    command = [sys.executable, "-c", program + "import simtl.__main__", "compare", "mute.csv"]
    result = subprocess.run(
        [*command, "p.csv", "r.csv", "--report=r.html"], capture_output=True, env=os.environ
    )
    assert (result.returncode, result.stdout.split()[-1]) == (0, b"False")
