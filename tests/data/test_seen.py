import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from simtl.audio import read_audio, write_audio
from simtl.audio.fingerprints import fingerprint
from simtl.audit.interventions import round_trip
from simtl.data import identity, leaks
from simtl.data.leaks import leaked_into_training, leaks_across
from simtl.data.seen import SEEN_AUDIO, SEEN_SKETCHES, Seen
from simtl.encoders import AudioEncoder, load_audio_encoder
from simtl.errors import SimtlError
from simtl.hardware import choose_hardware
from simtl.manifest import Clip, read_manifest

RATE = 16_000
RELEASED = Path(__file__).parents[1] / "released/0.2.0"
ENCODER = AudioEncoder()


def noise(folder, seed, split):
    wave = 0.1 * np.random.default_rng(seed).standard_normal(2 * RATE)
    write_audio(folder / f"{seed}.wav", wave, RATE)
    return Clip(folder / f"{seed}.wav", split=split, name=f"{seed}.wav")


def coded(folder, clip, split="test"):
    wave = read_audio(clip.path, RATE)[777:] * np.float32(0.5)
    path = folder / f"coded-{clip.path.stem}.wav"
    write_audio(path, round_trip(wave, RATE, "libmp3lame", 32, RATE), RATE)
    return Clip(path, split=split, name=path.name)


def test_a_fingerprint_does_not_depend_on_how_the_samples_arrive():
    wave = np.random.default_rng(0).standard_normal(50_000).astype(np.float32)
    chunks = np.split(wave, [1, 300, 301, 2000, 40_000])
    assert fingerprint(chunks, RATE).tobytes() == fingerprint([wave], RATE).tobytes()


def test_twenty_real_clips_saved_as_mp3_are_named_without_the_training_files(
    shared, tmp_path, monkeypatch
):
    clips = read_manifest(shared / "data/audiocaps-mini.csv")
    train, new = ([c for c in clips if c.split == split] for split in ("train", "test"))
    copies = [coded(tmp_path, clip) for clip in train[:20]]
    found = leaks_across([*train, *new, *copies])
    assert [(leak.first, leak.second) for leak in found] == list(zip(train, copies, strict=False))

    Seen().adding(ENCODER, train).save(tmp_path)
    assert (tmp_path / SEEN_SKETCHES).stat().st_size < 110 * len(train)
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "another machine"))
    [line] = Seen.load(tmp_path).notes(ENCODER, new + copies)
    assert "20 of these clips are re-encoded or cut copies of training clips" in line
    assert all(copy.name in line for copy in copies)


def test_training_outranks_validation_in_either_order(tmp_path):
    a, b, c = (noise(tmp_path, seed, None) for seed in range(3))
    one, other = Seen().adding(ENCODER, [a], [b]), Seen().adding(ENCODER, [b], [a, c])
    assert one.uses(ENCODER, [a, b, c]) == ["train", "val", None]
    assert one.copies([coded(tmp_path, clip) for clip in (a, b, c)]) == ["train", "val", None]
    for both in (one | other, other | one, one.adding(ENCODER, [b], [a, c])):
        assert both.uses(ENCODER, [a, b, c]) == both.copies([a, b, c]) == ["train", "train", "val"]


def test_training_drops_exact_copies_and_groups_but_only_names_lossy_ones(tmp_path, capsys):
    train = [noise(tmp_path, seed, "train") for seed in range(5)]
    exact = Clip(Path(shutil.copy(train[0].path, tmp_path / "exact.wav")), split="val")
    train[2], train[3] = replace(train[2], group="g"), replace(train[3], group="h")
    grouped = replace(noise(tmp_path, 9, "test"), group="g")
    both = replace(coded(tmp_path, train[3]), group="h")
    clips = [*train, exact, coded(tmp_path, train[1]), grouped, both]
    with pytest.raises(SimtlError, match=r"0\.wav = exact\.wav.*drop_leaks=true"):
        leaked_into_training([clips], ENCODER, drop=False)
    dropped = leaked_into_training([clips], ENCODER, drop=True)
    assert dropped == {train[number].key for number in (0, 2, 3)}
    assert "1.wav ~ coded-1.wav" in capsys.readouterr().err
    assert leaked_into_training([[train[2]], [grouped]], ENCODER, drop=False) == set()


def test_each_file_is_decoded_once_for_leaks_and_the_record(tmp_path, monkeypatch):
    clips = [noise(tmp_path, seed, split) for seed, split in enumerate(["train", "val", "test"])]
    decoded, stream = [], identity.stream_clip
    monkeypatch.setattr(identity, "stream_clip", lambda *a: decoded.append(a) or stream(*a))
    assert leaks_across(clips) == identity.unreadable_audio(clips) == []
    assert Seen().adding(ENCODER, clips[:1], clips[1:2]).notes(ENCODER, clips[2:]) == []
    assert len(decoded) == 3


@pytest.mark.parametrize(("values", "found"), [([0, 1, 1], 0), ([0, 0.3, 1], 1)])
def test_equal_features_are_a_leak_and_equal_labels_are_not(tmp_path, values, found):
    clips = [Clip(tmp_path / f"{split}.wav", split=split) for split in ("train", "test")]
    for clip in clips:
        np.save(clip.path.with_suffix(".npy"), np.array([values], np.float32))
    encoder = load_audio_encoder("npy", choose_hardware("cpu"), str(tmp_path))
    assert len(leaks_across(clips, encoder=encoder)) == found
    assert Seen().adding(encoder, clips[:1]).uses(encoder, clips).count("train") == 1 + found


def test_a_released_record_still_knows_its_clips(tmp_path):
    clips, seen = read_manifest(RELEASED / "clips.csv"), Seen.load(RELEASED / "captioner")
    assert [use or "test" for use in seen.uses(ENCODER, clips)] == [clip.split for clip in clips]
    train, val = ([c for c in clips if c.split == split] for split in ("train", "val"))
    saved = json.loads((RELEASED / "captioner" / SEEN_AUDIO).read_text())
    assert Seen().adding(ENCODER, train, val).digests == saved


def test_two_recordings_of_one_alarm_are_not_copies(tmp_path):
    time, clips = np.arange(6 * RATE) / RATE, []
    beeps = 0.3 * np.sin(2 * np.pi * 2200 * time) * np.clip(8 * np.sin(2 * np.pi * 3 * time), 0, 1)
    for seed, split in enumerate(["train", "test"]):
        background = 1e-3 * np.random.default_rng(seed).standard_normal(len(time))
        write_audio(tmp_path / f"{split}.wav", beeps + background, RATE)
        clips.append(Clip(tmp_path / f"{split}.wav", split=split))
    assert leaks_across(clips) == []


def test_a_large_side_is_searched_in_parts_with_the_same_result(tmp_path, monkeypatch):
    clips = [noise(tmp_path, seed, "train") for seed in range(7)]
    for number in (0, 3, 6):
        write_audio(
            cut := tmp_path / f"cut{number}.wav", read_audio(clips[number].path, RATE)[900:], RATE
        )
        clips.append(Clip(cut, split="test"))
    whole, search, sizes = leaks_across(clips), leaks.find_matches, []
    assert [(leak.first, leak.second) for leak in whole] == [
        *zip(clips[:7:3], clips[7:], strict=True)
    ]
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(leaks, "FRAMES_AT_ONCE", 1)
    monkeypatch.setattr(leaks, "find_matches", lambda *a: sizes.append(len(a[0])) or search(*a))
    assert list(map(str, leaks_across(clips))) == list(map(str, whole))
    assert sizes == [6, 6, 4]
