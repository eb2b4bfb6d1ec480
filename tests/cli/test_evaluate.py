import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

REFERENCES = """path,caption_1,caption_2
 dog [1].wav,a dog barks,the dog is barking
rain.wav,rain falls on a roof,heavy rain falls
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Two plain CSVs on a machine with no Java and no weights."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMTL_JAVA", "absent")
    monkeypatch.setenv("SIMTL_SCORING_FILES", str(tmp_path / "scoring"))
    Path("r.csv").write_text(REFERENCES)
    Path("p.csv").write_text(
        "file_name,caption_predicted\nrain.wav,=rain falls on a roof\n dog [1].wav,a dog barks\n"
    )


def test_two_plain_files_are_scored_offline_and_without_torch():
    program = (
        "import atexit, sys\n"
        "sys.addaudithook(lambda event, _: event.startswith('socket.') and sys.exit('network'))\n"
        "atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr))\n"
        "import simtl.__main__"
    )
    command = [sys.executable, "-c", program, "evaluate", "p.csv", "r.csv", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    assert (result.returncode, result.stderr) == (0, "False\n")
    report = json.loads(result.stdout)
    assert report["scores"]["bleu_1"] == pytest.approx(8 / 9)
    assert report["intervals"]["bleu_1"] == pytest.approx([5 / 6, 1])
    assert {"meteor", "spice", "spider", "spider_fl", "fense"} <= report["skipped"].keys()


def test_the_table_gives_the_clip_count_the_yardsticks_and_the_fixes(cli):
    Path("r.csv").write_text(REFERENCES + "gone\x1b[2J.wav,wind,a gust\n")
    assert "no prediction for 1 clip" in cli("evaluate", "p.csv", "r.csv").err
    out = cli("evaluate", "p.csv", "r.csv", "--partial", "--yardsticks").out
    assert out.split()[:9] == "2 of 3 clips score 95% interval constant human".split()  # noqa: SIM905
    assert "gone\\x1b[2J.wav" in out
    assert "No METEOR: SIMTL_JAVA" in out


def test_a_metric_asked_for_by_name_fails_when_it_cannot_run(cli):
    result = cli("evaluate", "p.csv", "r.csv", "--metrics", "cider_d,fense")
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert "FENSE cannot run" in result.err


def test_per_clip_scores_are_saved_but_never_over_an_input(cli):
    cli("evaluate", "p.csv", "r.csv", "--metrics", "bleu_1", "--per-clip", "out/clips.csv")
    header, dog, rain = csv.reader(Path("out/clips.csv").read_text().splitlines())
    assert header == ["file_name", "caption_predicted", "bleu_1"]
    assert (dog[0], rain[1]) == (" dog [1].wav", " =rain falls on a roof")
    assert [float(dog[2]), float(rain[2])] == pytest.approx([1, 5 / 6])
    assert cli("evaluate", "p.csv", "r.csv", "--per-clip", "./r.csv").status == 1
    assert Path("r.csv").read_text() == REFERENCES


def test_per_clip_scores_replace_a_file_only_when_asked_to(cli):
    command = "evaluate", "p.csv", "r.csv", "--metrics", "cider", "--per-clip"
    Path("mine.csv").write_text("notes")
    refused = cli(*command, "mine.csv")
    assert (refused.status, refused.out, Path("mine.csv").read_text()) == (1, "", "notes")
    assert "--overwrite" in refused.err
    assert cli(*command, "mine.csv", "--overwrite").status == 0
    assert Path("mine.csv").read_text().startswith("file_name,caption_predicted,cider_d\n")
    assert cli(*command, "r.csv", "--overwrite").status == 1


def test_some_of_the_clips_are_scored_only_when_asked_for(cli):
    Path("r.csv").write_text(REFERENCES + "".join(f"{n}.wav,wind,a gust\n" for n in range(38)))
    assert cli("evaluate", "p.csv", "r.csv").status == 1
    partial = cli("evaluate", "p.csv", "r.csv", "--partial")
    assert (partial.status, partial.out[:13]) == (0, "2 of 40 clips")


def test_unusual_columns_are_listed_and_can_be_named(cli):
    clean = cli("evaluate", "p.csv", "r.csv").out
    Path("r.csv").write_text(REFERENCES.replace("path", "Sound").replace("caption_", "Satz "))
    Path("p.csv").write_text(Path("p.csv").read_text().replace("caption_predicted", "mine"))
    command = ["evaluate", "p.csv", "r.csv"]
    for option, name, found in [
        ("--prediction-column", "mine", "file_name, mine"),
        ("--caption-column", "satz", "sound, satz_1, satz_2"),
        ("--clip-column", "Sound", "sound, satz_1, satz_2"),
    ]:
        assert f"only {found}: name the right one with {option}" in cli(*command).err
        assert "no column called typo" in cli(*command, option, "typo").err
        command += [option, name]
    assert cli(*command).out == clean


def test_line_breaks_in_captions_are_white_space(cli):
    clean = cli("evaluate", "p.csv", "r.csv", "--json").out
    broken = REFERENCES.replace("a dog barks", '"a\ndog\rbarks"').replace("y r", "y\u2028r")
    Path("r.csv").write_bytes(broken.encode())
    assert cli("evaluate", "p.csv", "r.csv", "--json").out == clean
