"""A segment is the same stretch saved as a file of its own, in every command."""

import csv
import json
import struct

import numpy as np
import pytest
import torch

import simtl
from simtl.audio import write_audio
from simtl.encoders import FeatureCache
from simtl.manifest import read_manifest, read_predictions, with_splits, write_manifest
from simtl.training import train
from tests import toy
from tests.recordings import kind_of

KINDS = [*toy.CAPTIONS]


def write(path, rows):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return path


@pytest.fixture
def tapes(tmp_path, monkeypatch):
    """Files of one second of each kind of sound, listed as segments and also cut apart."""
    monkeypatch.chdir(tmp_path)
    header = ["caption", "label", "split"]
    rows, cut = [["path", "start", "end", *header]], [["path", *header]]
    for tape, split in enumerate(["train", "train", "val", "test"]):
        sounds = [toy.sound(kind, 500 + tape) for kind in KINDS]
        write_audio(f"{tape}.wav", np.concatenate(sounds), toy.RATE)
        for second, kind in enumerate(KINDS):
            write_audio(f"{tape}-{kind}.wav", sounds[second], toy.RATE)
            rows.append([f"{tape}.wav", second, second + 1, toy.CAPTIONS[kind][0], kind, split])
            cut.append([f"{tape}-{kind}.wav", *rows[-1][3:]])
    write(tmp_path / "cut.csv", cut)
    return write(tmp_path / "tapes.csv", rows)


@pytest.mark.parametrize(
    ("columns", "first", "second"),
    [
        (["start", "end"], [1, 3], ["0:05", "7,5"]),
        (["offset", "duration"], [1.0, 2.0], [5, 2.5]),
        (["onset", "offset"], [1, 3], [5, 7.5]),
        (["start", "end", "duration"], [1, 3, 60], [5, "", 2.5]),
    ],
)
def test_each_spelling_gives_two_clips_of_one_group(tmp_path, columns, first, second):
    rows = [["path", *columns], ["yard.wav", *first], ["./yard.wav", *second]]
    clips = read_manifest(write(tmp_path / "m.csv", rows))
    expected = [(1, 3, "yard.wav"), (5, 7.5, "yard.wav")]
    assert [(clip.start, clip.end, clip.group) for clip in clips] == expected
    assert clips[0].name == "yard.wav#t=1,3"
    write_manifest(clips, tmp_path / "again.csv")
    assert [c.key for c in read_manifest(tmp_path / "again.csv")] == [c.key for c in clips]
    [named] = read_manifest(write(tmp_path / "names.csv", [["file_name"], [clips[0].name]]))
    assert named.key == clips[0].key


@pytest.mark.parametrize(
    "rows",
    [
        [["path", "duration"], ["a.wav", 3]],
        [["path", "start", "end"], ["a.wav", "", "NaN"]],
        [["ytid", "start", "end"], ["-0Gj8-vB1q4", 30, 40]],
        [
            ["slice_file_name", "fsID", "start", "end", "fold", "class"],
            ["a.wav", 7, 58, 62, 1, "x"],
        ],
    ],
)
def test_times_that_describe_a_file_leave_it_whole(tmp_path, rows):
    [clip] = read_manifest(write(tmp_path / "m.csv", rows))
    assert (clip.start, clip.end) == (0, None)


@pytest.mark.parametrize("times", [[3, 1], [2, 2], [-1, 2], ["soon", 2], [0, "inf"], [0, "1,205"]])
def test_a_wrong_time_names_its_line(tmp_path, times):
    with pytest.raises(simtl.SimtlError, match=r"m\.csv, line 2"):
        read_manifest(write(tmp_path / "m.csv", [["path", "start", "end"], ["a.wav", *times]]))


def test_a_seeded_split_keeps_a_files_segments_together(tmp_path):
    rows = [["path", "start", "end"], *([f"{n // 3}.wav", n, n + 1] for n in range(60))]
    clips = with_splits(read_manifest(write(tmp_path / "m.csv", rows)))
    assert len({clip.split for clip in clips}) == 3
    assert len({(clip.path, clip.split) for clip in clips}) == 20


def test_captions_scores_and_features_are_those_of_the_cut_files(cli, tapes, toy_model):
    def run(*args):
        result = cli(*args, "--model", toy_model)
        assert result.status == 0, result.err
        return result.out

    for manifest in ("tapes", "cut"):
        run("caption", f"{manifest}.csv", "-o", f"{manifest}-all.csv")
    captions = read_predictions("tapes-all.csv")
    assert [*captions.values()] == [*read_predictions("cut-all.csv").values()]
    assert kind_of(simtl.Caption(captions["3.wav#t=1,2"], 0)) == "high"

    scores = json.loads(run("test", tapes, "--json", "-o", "p.csv", "--report", "r.html"))["scores"]
    assert scores == json.loads(run("test", "cut.csv", "--json"))["scores"]
    assert scores == json.loads(cli("evaluate", "p.csv", tapes, "--json").out)["scores"]
    assert cli("compare", "p.csv", tapes, "--report", "c.html").status == 0
    for page in ("r.html", "c.html"):
        assert '"./3.wav#t=1,2"' in (tapes.parent / page).read_text()

    cache = FeatureCache(simtl.load(toy_model).encoder)
    for segment, file in zip(read_manifest(tapes), read_manifest("cut.csv"), strict=True):
        assert torch.equal(cache.get(segment).values, cache.get(file.path).values)


