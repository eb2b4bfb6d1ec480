import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from simtl.audio import read_audio, write_audio
from simtl.data import audiocaps, prepare_audiocaps, youtube
from simtl.errors import SimtlError
from simtl.manifest import missing_audio, read_manifest
from tests.data.mirrors import (
    AUDIOCAPS,
    ONLY_IN_VERSION_2,
    audio_of,
    captions_of,
    serve_audiocaps,
    write_audiocaps_audio,
)

HEADER = "audiocap_id,youtube_id,start_time,caption\n"
PACE = youtube.SECONDS_A_VIDEO
COOKIES = "# Netscape HTTP Cookie File\n127.0.0.1\tFALSE\t/\tFALSE\t0\tSID\tsecret\n"


@pytest.fixture
def server(monkeypatch):
    with serve_audiocaps(monkeypatch) as server:
        yield server


def assert_paired(clips):
    for clip in clips:
        assert clip.captions == captions_of(clip.group)[: 1 if clip.split == "train" else 5]
        assert clip.path.read_bytes() == audio_of(clip.group, suffix=clip.path.suffix.lower())


@pytest.mark.parametrize(
    "pattern",
    [
        "AUDIOCAPS/audio_32000Hz/{split}/{video}_{start}.flac",
        "waveforms/{split}/Y{video}.wav",
        "Y{video}.WAV",
        "{split}/{id}.wav",
        "all/{id}.wav",
    ],
)
def test_each_naming_habit_gives_one_clip_for_five_rows(server, cli, tmp_path, pattern):
    write_audiocaps_audio(tmp_path, pattern)
    assert cli("data", "audiocaps", tmp_path).status == 0
    clips = read_manifest(tmp_path / "audiocaps.csv")
    assert [(c.split, c.group) for c in clips] == [
        (split, video) for split, videos in AUDIOCAPS.items() for video, _ in videos
    ]
    assert_paired(clips)
    assert len(prepare_audiocaps(tmp_path, offline=True)) == 10
    assert len(server.requests) == 3


def test_version_2_beside_version_1_with_a_spilled_caption(server, tmp_path):
    write_audiocaps_audio(tmp_path)
    first, second = prepare_audiocaps(tmp_path), prepare_audiocaps(tmp_path, version=2)
    assert {c.group for c in second} - {c.group for c in first} == {v for v, _ in ONLY_IN_VERSION_2}
    assert_paired(second)


def test_loose_files_of_the_other_version_are_not_taken(server, tmp_path, monkeypatch):
    monkeypatch.setattr(audiocaps, "VERSION_1_TRAINING_ROWS", len(AUDIOCAPS["train"]))
    for version, other, count in [(1, 2, 10), (2, 1, 12)]:
        for split in AUDIOCAPS:
            table = server.files[f"{audiocaps.FOLDERS[version]}/{split}.csv"]
            (tmp_path / f"{split}.csv").write_bytes(table)
        assert len(prepare_audiocaps(tmp_path, True, version)) == count
        with pytest.raises(SimtlError, match=f"of AudioCaps {other}"):
            prepare_audiocaps(tmp_path, True, other)


def test_missing_audio_is_counted_and_named_and_shifts_nothing(server, cli, tmp_path):
    write_audiocaps_audio(tmp_path, "{split}/Y{video}.wav")
    (tmp_path / "test/Ytest0000001.wav").unlink()
    (tmp_path / "train/YYabcdefghij.wav").unlink()  # val/Yabcdefghij.wav is another clip
    # 300 is a caption of the missing test clip.
    for stray in ("test/._Ytest0000001.wav", "test/Ytest0000001.wav.part", "train/300.wav"):
        (tmp_path / stray).write_text("stray")
    result = cli("data", "audiocaps", tmp_path)
    assert result.out.splitlines()[:3] == [
        "train: 3 of 4 clips have audio; 1 missing: Yabcdefghij_10.flac",
        "val: 3 of 3 clips have audio",
        "test: 2 of 3 clips have audio; 1 missing: test0000001_20.flac",
    ]
    clips = read_manifest(tmp_path / "audiocaps.csv")
    assert len(clips) == 10
    assert_paired(set(clips) - set(missing_audio(clips)))


