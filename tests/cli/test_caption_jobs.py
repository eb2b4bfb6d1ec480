import json
import shutil
import sys

import pytest
from safetensors.torch import load_file, save_file

from simtl.audio import write_audio
from simtl.captioning import generator
from simtl.cli.output import open_output
from simtl.encoders import AudioEncoder
from tests import toy
from tests.recordings import dialogue, kind_of, recording


@pytest.fixture
def caption(cli, toy_model, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for number in range(6):
        write_audio(f"in/{number % 2}/{number}.wav", toy.sound("low", number), toy.RATE)
    write_audio("story.wav", recording(), toy.RATE)
    return lambda *args, model=toy_model: cli("caption", "--model", model, *args)


@pytest.fixture
def heard(monkeypatch):
    """Counts what the encoder hears, two clips to a batch, and calls `then` before each."""

    def hear(self, *args):
        hear.count += 1
        hear.then()
        return original(self, *args)

    original, hear.count, hear.then = AudioEncoder.hear, 0, lambda: None
    monkeypatch.setattr(AudioEncoder, "hear", hear)
    monkeypatch.setitem(generator.ROWS_AT_ONCE, "cpu", 8)
    return hear


@pytest.mark.parametrize("options", [[], ["--format=csv"], ["--timeline", "--top=2"]])
def test_a_stopped_job_has_written_what_it_had_and_goes_on_from_there(
    caption, heard, tmp_path, options
):
    whole, out, on_disk = caption("in", *options).out, tmp_path / "out.txt", []

    def interrupt():
        if heard.count == 5:
            on_disk.append(out.read_text())
            raise KeyboardInterrupt

    heard.count, heard.then = 0, interrupt
    assert caption("in", "-o", out, *options).status != 0
    assert "1.wav" in on_disk[0]
    assert whole.startswith(on_disk[0])
    result = caption("in", "-o", out, *options)
    assert (result.status, heard.count, out.read_text()) == (0, 5 + 2, whole)
    assert "4 of 6 files were captioned before" in result.err


def test_results_of_another_model_other_settings_or_other_sound_are_not_reused(
    caption, heard, toy_model, tmp_path
):
    def redone(*options, **model):
        heard.count = 0
        assert caption("in", "-o", "out.jsonl", *options, **model).status == 0
        return heard.count

    model = shutil.copytree(toy_model, tmp_path / "model")
    assert [redone(), redone(model=model), redone("--beams=2"), redone("--timeline")] == [
        6,
        0,
        6,
        6,
    ]
    weights = {name: 1.001 * w for name, w in load_file(toy_model / "model.safetensors").items()}
    save_file(weights, model / "model.safetensors")
    assert redone(model=model) == 6
    write_audio("in/0/0.wav", toy.sound("high"), toy.RATE)
    (tmp_path / "in/1/5.wav").unlink()
    assert redone() == 1
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [kind_of(row["caption_predicted"]) for row in rows] == ["high", *["low"] * 4]


@pytest.mark.parametrize("name", ["story.srt", "story.vtt"])
def test_subtitles_are_replaced_until_someone_edits_them(caption, tmp_path, name):
    assert [caption("story.wav", "-o", name).status for _ in "12"] == [0, 0]
    edited = (tmp_path / name).read_text().replace("whistle", "referee")
    (tmp_path / name).write_text(edited)
    assert "was edited since" in caption("story.wav", "-o", name).err
    assert (tmp_path / name).read_text() == edited
    assert [row[0] for row in dialogue(name)] == ["0:00:02.00", "0:00:07.00"]


def test_a_users_table_of_captions_and_a_running_jobs_file_are_left_alone(caption, tmp_path):
    (tmp_path / "mine.tsv").write_text("dog.wav\tA dog barks\n")
    assert "not written by simtl" in caption("in", "-o", "mine.tsv").err
    with open_output(tmp_path / "busy.txt") as stream:
        stream.write("so far\n")
        assert "another simtl is writing" in caption("in", "-o", "busy.txt").err
    assert (tmp_path / "busy.txt").read_text() == "so far\n"


def test_each_recording_of_a_folder_gets_its_own_subtitles(caption, tmp_path):
    def subtitles(folder):
        return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.srt"))

    write_audio("in/0/0.flac", toy.sound("high"), toy.RATE)
    assert caption("in/0", "in/1/1.wav", "--format=srt", "-o", "subs").status == 0
    assert subtitles(tmp_path / "subs") == [
        "0/0.flac.srt",
        "0/0.wav.srt",
        "0/2.srt",
        "0/4.srt",
        "1/1.srt",
    ]
    assert caption("in/1", "--format=srt", "-o", "in").status == 0
    assert subtitles(tmp_path / "in") == ["1/1.srt", "1/3.srt", "1/5.srt"]


def test_more_alternatives_than_the_models_beams(caption):
    lines = caption("in/0/0.wav", "--top=6").out.splitlines()
    scores = [float(line.split("\t")[2]) for line in lines]
    assert (len(scores), scores) == (6, sorted(scores, reverse=True))


def test_silence_is_said_to_be_silent(caption):
    write_audio("quiet.wav", recording([(None, 3)]), toy.RATE)
    result = caption("quiet.wav", "--format=vtt")
    assert (result.status, result.out) == (0, "WEBVTT\n\n")
    assert "quiet.wav is silent" in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--format=srt"], "give -o a folder"),
        (["-o", "all.srt"], "give -o a folder"),
        (["--format=vtt", "--top=2"], "leave out --top"),
        (["--top=3", "--beams=2"], "leave out --beams"),
        (["--window=5"], "add --timeline"),
        (["--timeline", "--window=0"], "window=0.0 is out of range"),
    ],
)
def test_options_that_cannot_go_together_get_one_line(caption, options, message):
    result = caption("in", *options)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err


def test_behind_a_progress_bar_results_still_reach_the_pipe_and_names_stay_text(
    caption, monkeypatch
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    result = caption("in", "[red]gone\x1b[2J.wav")
    assert len(result.out.splitlines()) == 6
    assert "Captioning" in result.err
    assert "[red]gone\\x1b[2J.wav" in result.err
