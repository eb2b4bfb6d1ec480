import shutil

import av
import numpy as np
import pytest

from simtl.audio import write_audio
from simtl.data import identity
from simtl.data.identity import unreadable_audio
from simtl.data.leaks import SAME_AUDIO, leaks_across
from simtl.manifest import Clip, read_manifest

PCM = np.random.default_rng(0).integers(-20_000, 20_000, 100_000).astype(np.int16)


def find_leaks(clips):
    sides = ["train" if clip.split == "train" else "held out" for clip in clips]
    leaks = leaks_across(clips, sides)
    return [(leak.first, leak.second) for leak in leaks if leak.kind == SAME_AUDIO]


def save(path, pcm, codec="pcm_s16le", layout="mono", rate=44_100):
    """`pcm` is (channels, samples); FFmpeg converts it to the codec's sample format."""
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(pcm), format="s16p", layout=layout)
    frame.sample_rate = rate
    with av.open(path, "w") as container:
        container.metadata["title"] = path.name
        stream = container.add_stream(codec, rate, layout=layout)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("renamed.wav", "pcm_s16le", "mono"),
        ("copy.flac", "flac", "mono"),
        ("copy.aiff", "pcm_s16be", "mono"),
        ("copy.m4a", "alac", "mono"),
        ("24-bit.wav", "pcm_s24le", "mono"),
        ("float.wav", "pcm_f32le", "mono"),
        ("double.wav", "pcm_f64le", "mono"),
        ("stereo.flac", "flac", "stereo"),
    ],
)
def test_a_test_clip_in_training_under_another_name_or_format(tmp_path, name, codec, layout):
    held_out = Clip(save(tmp_path / "original.wav", PCM[None]), split="test")
    channels = np.tile(PCM, (2 if layout == "stereo" else 1, 1))
    copy = Clip(save(tmp_path / name, channels, codec, layout), split="train")
    other_ending = np.concatenate([PCM[:-10], PCM[:10]])
    innocent = Clip(save(tmp_path / "other.wav", other_ending[None]), split="train")
    assert find_leaks([innocent, held_out, copy]) == [(copy, held_out)]


def test_only_copies_between_training_and_held_out_count(tmp_path):
    splits = ["train", "train", "val", "test"]
    a, b, val, test = (
        Clip(save(tmp_path / f"{number}.wav", PCM[None]), split=split)
        for number, split in enumerate(splits)
    )
    assert find_leaks([a, b]) == find_leaks([val, test]) == []
    assert find_leaks([a, b, val, test]) == [(a, val), (a, test), (b, val), (b, test)]


def test_silent_and_unreadable_files_match_only_by_path(tmp_path):
    clips = []
    for split in ("train", "test"):
        write_audio(tmp_path / split / "silent.wav", np.zeros(8000), 8000)
        (tmp_path / split / "empty.wav").touch()
        (tmp_path / split / "text.wav").write_text("not audio")
        names = ("silent.wav", "empty.wav", "text.wav", "gone.wav", "")
        clips += [Clip(tmp_path / split / name, split=split) for name in names]
    assert find_leaks(clips) == []
    assert len(unreadable_audio(clips)) == 8
    again = Clip(clips[2].path, split="val")
    assert find_leaks([*clips, again]) == [(clips[2], again)]


def test_a_second_run_decodes_only_what_changed(tmp_path, monkeypatch):
    train = Clip(save(tmp_path / "train.wav", PCM[None, ::-1]), split="train")
    test = Clip(save(tmp_path / "test.wav", PCM[None]), split="test")
    assert find_leaks([train, test]) == []
    decoded, stream = [], identity.stream_clip
    monkeypatch.setattr(identity, "stream_clip", lambda *a: decoded.append(a) or stream(*a))
    shutil.copy2(test.path, train.path)
    assert find_leaks([train, test]) == [(train, test)]
    assert [clip for clip, *_ in decoded] == [train]


def test_real_recordings_with_one_planted_copy(shared, tmp_path):
    clips = read_manifest(shared / "data/audiocaps-mini.csv")
    original = next(clip for clip in clips if clip.split == "test")
    copy = Clip(shutil.copy(original.path, tmp_path / "renamed.flac"), split="train")
    assert find_leaks([*clips, copy]) == [(copy, original)]