def test_a_name_that_fits_two_excerpts_of_a_video_fits_neither(tmp_path):
    (tmp_path / "val.csv").write_text(f"{HEADER}1,video000001,0,A bell\n2,video000001,50,A fly\n")
    (tmp_path / "Yvideo000001.wav").touch()
    assert len(missing_audio(prepare_audiocaps(tmp_path, offline=True))) == 2


def test_ids_that_pandas_made_into_floats_still_find_their_audio(tmp_path):
    (tmp_path / "test.csv").write_text(HEADER + "12.0,video,30.0,A dog barks\n")
    (tmp_path / "12.wav").touch()
    assert prepare_audiocaps(tmp_path, offline=True)[0].path == tmp_path / "12.wav"


def test_the_highest_rate_is_preferred(server, tmp_path):
    for rate in (8000, 32000, 16000):
        write_audiocaps_audio(tmp_path, f"audio_{rate}Hz/{{split}}/{{video}}_{{start}}.flac")
    assert {clip.path.parts[-3] for clip in prepare_audiocaps(tmp_path)} == {"audio_32000Hz"}


@pytest.mark.parametrize("link", ["audio", "audio_32000Hz/test"])
def test_audio_linked_from_another_disk(server, tmp_path, link):
    write_audiocaps_audio(tmp_path / "disk", "Y{video}.wav")
    (tmp_path / "root" / link).parent.mkdir(parents=True)
    (tmp_path / "root" / link).symlink_to(tmp_path / "disk")
    assert_paired(prepare_audiocaps(tmp_path / "root"))


def test_a_login_page_or_a_cut_download_needs_no_clean_up(server, tmp_path):
    published = server.files["dataset/val.csv"]
    server.files["dataset/val.csv"] = b"<html>Please log in</html>"
    with pytest.raises(SimtlError, match="login page"):
        prepare_audiocaps(tmp_path)
    server.files["dataset/val.csv"], server.cut_at = published, {"dataset/val.csv": 200}
    with pytest.raises(SimtlError, match="run again"):
        prepare_audiocaps(tmp_path)
    server.cut_at = {}
    assert sum(len(clip.captions) for clip in prepare_audiocaps(tmp_path)) == 4 + 15 + 15


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,#NAME?,30,A fly", "spreadsheets damage"),
        ("2,../../x,30,A fly", "not a video id"),
        ("2,under_sc_10,,A fly", "not a video id"),
        ("2,video000002,30,", "caption is empty"),
        ("2,video0", "cells"),
    ],
)
def test_a_damaged_row_is_named(tmp_path, row, cause):
    (tmp_path / "test.csv").write_text(f"{HEADER}1,video000001,0,A bell\n{row}\n")
    with pytest.raises(SimtlError, match=rf"test\.csv, line 3.*{cause}"):
        prepare_audiocaps(tmp_path, offline=True)


def test_missing_clips_come_from_youtube_cut_to_their_ten_seconds(server, cli, tmp_path):
    pytest.importorskip("yt_dlp_ejs")
    write_audiocaps_audio(tmp_path / "root")
    shutil.rmtree(tmp_path / "root/audio_16000Hz/test")
    video = np.random.default_rng(0).uniform(-0.5, 0.5, 35 * 32000)
    write_audio(tmp_path / "video.wav", video, 32000)
    for name in ("test0000001", "Ytest000003"):  # the second is too short; the third is gone
        server.files[f"watch/{name}.wav"] = (tmp_path / "video.wav").read_bytes()

    (cookies := tmp_path / "cookies.txt").write_text(COOKIES)
    result = cli("data", "audiocaps", tmp_path / "root", "--youtube", "--cookies", cookies)
    assert "SID=secret" in server.cookies and cookies.read_text() == COOKIES
    assert result.status == 0 and "test: 1 of 3 clips have audio" in result.out
    excerpt = read_audio(tmp_path / "root/audio/test/test0000001_20.flac", 32000)
    np.testing.assert_allclose(excerpt, video[20 * 32000 : 30 * 32000], atol=1e-4)
    assert {name for name, _ in server.requests if name.startswith("watch")} == {
        f"watch/{name}.wav" for name, _ in AUDIOCAPS["test"]
    }


