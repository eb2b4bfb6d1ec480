import csv
import io
import json
import shutil
import subprocess
import sys

import pytest

from simtl.audio import write_audio
from tests import toy

NAMES = [" lead.wav", "a, b [2].v1 .wav", "rain&amp;storm.wav", "=1+1.wav", "Bäche.FLAC"]


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        write_audio(tmp_path / "in" / name, toy.sound("high"), toy.RATE)
    (tmp_path / "in" / "notes.txt").write_text("a stray file")
    return tmp_path / "in"


def test_a_folder_becomes_dcase_predictions_with_names_unchanged(cli, toy_model, folder):
    result = cli("caption", "--model", toy_model, folder, "--format", "csv")
    header, *rows = csv.reader(io.StringIO(result.out))
    assert (result.status, header) == (0, ["file_name", "caption_predicted"])
    assert [name for name, _ in rows] == sorted(NAMES)
    assert all("whistle" in caption for _, caption in rows)


def test_good_files_are_captioned_and_bad_ones_listed(cli, toy_model, folder):
    good = folder / NAMES[0]
    bad = {"empty.wav": b"", "text.wav": b"hello" * 99, "cut.wav": good.read_bytes()[:200]}
    for name, content in bad.items():
        (folder / name).write_bytes(content)
    paths = [folder / name for name in [*bad, "gone.wav"]]
    result = cli("caption", "--model", toy_model, *paths, good, "-o", folder / "out.jsonl")
    assert result.status == 1
    assert all(p.name in line for p, line in zip(paths, result.err.splitlines(), strict=True))
    assert "cut short" in result.err.splitlines()[2]
    assert json.loads((folder / "out.jsonl").read_text())["file_name"] == NAMES[0]


def test_files_of_one_name_stay_apart_and_evaluate_joins_them(
    cli, toy_model, toy_manifest, tmp_path
):
    out = tmp_path / "predictions.csv"
    assert cli("caption", "--model", toy_model, toy_manifest.parent, "-o", out).status == 0
    result = cli("evaluate", out, toy_manifest, "--metrics", "cider_d", "--json")
    assert json.loads(result.out)["clips"] == 6  # the test split


def test_a_manifest_without_captions_is_captioned_under_its_own_names(cli, toy_model, folder):
    (folder.parent / "clips.csv").write_text("file_name\nin/=1+1.wav\nin/gone.wav\n")
    result = cli("caption", "--model", toy_model, folder.parent / "clips.csv", "--format=csv")
    assert [row[0] for row in csv.reader(io.StringIO(result.out))] == ["file_name", "in/=1+1.wav"]
    assert (result.status, result.err.count("gone.wav does not exist")) == (1, 1)


def test_files_that_are_not_audio_are_counted(cli, toy_model, folder):
    result = cli("caption", "--model", toy_model, folder)
    assert (result.status, len(result.out.splitlines())) == (0, len(NAMES))
    assert result.err.startswith("skipped 1 ") and "notes.txt" in result.err


def test_decoding_settings_stand_among_the_paths(cli, toy_model, folder):
    result = cli("caption", "--model", toy_model, "decoding.max_tokens=2", folder / NAMES[0])
    assert len(result.out.split("\t")[1].split()) == 2


def test_a_file_name_cannot_drive_the_terminal(cli, toy_model, folder):
    path = shutil.copy(folder / NAMES[0], folder / "\x1b[2J\n.wav")
    assert cli("caption", "--model", toy_model, path).out.startswith("\\x1b[2J\\n.wav\t")


def test_captioning_imports_neither_transformers_nor_lightning(toy_model, folder):
    command = [sys.executable, "-X", "importtime", "-m", "simtl", "caption", "--model", toy_model]
    result = subprocess.run([*command, folder], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"transformers", "lightning", "hydra", "torch._dynamo"}
