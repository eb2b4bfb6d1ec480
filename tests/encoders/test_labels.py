import csv
from pathlib import Path

import pytest

from simtl import SimtlError
from simtl.data import prepare_audiocaps
from simtl.encoders import FeatureCache, load_audio_encoder
from simtl.encoders.labels import audioset_classes
from simtl.manifest import Clip

SEGMENTS = """\
# YTID, start_seconds, end_seconds, positive_labels
--a_bcdefgh, 30.000, 40.000, "/m/09x0r,/m/0bt9lr"
Yabcdefghij, 0.000, 10.000, "/m/0bt9lr,/m/09x0r"
abcdefghijk, 0.000, 10.000, "/m/07hvw1"
"""
SPEECH, DOG, FIELD_RECORDING = 0, 74, 526


@pytest.fixture
def labels(tmp_path, cpu):
    def load(text=SEGMENTS):
        (tmp_path / "segments.csv").write_text(text, "utf-8", newline="")
        return load_audio_encoder("audioset-labels", cpu, str(tmp_path / "segments.csv"))

    return load


def ones(encoder, name):
    [frame] = FeatureCache(encoder).get(Path("/nowhere", name)).values
    assert frame.shape == (527,)
    return frame.nonzero().flatten().tolist()


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("--a_bcdefgh_30.flac", [SPEECH, DOG]),
        ("Y--a_bcdefgh.wav", [SPEECH, DOG]),
        ("Yabcdefghij_0.flac", [SPEECH, DOG]),
        ("Yabcdefghijk_0.000_10.000.wav", [FIELD_RECORDING]),
        ("abcdefghijk", [FIELD_RECORDING]),
    ],
)
def test_labels_are_found_by_the_video_in_the_name(labels, name, classes):
    assert ones(labels(), name) == classes


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_labels(labels):
    saved = '\ufeff# YTID, start,,,\r\n--a_bcdefgh,30,40," ""/m/09x0r","/m/0bt9lr""",\r\n,,,,\r\n'
    assert ones(labels(saved), "--a_bcdefgh_30.flac") == [SPEECH, DOG]


def test_equal_labels_are_not_the_same_clip_and_nothing_is_cached(labels, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))
    encoder = labels()
    paths = [Path(name) for name in ("--a_bcdefgh.wav", "Y--a_bcdefgh.flac", "Yabcdefghij.wav")]
    first, copy, other = encoder.digests(paths)
    assert first == copy != other
    assert labels(SEGMENTS.replace("/m/09x0r,", "")).digests(paths[:1]) != [first]
    unknown = Path("abcdefghijkl.wav")
    assert list(FeatureCache(encoder).fill([*paths, unknown], (1, 2))) == [unknown]
    assert encoder.missing([*map(Clip, paths), Clip(unknown)]) == [Clip(unknown)]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html>Log in</html>",
        "0,/m/09x0r\n",
        SEGMENTS[:-5],
        SEGMENTS.replace("--a_bcdefgh", "#NAME?"),
    ],
)
def test_another_file_is_refused(labels, text):
    with pytest.raises(SimtlError, match=r"segments\.csv.*AudioSet's segment files"):
        labels(text)


def test_the_classes_are_in_audiosets_order_and_every_audiocaps_clip_has_some(shared, cpu):
    with (shared / "data/AudioSet/class_labels_indices.csv").open() as file:
        published = [(row["mid"], row["display_name"]) for row in csv.DictReader(file)]
    assert list(audioset_classes().items()) == published
    segments = shared / "data/AudioSet/unbalanced_train_segments.csv"
    clips = prepare_audiocaps(shared / "data/AUDIOCAPS", offline=True)
    assert len(clips) == 49_838 + 495 + 975
    assert load_audio_encoder("audioset-labels", cpu, str(segments)).missing(clips) == []
