import json
import shutil

import numpy as np
import pytest
import torch

import simtl
from simtl.audio import read_audio, write_audio
from simtl.captioning import CaptionError
from simtl.captioning.inference import MOST_FRAMES, pool_frames
from simtl.encoders import FeatureCache, Frames, resample_steps
from simtl.evaluation.testing import caption_cached
from simtl.manifest import read_manifest
from simtl.metrics import normalise
from tests import toy
from tests.recordings import kind_of


@pytest.fixture(scope="module")
def unseen(toy_manifest):
    return [clip for clip in read_manifest(toy_manifest) if clip.split == "test"]


def test_unseen_clips_get_the_caption_of_their_sound(captioner, unseen):
    kinds = [kind_of(caption) for caption in captioner.caption([clip.path for clip in unseen])]
    assert kinds == [clip.path.stem[:-1] for clip in unseen]


def test_a_path_its_bytes_an_array_a_tensor_and_another_rate_give_the_same_caption(
    captioner, unseen
):
    samples, expected = read_audio(unseen[0].path, 44_100), captioner.caption(str(unseen[0].path))
    assert captioner.caption(unseen[0].path.read_bytes()) == expected
    for audio in (samples, torch.tensor(samples), np.stack([samples, samples], 1)):
        assert captioner.caption(audio, sample_rate=44_100).text == expected.text


def test_a_clip_alone_and_beside_a_longer_one_gets_the_same_caption(captioner):
    short, long = toy.sound("high"), toy.sound("noise", seconds=12)
    alone, (together, _) = (
        captioner.caption(short, toy.RATE),
        captioner.caption([short, long], toy.RATE),
    )
    assert (together.text, together.score) == (alone.text, pytest.approx(alone.score, abs=1e-4))


def test_a_clip_through_the_cache_and_straight_from_the_file_gets_the_same_caption(
    captioner, unseen
):
    cached = caption_cached(captioner.generator, FeatureCache(captioner.encoder), unseen)
    assert cached == [caption.text for caption in captioner.caption(c.path for c in unseen)]


@pytest.mark.parametrize("seconds", [0.05, 0.1, 29, 100])
def test_clips_of_any_length_are_captioned(captioner, seconds):
    assert captioner.caption(toy.sound("low", seconds=seconds), toy.RATE).text


@pytest.mark.parametrize("seconds", [1, 70])
@pytest.mark.parametrize(("offset", "hiss"), [(0, 0), (0.1, 0), (0, 3e-5), (0, 1e-3)])
def test_silence_is_called_silence(captioner, seconds, offset, hiss):
    samples = np.random.default_rng(0).normal(offset, hiss, seconds * toy.RATE)
    assert captioner.caption(samples, toy.RATE).text == "silence"


@pytest.mark.parametrize("before", [0, 65])
def test_a_faint_or_late_sound_is_not_silence(captioner, before):
    samples = np.concatenate([np.zeros(before * toy.RATE), toy.sound("low") / 1000])
    assert captioner.caption(samples, toy.RATE).text != "silence"


def test_features_are_the_encoders_frames(captioner, unseen):
    frames, cached = captioner.features(unseen[0].path), FeatureCache(captioner.encoder)
    assert torch.equal(frames.values, cached.get(unseen[0].path).values)
    assert frames.times.tolist() == pytest.approx(np.arange(0.05, 1, 0.1))
    assert len(captioner.features([clip.path for clip in unseen[:2]])) == 2


def test_a_streamed_recording_is_embedded_as_its_whole_frames_are(captioner):
    samples = np.concatenate([toy.sound("low", seconds=40), toy.sound("high", seconds=35)])
    whole = captioner.generator.embed([captioner.features(samples, toy.RATE).values])[0]
    torch.testing.assert_close(captioner.embed_audio(samples, toy.RATE), whole)


def test_hours_of_frames_are_averaged_down_to_nearly_the_same_steps():
    times = torch.arange(50_001) / 10
    values = torch.stack([times / 5000, (times / 300).sin()], 1)
    frames = pool_frames(map(Frames, values.split(300), times.split(300)))
    assert MOST_FRAMES // 2 <= len(frames.times) <= MOST_FRAMES
    assert torch.allclose(resample_steps(frames.values, 32), resample_steps(values, 32), atol=0.01)


def test_a_home_path_is_expanded(captioner, tmp_path, monkeypatch):
    write_audio(tmp_path / "a.wav", toy.sound("low"), toy.RATE)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert kind_of(captioner.caption("~/a.wav")) == "low"


def test_a_bad_clip_in_a_list_costs_the_others_nothing(captioner):
    with pytest.raises(CaptionError, match=r"2 of 3 clips failed.*gone\.wav.*NaN") as failure:
        captioner.caption(["gone.wav", toy.sound("high"), np.full(8000, np.nan)], toy.RATE)
    assert kind_of(failure.value.results[1]) == "high"
    assert captioner.caption([]) == []


def test_samples_need_their_rate_and_an_array(captioner):
    with pytest.raises(simtl.SimtlError, match="sample_rate="):
        captioner.caption(np.zeros(8000))
    with pytest.raises(simtl.SimtlError, match="as an array"):
        captioner.caption([0.0] * 8000, sample_rate=8000)


def test_bf16_hears_the_same(toy_model):
    half = simtl.load(toy_model, precision="bf16")
    assert [kind_of(half.caption(toy.sound(k), toy.RATE)) for k in toy.CAPTIONS] == [*toy.CAPTIONS]


def edit(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no config.json"),
        (
            lambda f: (f / "config.json").write_text('{"model_type": "bart"}'),
            "not describe a simtl",
        ),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "incomplete or damaged"),
        (lambda f: (f / "tokenizer.json").unlink(), "incomplete or damaged"),
        (lambda f: edit(f, lambda c: c.update(format_version=99)), "newer simtl"),
        (lambda f: edit(f, lambda c: c["model"].update(kernel=3)), "incomplete or damaged"),
        (
            lambda f: edit(f, lambda c: c["audio_encoders"][0].update(name="os:system")),
            "unknown audio",
        ),
        (
            lambda f: edit(f, lambda c: c["audio_encoders"][0].update(weights="random")),
            "other 'whisper",
        ),
    ],
)
def test_a_wrong_model_folder_gets_one_line(toy_model, tmp_path, damage, message):
    damage(folder := shutil.copytree(toy_model, tmp_path / "model"))
    with pytest.raises(simtl.SimtlError, match=message) as error:
        simtl.load(folder)
    assert "\n" not in str(error.value)


def test_a_checkpoint_says_what_it_was_trained_on(captioner, toy_model, toy_manifest):
    [source] = captioner.config.training_data
    assert (source["source"], source["clips"]) == ("manifest.csv", {"train": 12, "val": 3})
    assert source["seconds"] == 1.0
    assert str(toy_manifest.parent) not in (toy_model / "config.json").read_text()


@pytest.mark.parametrize(
    ("caption", "normal"),
    [
        ("A dog's High-pitched bark,then...  silence!", "a dog's high-pitched bark then silence"),
        ("“It’s” 3.5 s (in/out) - <s>\n", "it's 3.5 s in/out s"),
        ("Cafe\u0301; कुत्ता भौंकता है।", "café कुत्ता भौंकता है"),
    ],
)
def test_training_captions_are_lower_case_without_punctuation(caption, normal):
    assert normalise(caption) == normal
