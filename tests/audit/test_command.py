import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from simtl.audio import write_audio
from simtl.manifest import Clip, write_manifest
from tests import toy

MARKUP = "\"'><script>alert(1)<\x1b[2J{{7*7}}"


@pytest.fixture
def manifest(tmp_path):
    """One label is markup and has silence before it; one clip is copied; one file is not audio."""
    clips = []
    for number in range(24):
        wave = np.pad(toy.sound("noise", number % 22, 0.5), (4000 * (number % 2), 0))
        path, split = tmp_path / f"{MARKUP}{number}.flac", "train" if number < 23 else "test"
        write_audio(path, wave, toy.RATE)
        clips.append(Clip(path, labels=(MARKUP if number % 2 else "plain",), split=split))
    (tmp_path / "bad.wav").write_text("not audio")
    write_manifest([*clips, Clip(tmp_path / "bad.wav", split="test")], tmp_path / "clips.csv")
    return tmp_path / "clips.csv"


def test_the_json_has_leaks_a_passport_and_what_was_left_out(manifest, cli):
    outcome = cli("audit", manifest, "--json")
    found = json.loads(outcome.out)
    assert outcome.status == 0 and found == json.loads(Path("clips-audit.json").read_text())
    assert found["leaks"] == [[f"{MARKUP}1.flac", f"{MARKUP}23.flac"]]
    page = found["passport"]["label"][MARKUP]
    assert page["stated"] == {"rate": {"16000": 12}, "channels": {"1": 12}, "codec": {"flac": 12}}
    assert (page["groups"], page["measured"]["leading_silence"]["median"]) == ("unknown", 0.25)
    assert "bad.wav is not audio" in found["unreadable"][0] and "bad.wav" in outcome.err


def test_users_text_stays_text_and_the_page_needs_nothing_else(manifest, cli):
    out = cli("audit", manifest).out
    assert "<script>" in out and "\x1b" not in out
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("clips-audit.html").read_text())
    assert "circle" in dict(tags) and not {"script", "link", "img"} & set(dict(tags))
    assert all(attributes.get("href", "#").startswith("#") for _, attributes in tags)
    assert MARKUP.replace("\x1b", "\\x1b") in map(str.strip, texts)


def test_one_silent_clip_leaves_its_cues_unknown(tmp_path, cli):
    write_audio("quiet.wav", np.zeros(8000), 8000)
    Path("one.csv").write_text("path\nquiet.wav\n")
    page = json.loads(cli("audit", "one.csv", "--json").out)["passport"]["all"]["all"]
    assert page["measured"]["bandwidth"] == page["measured"]["loudness"] == "unknown"


def test_a_name_that_begins_with_a_tilde_is_a_name(manifest, cli):
    assert cli("audit", manifest.rename("~clips.csv")).status == 0
    assert Path("~clips-audit.html").is_file()


def test_the_data_alone_is_audited_without_any_extra_or_torch(manifest):
    absent = ["librosa", "matplotlib", "scipy", "sklearn", "tensorly", "timm", "torch"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import simtl.__main__"
    subprocess.run([sys.executable, "-c", program, "audit", manifest], check=True)
    assert Path("clips-audit.html").is_file()


@pytest.mark.parametrize("name", ["mine.html", "mine.json"])
def test_a_file_is_replaced_only_when_asked(manifest, cli, name):
    Path(name).write_text("my notes")
    outcome = cli("audit", manifest, "-o", "mine.html")
    assert outcome.status == 1 and "add --overwrite" in outcome.err and not outcome.out
    assert Path(name).read_text() == "my notes"
    assert cli("audit", manifest, "-o", "mine.html", "--overwrite").status == 0
    assert "same audio" in Path(name).read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--by", "speaker"], "has no column speaker: choose path, label, split"),
        (["-o", "clips.csv"], "ends in .html"),
        (["--unlabelled", "."], "needs a probe"),
        (["--clips", "1"], "ask for 2 or more"),
        (["--against", "lost.csv"], "none of the 1 clips of lost.csv can be read"),
    ],
)
def test_a_mistake_gets_one_line(manifest, cli, options, cause):
    Path("lost.csv").write_text("path\nlost.wav\n")
    outcome = cli("audit", manifest, *options)
    assert outcome.status == 1 and cause in outcome.err and outcome.err.count("\n") == 1
