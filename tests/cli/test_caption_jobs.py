import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from simtl.audio import write_audio
from simtl.captioning import inference
from simtl.encoders import AudioEncoder
from tests import toy
from tests.recordings import dialogue, ffmpeg, kind_of, recording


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
    """Counts the clips that one worker encodes, two to a batch, and calls `then` before each."""

    def encode(self, *args):
        encode.count += 1
        encode.then()
        return original(self, *args)

    original, encode.count, encode.then = AudioEncoder.encode, 0, lambda: None
    monkeypatch.setattr(AudioEncoder, "encode", encode)
    monkeypatch.setattr(inference, "FIRST_BATCH", 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    return encode


@pytest.mark.parametrize("options", [[], ["--format=csv"], ["--timeline", "--top=2"]])
def test_a_stopped_job_leaves_no_output_and_goes_on_from_where_it_was(
    caption, heard, tmp_path, options
):
    whole, out = caption("in", *options).out, tmp_path / "results" / "out.txt"

    def interrupt():
        if heard.count == 5:
            raise KeyboardInterrupt

    heard.count, heard.then = 0, interrupt
    assert caption("in", "-o", out, *options).status != 0
    assert not out.parent.exists()
    result = caption("in", "-o", out, *options)
    assert (result.status, heard.count, out.read_text()) == (0, 5 + 2, whole)
    assert "4 of 6 files were captioned before" in result.err


def test_results_of_another_model_other_settings_or_other_sound_are_not_reused(
    caption, heard, toy_model, tmp_path
):
    def redone(*options, **model):
        heard.count = 0
        assert caption("in", "-o", "out.jsonl", "--overwrite", *options, **model).status == 0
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


@pytest.mark.parametrize("name", ["story.srt", "story.vtt", "story.csv", "story.jsonl"])
def test_a_rerun_is_harmless_and_an_edit_is_kept(caption, heard, tmp_path, name):
    assert [caption("story.wav", "--timeline", "-o", name).status for _ in "12"] == [0, 0]
    first = (tmp_path / name).read_text()
    (tmp_path / name).write_text(edited := first.replace("whistle", "referee"))
    assert "add --overwrite" in caption("story.wav", "--timeline", "-o", name).err
    assert (tmp_path / name).read_text() == edited != first
    assert caption("story.wav", "--timeline", "-o", name, "--overwrite").status == 0
    assert ((tmp_path / name).read_text(), heard.count) == (first, 2)


def test_ffmpeg_reads_the_subtitles(caption):
    caption("story.wav", "-o", "story.srt")
    assert [row[0] for row in dialogue("story.srt")] == ["0:00:02.00", "0:00:07.00"]


def test_other_results_are_refused_before_any_work(caption, heard, tmp_path):
    (tmp_path / "theirs.csv").write_text("file_name,caption_predicted\n0.wav,a dog barks\n")
    assert "add --overwrite" in caption("in", "-o", "theirs.csv", model="not/even/opened").err
    assert caption("in", "-o", "ours.csv").status == 0
    before, heard.count = (tmp_path / "ours.csv").read_text(), 0
    for other in (["in", "story.wav"], ["in/0"], ["in", "--beams=2"], ["in", "--format=text"]):
        assert "add --overwrite" in caption(*other, "-o", "ours.csv").err
    assert caption("gone.wav", "-o", "ours.csv", "--overwrite").status == 1
    assert ((tmp_path / "ours.csv").read_text(), heard.count) == (before, 0)


def test_not_even_overwrite_replaces_an_input(caption, tmp_path):
    before = (tmp_path / "in/0/0.wav").read_bytes()
    assert "one of the inputs" in caption("in", "-o", "in/1/../0/0.wav", "--overwrite").err
    assert (tmp_path / "in/0/0.wav").read_bytes() == before


def test_what_was_lost_is_said_again_when_the_cache_answers(caption, cli, toy_model, tmp_path):
    write_audio(path := tmp_path / "a.flac", recording([("low", 1), (None, 40)]), toy.RATE)
    path.write_bytes(path.read_bytes()[:-20_000])
    for _ in "12":
        results = [caption("a.flac", "-o", name) for name in ("a.srt", "a.jsonl")]
        results.append(cli("search", "--model", toy_model, "a.flac", "a low tone"))
        for result in results:
            assert (result.status, result.err.count("note: a.flac: the file is cut short")) == (
                0,
                1,
            )
    assert [kind_of(text) for *_, text in dialogue("a.srt")] == ["low"]
    assert "cut short" in json.loads((tmp_path / "a.jsonl").read_text())["notes"][-1]
    (tmp_path / "m.csv").write_text("path,caption\na.flac,a low tone hums\n")
    checked = cli("check", "m.csv")
    assert checked.status == 1
    assert "cut short" in checked.out + checked.err


def test_each_sound_track_has_its_own_captions_and_no_srt_is_empty(caption, cli, toy_model):
    ffmpeg(
        "-i", "story.wav", "-map", 0, "-map", 0, "-filter:a:0", "volume=0", "-c:a", "flac", "a.mka"
    )
    first = caption("a.mka", "-o", "first.srt")
    assert "not 2: choose with --track" in first.err
    assert "--quiet-db" not in first.err
    assert dialogue("first.srt") == [("0:00:00.00", "0:00:01.00", "silence")]
    assert caption("a.mka", "--format=srt").out.endswith("silence\n\n")
    assert "note" not in caption("a.mka", "--track=2", "-o", "second.srt").err
    assert [kind_of(text) for *_, text in dialogue("second.srt")] == ["low", "high"]
    assert caption("a.mka", "--track=2", "--timeline").out.startswith("a.mka\t")
    assert "no track 3: choose 1, 2" in caption("a.mka", "--track=3").err
    search = "search", "--model", toy_model, "a.mka", "a low tone hums"
    assert [bool(cli(*search, *track).out) for track in ([], ["--track=2"])] == [False, True]


def test_a_cache_that_cannot_be_written_stops_nothing(caption, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "story.wav" / "cache"))
    assert caption("in", "-o", "out.txt").status == 0
    assert (tmp_path / "out.txt").read_text() == caption("in").out


def test_search_writes_under_the_same_rule(caption, cli, toy_model, tmp_path):
    def search(query, *options):
        return cli("search", "--model", toy_model, "story.wav", query, *options)

    assert [search("a low tone", "-o", "found.json").status for _ in "12"] == [0, 0]
    assert "add --overwrite" in search("a whistle", "-o", "found.json").err
    assert (tmp_path / "found.json").read_text() == search("a low tone", "--json").out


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
    for name in "35":
        (tmp_path / f"in/1/{name}.wav").unlink()
    assert caption("in/1", "--format=srt", "-o", "one").status == 0
    assert subtitles(tmp_path / "one") == ["1.srt"]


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
        (["--beams=2", "decoding.beams=3"], "give it once"),
        (["decoding.bems=3"], "no such setting as 'decoding.bems'"),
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
