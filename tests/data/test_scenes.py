import csv
from collections import defaultdict
from unittest import mock

import numpy as np
import pytest

from simtl.audio import read_audio, write_audio
from simtl.data import compose_scenes, synthesis
from simtl.errors import SimtlError
from simtl.manifest import read_manifest, split_sources

HERTZ = {"low_hum": 300, "Whistle": 1500, "squeak": 4000}


def events_in(folder):
    events = defaultdict(list)
    with (folder / "events.csv").open() as file:
        for row in csv.DictReader(file):
            events[row["path"]].append(row | {key: float(row[key]) for key in ("start", "end")})
    return events


def tones(folder, column="fold", values=("1", "2", "10")):
    """Labelled clips that are mostly digital silence, as ESC-50's are: two bursts with a pause."""
    rows, rng = [f"path,label,{column},group"], np.random.default_rng(0)
    for label, hertz in HERTZ.items():
        for value in values:
            for take in "ab":
                time = np.arange(5 * 16000) / 16000
                age = time - rng.uniform(0, 2.5)
                sounding = (abs(age - 0.3) < 0.3) | (abs(age - rng.uniform(1, 2)) < 0.2)
                name = f"{label}-{value}{take}.wav"
                write_audio(folder / name, 0.3 * np.sin(2 * np.pi * hertz * time) * sounding, 16000)
                rows.append(f"{name},{label},{value},{label}-{value}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


def tones_heard(path):
    """Which 20 ms frames hold each tone, found from the audio alone."""
    spectra = np.abs(np.fft.rfft(read_audio(path, 16000).reshape(500, 320) * np.hanning(320)))
    heard = {label.replace("_", " ").lower(): spectra[:, f // 50] > 1 for label, f in HERTZ.items()}
    return {label: frames for label, frames in heard.items() if frames.any()}


def test_captions_and_event_times_are_true_of_the_audio(tmp_path):
    clips = compose_scenes(tmp_path / "scenes", tones(tmp_path), train=60, val=0, test=0)
    events, forms = events_in(tmp_path / "scenes"), set()
    for clip in clips:
        [caption], heard = clip.captions, tones_heard(clip.path)
        form = next((word for word in (" while ", ", followed by ") if word in caption), "alone")
        forms.add(form)
        named = caption.split(form)
        assert sorted(named) == sorted(heard)
        for label, event in zip(named, events[clip.name], strict=True):
            times = np.flatnonzero(heard[label])[[0, -1]] / 50
            assert event["label"] == label
            assert times == pytest.approx([event["start"], event["end"]], abs=0.05)
        first, last = heard[named[0]], heard[named[-1]]
        if form == " while ":
            assert (first & last).sum() >= 0.45 * first.sum()
        elif form == ", followed by ":
            assert np.flatnonzero(first)[-1] < np.flatnonzero(last)[0]
    assert len(forms) == 3


@pytest.mark.parametrize(
    ("column", "values"),
    [("fold", ("1", "2", "10")), ("split", ("train", "val", "test"))],
)
def test_scenes_honour_the_manifests_folds_or_split(tmp_path, column, values):
    compose_scenes(tmp_path / "scenes", tones(tmp_path, column, values), 8, 8, 8)
    value_of = dict(zip(("train", "val", "test"), values, strict=True))
    for path, events in events_in(tmp_path / "scenes").items():
        for event in events:
            assert event["source"][:-5].endswith(f"-{value_of[path.split('/')[0]]}")


def test_without_a_split_each_recording_stays_on_one_side(tmp_path):
    compose_scenes(tmp_path / "scenes", tones(tmp_path, "note", "abcdefghijkl"), 20, 8, 8)
    splits = defaultdict(set)
    for path, events in events_in(tmp_path / "scenes").items():
        for event in events:
            splits[event["source"][:-5]].add(path.split("/")[0])
    assert {len(seen) for seen in splits.values()} == {1}


def test_esc50_whose_folds_share_recordings(shared, tmp_path):
    clips = split_sources(read_manifest(shared / "data/esc50.csv"), seed=0)
    assert len({(clip.group, clip.split) for clip in clips}) == len({clip.group for clip in clips})
    assert [clip.fold for clip in clips if clip.split == "test"] == ["5"] * 400

    scenes, events = (
        compose_scenes(tmp_path, shared / "data/esc50.csv", 12, 2, 2),
        events_in(tmp_path),
    )
    for scene in scenes:
        levels = read_audio(scene.path, 32000).reshape(500, -1).std(axis=1)
        inside, edges = np.zeros(500, bool), []
        for event in events[scene.name]:
            start, end = round(event["start"] * 50), round(event["end"] * 50)
            inside[start:end] = True
            edges += [levels[start], levels[end - 1]]
        assert 0 < levels[~inside].max() < min(1.2e-3, *edges)  # outside events, only the floor


def test_synthesised_scenes_are_seeded_and_test_scenes_do_not_depend_on_the_rest(cli, tmp_path):
    def run(name, train, seed):
        counts = ("--train", train, "--val", 1, "--test", 2, "--seed", seed, "--overwrite")
        assert "rule-built" in cli("data", "scenes", "-o", tmp_path / name, *counts).out
        clips = read_manifest(tmp_path / name / "manifest.csv")
        assert sorted(clip.path for clip in clips) == sorted((tmp_path / name).rglob("*.wav"))
        return [(clip.captions, clip.path.read_bytes()) for clip in clips]

    first = run("a", 4, 0)
    assert len(set(first)) == 7 and run("b", 4, 0) == first
    assert run("a", 1, 0)[-3:] == first[-3:]
    assert not set(run("c", 4, 1)) & set(first)


def test_synthesised_scenes_last_ten_seconds_with_a_floor_and_no_clipping(tmp_path):
    clips, heard = compose_scenes(tmp_path, train=40, val=0, test=0), set()
    events = events_in(tmp_path)
    for clip in clips:
        samples = read_audio(clip.path, 16000)
        assert len(samples) == 160_000 and 0.03 < np.abs(samples).max() < 1
        assert samples.reshape(500, -1).std(axis=1).min() > 2e-4
        assert all(event["label"] in clip.captions[0] for event in events[clip.name])
        heard |= {event["label"] for event in events[clip.name]}
    assert heard == set(synthesis.KINDS)


def test_bad_source_clips_are_named_and_left_out(tmp_path, capsys):
    manifest = tones(tmp_path)
    write_audio(tmp_path / "squeak-1a.wav", np.zeros(16000), 16000)
    (tmp_path / "Whistle-1a.wav").write_text("not audio")
    (tmp_path / "low_hum-1a.wav").unlink()
    compose_scenes(tmp_path / "scenes", manifest, 20, 0, 0)
    assert "1a.wav" not in (tmp_path / "scenes/events.csv").read_text()
    assert capsys.readouterr().err.count("1a.wav") == 3


def test_the_users_files_are_never_overwritten(tmp_path):
    manifest = tones(tmp_path).rename(tmp_path / "manifest.csv")
    before = manifest.read_bytes()
    with pytest.raises(SimtlError, match="would overwrite"):
        compose_scenes(tmp_path, manifest, overwrite=True)
    with pytest.raises(SimtlError, match="--overwrite"):
        compose_scenes(tmp_path)
    assert manifest.read_bytes() == before


def test_neither_a_rerun_nor_a_stopped_run_loses_corrections(tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    compose_scenes(tmp_path, None, 2, 0, 0)
    with (tmp_path / "manifest.csv").open("a") as file:
        file.write("train/train-000000.wav,a second caption,train\n")
    before = contents()
    with pytest.raises(SimtlError, match=r"manifest\.csv already exists.*--overwrite"):
        compose_scenes(tmp_path, None, 2, 0, 0)
    monkeypatch.setattr("simtl.data.scenes.save_rows", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        compose_scenes(tmp_path, None, 3, 0, 0, seed=1, overwrite=True)
    assert contents() == before


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ("path,caption\na.wav,A bell", [], "add a label column"),
        ("path,label\ngone.wav,bell", [], "no audio of"),
        ("path,label,split\na.wav,bell,train", ["--val", 0], "two labels"),
        ("", ["--train", -1], "0 to 999999"),
        ("", ["--train", 10**9], "0 to 999999"),
        ("", ["--seed", -1], "seed"),
    ],
)
def test_mistakes_get_one_line(cli, tmp_path, table, options, cause):
    (tmp_path / "a.wav").touch()
    (tmp_path / "labels.csv").write_text(table)
    result = cli("data", "scenes", tmp_path / "labels.csv", "-o", tmp_path / "out", *options)
    assert result.status == 1 and cause in result.err and result.err.count("\n") == 1