def test_timelines_and_search_keep_the_files_clock(cli, tapes, toy_model):
    late = write(tapes, [["path", "start", "end"], ["3.wav", 2, 3], ["3.wav", 0.5, 1]])
    lines = cli("caption", late, "--model", toy_model, "--timeline", "--format", "jsonl").out
    cues = [json.loads(line) for line in lines.splitlines()]
    spans = [(cue["file_name"], cue["start"], cue["end"]) for cue in cues]
    assert spans == [("3.wav", 2, 3), ("3.wav", 0.5, 1)]
    subtitles = cli("caption", late, "--model", toy_model, "--format", "srt").out
    assert subtitles.startswith("1\n00:00:00,500") and "\n2\n00:00:02,000" in subtitles
    matches = simtl.load(toy_model).search(late, "static hisses")
    assert [(match.path.name, match.start, match.end) for match in matches] == [("3.wav", 2, 3)]


def test_training_on_segments_is_training_on_the_cut_files(tapes, tmp_path):
    results = [
        train(toy.settings(name, tmp_path / name[:3], "data.views=0", "model.text_branch=false"))
        for name in ("tapes.csv", "cut.csv")
    ]
    ours, theirs = (result.captioner.model.state_dict() for result in results)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    clips, captioner = read_manifest(tapes), results[0].captioner
    other = type(clips[0])(clips[0].path, start=0.5, end=1.5)
    uses = captioner.checkpoint.seen.uses(captioner.encoder, [clips[0], clips[6], other])
    assert uses == ["train", "val", None]


def test_probes_and_audits_hear_each_segment(cli, tapes):
    assert cli("probe", tapes, "-o", "probe").status == 0
    lines = cli("label", tapes, "--model", "probe/model", "--format", "jsonl").out.splitlines()
    assert [json.loads(line)["labels"] for line in lines] == [[kind] for kind in KINDS] * 4
    timeline = cli("label", tapes, "--model", "probe/model", "--timeline").out
    assert "3.wav 2.00 to 3.00 s: noise" in timeline

    from simtl.audit.cues import survey

    recordings, _ = survey(read_manifest(tapes))
    assert len({r.digest for r in recordings}) == 12
    assert {r.cues["duration"] for r in recordings} == {1}
    assert cli("audit", tapes, "--model", "probe/model", "--clips", 0).status == 0


def test_check_finds_a_file_in_two_splits_and_times_outside_it(cli, tapes):
    assert cli("check", tapes).status == 0
    rows = [["0.wav", 0, 1, "train"], ["0.wav", 1, 2, "test"], ["1.wav", 5, 6, "train"]]
    result = cli("check", write(tapes, [["path", "start", "end", "split"], *rows]))
    assert result.status == 1
    assert "0.wav: train and test" in result.out and "outside its sound" in result.out
    assert "same audio" not in result.out


def test_check_refuses_ten_hours_by_their_header_but_takes_a_segment(cli, tmp_path):
    size = 10 * 3600 * 1000
    header = struct.pack(
        "<4sI8sIHHIIHH", b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, 1000, 1000, 1, 8
    )
    with (tmp_path / "long.wav").open("wb") as file:
        file.write(header + struct.pack("<4sI", b"data", size))
        file.truncate(44 + size)
    rows = [["path", "start", "end"], ["long.wav", "", ""], ["long.wav", 35_000, 35_002]]
    result = cli("check", write(tmp_path / "m.csv", rows))
    assert "Unreadable audio: 1" in result.out and "longer than 4 hours" in result.out


def test_missing_training_audio_stops_a_run_unless_partial_data_is_asked_for(tapes, tmp_path):
    (tmp_path / "0.wav").unlink()
    quick = "model.text_branch=false", "train.epochs=1", "score_test=false"
    with pytest.raises(simtl.SimtlError, match=r"3 of 6 train clips.*data\.partial=true"):
        train(toy.settings(tapes, tmp_path / "run", *quick))
    result = train(toy.settings(tapes, tmp_path / "run", *quick, "data.partial=true"))
    assert result.captioner.config.training_data[0]["clips"] == {"train": 3, "val": 3}
