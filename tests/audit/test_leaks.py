import shutil
from dataclasses import replace

import numpy as np
import pytest

from simtl.audio import write_audio
from simtl.audio.fingerprints import fingerprint
from simtl.audio.matching import find_matches
from simtl.audit import audit
from simtl.audit.interventions import round_trip
from simtl.files import cache_dir
from simtl.manifest import Clip, write_manifest
from tests import toy

RATE = 16_000
CODECS = [("libmp3lame", 16, 16_000), ("libopus", 16, 16_000), ("aac", 32, 44_100)]


def noise(seed, seconds=2.0):
    return toy.sound("noise", seed, seconds).astype(np.float32)


def audited(folder, waves, **columns):
    clips = [Clip(folder / f"{number}.wav") for number in range(len(waves))]
    for number, wave in enumerate(waves):
        write_audio(clips[number].path, wave, RATE)
        clips[number] = replace(clips[number], **{k: v[number] for k, v in columns.items()})
    write_manifest(clips, folder / "clips.csv")
    return audit(folder / "clips.csv")


def test_real_clips_are_found_after_a_codec_a_cut_and_a_gain(esc):
    random, sources = np.random.default_rng(0), range(0, 80, 4)
    waves, cuts = [wave for _, wave in esc], random.integers(4000, size=20)
    for source, cut in zip(sources, cuts, strict=True):
        quieter = waves[source][cut:-5000] * np.float32(random.uniform(0.2, 1))
        waves.append(round_trip(quieter, RATE, *CODECS[source % 3]))
    sides = np.array([int(clip.group) for clip, _ in esc] + [-1] * 20)
    matches = find_matches([fingerprint([wave], RATE) for wave in waves], sides)

    found = [m for m in matches if m.second >= 80 and m.first == sources[m.second - 80]]
    assert len(found) >= 19
    assert np.median([abs(m.offset - cuts[m.second - 80] / RATE) for m in found]) < 0.01
    groups = [clip.group for clip, _ in esc] + [esc[source][0].group for source in sources]
    assert all(groups[m.first] == groups[m.second] for m in matches)


def test_an_excerpt_is_placed_in_a_long_recording_whichever_is_listed_first(tmp_path):
    long = noise(0, 60)
    [leak] = audited(tmp_path, [long[654_321:690_000], long], split=["test", "train"]).leak_details
    assert (leak.kind, leak.paths) == ("same recording", ("1.wav", "0.wav"))
    assert leak.offset == pytest.approx(654_321 / RATE, abs=0.02)


def test_a_shared_stretch_is_found_between_different_beginnings_and_ends(tmp_path):
    waves = [np.concatenate([noise(n), noise(9), noise(n + 2)]) for n in range(2)]
    [leak] = audited(tmp_path, waves, split=["train", "val"]).leak_details
    assert leak.seconds == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize(
    ("columns", "pairs", "level"),
    [
        ({"split": ["train", "train", "test"]}, {"02", "12"}, "fault"),
        ({"fold": ["1", "2", "2"]}, {"01", "02"}, "fault"),
        ({"group": ["a", "b", "a"]}, {"01", "12"}, "warning"),
        ({"split": ["train"] * 3, "group": ["a", "b", "a"]}, {"01", "12"}, "warning"),
        ({}, {"01", "02", "12"}, "warning"),
    ],
)
def test_only_copies_on_two_sides_are_leaks(tmp_path, columns, pairs, level):
    result = audited(tmp_path, [noise(0), noise(0)[99:], noise(0)[:-999] / 2], **columns)
    assert {"".join(sorted(path[0] for path in pair)) for pair in result.leaks} == pairs
    assert result.findings[0].level == level


def test_copies_inside_a_training_manifest_are_no_leak_into_a_test_manifest(tmp_path):
    audited(tmp_path / "train", [noise(0), noise(0)])
    audited(tmp_path / "test", [noise(1)])
    result = audit(tmp_path / "train/clips.csv", against=[tmp_path / "test/clips.csv"])
    assert result.findings[0].title == "No leak was found across datasets"


def test_each_pair_gets_its_plainest_kind_and_silence_is_no_copy(tmp_path):
    hum, silence = np.full(900, 0.1), np.zeros(RATE)  # too short and too plain for a fingerprint
    waves = [hum, noise(1), silence, hum, noise(2), silence]
    result = audited(tmp_path, waves, split=["train"] * 3 + ["test"] * 3, group="abcdbe")
    assert [(leak.kind, *leak.paths) for leak in result.leak_details] == [
        ("same audio", "0.wav", "3.wav"),
        ("same group", "1.wav", "4.wav"),
    ]


def test_nothing_is_cleared_on_audio_that_could_not_be_read(tmp_path):
    waves, splits = list(map(noise, range(4))), ["train", "train", "test", "test"]
    assert [f.level for f in audited(tmp_path, waves, split=splits).findings] == ["clear"]
    (tmp_path / "2.wav").write_text("not audio")
    (tmp_path / "3.wav").unlink()
    [finding] = audit(tmp_path / "clips.csv").findings
    assert finding.level == "inconclusive"
    assert finding.title == "No leak was found across splits, but 2 clips could not be read"


def test_a_shared_group_is_a_leak_without_its_audio(tmp_path):
    audited(tmp_path, [noise(0), noise(1)], split=["train", "test"], group="aa")
    (tmp_path / "1.wav").unlink()
    assert audit(tmp_path / "clips.csv").leaks == [("0.wav", "1.wav")]


def test_clips_of_one_group_and_split_are_not_cleared(tmp_path):
    [finding] = audited(tmp_path, [noise(0), noise(0)], group="aa").findings
    assert finding.level == "inconclusive"


def test_one_large_group_gives_a_list_and_not_a_square(tmp_path):
    waves = [noise(seed, 0.1) for seed in range(60)]
    result = audited(tmp_path, waves, split=["train", "test"] * 30, group="g" * 60)
    assert len(result.leaks) < 60 == len({path for pair in result.leaks for path in pair})


def test_a_damaged_cache_or_a_changed_file_gives_no_wrong_answer(tmp_path):
    first = audited(tmp_path, [noise(0), noise(0)[500:], noise(1)], split=["train", "test", "val"])
    for entry in [
        *cache_dir().glob("fingerprints/*/*.pack"),
        *cache_dir().glob("matches/*/*.pack"),
    ]:
        entry.write_bytes(b"damaged")
    assert audit(tmp_path / "clips.csv").leaks == first.leaks == [("0.wav", "1.wav")]
    shutil.copy(tmp_path / "2.wav", tmp_path / "1.wav")
    assert audit(tmp_path / "clips.csv").leaks == [("2.wav", "1.wav")]
