import numpy as np
import pytest

from simtl import SimtlError
from simtl.encoders import FeatureCache, encode_audio, load_audio_encoder


@pytest.fixture
def features(tmp_path, cpu):
    def make(arrays):
        for name, array in arrays.items():
            (tmp_path / "features" / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / "features" / name, array)
        return FeatureCache(load_audio_encoder("npy", cpu, str(tmp_path / "features")))

    return make


def test_users_features_stand_in_for_audio_that_is_not_there(tmp_path, features):
    values = np.arange(12.0).reshape(3, 4)
    cache = features(
        {"a.npy": values, " b, 1.5.flac.npy": values[None].astype("f2"), "c.npy": values[0]}
    )
    clips = [tmp_path / name for name in ("a.wav", " b, 1.5.flac", "c.wav")]
    assert cache.fill(clips, (0, 1)) == {}
    expected = [values.tolist(), values.tolist(), values[:1].tolist()]
    assert [cache.get(clip, 1).values.tolist() for clip in clips] == expected
    assert [frames.values.tolist() for frames in encode_audio(cache.encoder, clips)] == expected


def test_clips_of_one_name_in_two_folders_never_share_features(tmp_path, features):
    cache = features({"train/a.npy": [[1.0]], "test/a.npy": [[2.0]], "b.npy": [[3.0]]})
    assert [cache.get(tmp_path / part / "a.wav").values.item() for part in ("train", "test")] == [
        1,
        2,
    ]
    [fault] = cache.fill([tmp_path / "train/b.wav", tmp_path / "test/b.wav"]).values()
    assert "would share" in str(fault)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ones((4, 3)), "3 wide"),
        (np.ones((2, 3, 4)), "shape"),
        (np.ones((0, 4)), "shape"),
        (np.full((3, 4), np.nan), "NaN"),
        (np.array([{}]), "array of numbers"),
        (np.array(["1"]), "array of numbers"),
    ],
)
def test_a_bad_or_missing_array_is_named(tmp_path, features, array, cause):
    cache = features({"a.npy": np.ones((3, 4)), "b.npy": array})
    faults = cache.fill([tmp_path / f"{name}.wav" for name in "abc"])
    assert len(faults) == 2
    assert "b.npy" in str(faults[tmp_path / "b.wav"]) and cause in str(faults[tmp_path / "b.wav"])
    assert "has no features" in str(faults[tmp_path / "c.wav"])


def test_it_needs_a_folder_and_cannot_encode_sound(features, cpu):
    with pytest.raises(SimtlError, match="set its weights"):
        load_audio_encoder("npy", cpu)
    with pytest.raises(SimtlError, match="not sound"):
        features({"a.npy": np.ones((3, 4))}).encoder.encode(np.zeros(16_000, np.float32))
