import numpy as np
import pytest

from simtl.audio import write_audio
from tests import toy
from tests.recordings import ffmpeg


@pytest.fixture
def check(cli, tmp_path):
    noises = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 8000)).astype(np.float32)
    for name, noise in {"a.wav": 0, "b.wav": 1, "copy.flac": 0}.items():
        write_audio(tmp_path / name, noises[noise], 16000)
    (tmp_path / "text.wav").write_text("not audio")

    def run(rows, *options):
        (tmp_path / "m.csv").write_text("path,caption,split,group\na.wav,x,train,g\n" + rows)
        return cli("check", tmp_path / "m.csv", *options)

    return run


def test_a_sound_manifest_is_summarised(check):
    result = check("a.wav,y,train,g\nb.wav,z,test,h\n")
    assert result.status == 0
    assert result.out.splitlines()[1].split() == ["train", "1", "2", "0", "1", "0"]


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("gone.wav,y,test,h", "Missing audio: 1\n  gone.wav (test)"),
        ("text.wav,y,test,h", "text.wav is not audio"),
        ("b.wav,,test,h", "line 3: a caption of b.wav is empty"),
        ("a.wav,y,test,g", "a.wav is in both split train and split test"),
        ("b.wav,y,test,g", "g: train and test"),
        ("copy.flac,y,test,h", "a.wav (train) = copy.flac (test)"),
    ],
)
def test_each_fault_is_named_and_fails_the_check(row, fault, check):
    result = check(row)
    assert result.status == 1
    assert fault in result.out


def test_a_lossy_copy_in_another_split_is_named(check, tmp_path):
    write_audio(tmp_path / "a.wav", toy.sound("noise", 0, 3.0), 16000)
    ffmpeg("-i", tmp_path / "a.wav", tmp_path / "lossy.mp3")
    result = check("lossy.mp3,y,test,h\nb.wav,z,test,h")
    assert result.status == 1
    assert "cut: 1\n  a.wav (train) ~ lossy.mp3 (test)" in result.out


def test_audio_can_be_left_unopened(check):
    assert check("text.wav,y,test,h", "--no-audio").status == 0


def test_missing_clips_are_counted_per_split_and_can_all_be_named(check):
    rows = "".join(f"{n}.wav,y,val,\n" for n in range(12))
    assert check(rows).out.splitlines()[2].split() == ["val", "12", "12", "0", "0", "12"]
    assert "11.wav (val)" in check(rows, "--all").out


def test_captions_under_an_unknown_name_are_not_passed_over(cli, tmp_path):
    (tmp_path / "a.wav").touch()
    (path := tmp_path / "m.csv").write_text("path,satz\na.wav,ein Hund bellt laut\n")
    assert "only path, satz: name the right one with --caption-column" in cli("check", path).err
    named = cli("check", path, "--no-audio", "--caption-column", "satz")
    assert (named.status, named.out.splitlines()[1].split()[1:3]) == (0, ["1", "1"])