@pytest.fixture
def refuse_with(server, monkeypatch):
    pytest.importorskip("yt_dlp_ejs")

    def patch(message):
        def refuse(downloader, video, scratch):
            tried.append(video)
            raise SimtlError(message)

        tried = []
        monkeypatch.setattr(youtube, "_download", refuse)
        return tried

    return patch


def test_a_failing_run_stops_and_the_next_tries_other_videos(refuse_with, tmp_path, monkeypatch):
    tried = refuse_with("Video unavailable")
    monkeypatch.setattr(youtube, "MOST_FAILURES_IN_A_ROW", 4)
    for _ in range(3):
        prepare_audiocaps(tmp_path, youtube=True)
    assert len(set(tried[:10])) == 10 and tried[10:] == tried[:2]


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("Video unavailable. This content isn't available, try again later.", "wait an hour"),
        ("Sign in to confirm you're not a bot", "--cookies"),
    ],
)
def test_a_block_stops_at_once_and_blames_no_video(refuse_with, tmp_path, capsys, message, advice):
    tried = refuse_with(message)
    for _ in range(2):
        prepare_audiocaps(tmp_path, youtube=True)
    assert tried == [tried[0]] * 2 and advice in capsys.readouterr().err


def test_videos_are_asked_for_at_300_an_hour(refuse_with, tmp_path, monkeypatch):
    pauses = []
    refuse_with("Video unavailable")
    monkeypatch.setattr(youtube, "SECONDS_A_VIDEO", PACE)
    monkeypatch.setattr(youtube, "time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: 0))
    prepare_audiocaps(tmp_path, youtube=True)
    assert pauses == [0] + [3600 / 300] * 9


@pytest.mark.parametrize("text", [None, "", "<html></html>", '[{"name": "SID"}]'])
def test_a_wrong_cookies_file_is_named(refuse_with, tmp_path, text):
    tried = refuse_with("Video unavailable")
    if text is not None:
        (tmp_path / "cookies.txt").write_text(text)
    with pytest.raises(SimtlError, match=r"cookies\.txt.*Netscape"):
        prepare_audiocaps(tmp_path, youtube=True, cookies=tmp_path / "cookies.txt")
    assert tried == []


@pytest.mark.parametrize("module", ["yt_dlp", "yt_dlp_ejs", "deno"])
def test_youtube_without_the_extra_says_how_to_get_it(server, tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SimtlError, match=rf"{module}.*youtube"):
        prepare_audiocaps(tmp_path, youtube=True)
    assert server.requests == []


def test_the_real_partial_folder(shared, cli, tmp_path):
    result = cli("data", "audiocaps", shared / "data", "--offline", "-o", tmp_path / "all.csv")
    for counts in ("train: 12 of 49,838", "val: 43 of 495", "test: 120 of 975"):
        assert counts in result.out
    captions = {clip.path: sorted(clip.captions) for clip in read_manifest(tmp_path / "all.csv")}
    for clip in read_manifest(shared / "data/audiocaps-mini.csv"):
        assert captions[clip.path] == sorted(" ".join(text.split()) for text in clip.captions)

    second = prepare_audiocaps(shared / "data/AUDIOCAPS", offline=True, version=2)
    assert (len(second), len(missing_audio(second))) == (495 + 975, 495 + 975 - 43 - 120)
