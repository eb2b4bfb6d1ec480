"""No command replaces what it reads, and paths are written where Windows has no relative one."""

import ntpath
import shutil
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from simtl.audio import write_audio
from simtl.evaluation.error_report import _link
from simtl.files import paths
from simtl.manifest import Clip, read_manifest, write_manifest
from tests import toy

RELEASED = Path(__file__).parents[1] / "released" / "0.2.0"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("captioner", "probe"):
        shutil.copytree(RELEASED / name, name)
    for name in ("a.wav", "b.wav"):
        write_audio(name, toy.sound("low"), toy.RATE)
    Path("m.csv").write_text("path,caption,split\na.wav,a hum,train\nb.wav,a tone,test\n")
    Path("m.json").write_text('[{"path": "a.wav"}, {"path": "b.wav"}]')
    Path("link.csv").symlink_to("m.csv")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "test --model captioner m.csv -o b.wav",
        "test --model captioner m.csv -o a.wav",  # listed, though not in the tested split
        "test --model captioner m.csv -o link.csv",
        "test --model captioner m.csv -o captioner/model.safetensors",
        "caption a.wav --encoder-weights m.json -o m.json",
        "average captioner captioner -o captioner",
        "caption --model captioner a.wav -o captioner/config.json",
        "caption --model captioner . -o b.wav",
        "caption --model captioner m.csv -o probe/../m.csv",
        "search --model captioner a.wav hum -o captioner/tokenizer.json",
        "label --model probe a.wav -o probe/probe.json",
        "label --model probe m.csv -o b.wav",
        "audit m.json -o m.html",  # whose JSON would be m.json
    ],
)
def test_overwrite_never_replaces_an_input(folder, cli, command):
    def contents():
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    before = contents()
    result = cli(*command.split(), "--overwrite")
    assert (result.status, result.out, result.err.count("error")) == (1, "", 1)
    assert "is one of the inputs" in result.err
    assert contents() == before


def test_what_one_command_read_the_next_may_replace(folder, cli):
    assert cli("audit", "m.json").status == 0
    assert cli("audit", "m.csv", "-o", "m.html", "--overwrite").status == 0


def test_on_windows_only_one_drive_has_relative_paths(monkeypatch):
    monkeypatch.setattr(paths, "os", SimpleNamespace(path=ntpath, sep="\\"))
    clip = PureWindowsPath(r"D:\sounds\dog.wav")
    assert paths.relative_path(clip, PureWindowsPath(r"D:\work")) == "../sounds/dog.wav"
    assert paths.relative_path(clip, PureWindowsPath(r"C:\work")) is None


def test_audio_on_another_drive_is_named_in_full(folder, monkeypatch):
    def across_drives(path, start):
        return ntpath.relpath(f"D:{path}", f"C:{start}")

    windows = SimpleNamespace(relpath=across_drives, expanduser=ntpath.expanduser)
    monkeypatch.setattr(paths, "os", SimpleNamespace(path=windows, sep="\\"))
    write_manifest([Clip(folder / "a.wav")], "lists/m.csv")
    assert [clip.name for clip in read_manifest("lists/m.csv")] == [f"{folder}/a.wav"]
    assert _link(Clip(folder / "a.wav"), folder / "pages") == f"file://{folder}/a.wav"
