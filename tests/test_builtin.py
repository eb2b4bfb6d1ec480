"""The models in the box, on recordings that they never learned from."""

from pathlib import Path

import numpy as np
import pytest
import torch

import simtl
from benchmarks.builtin_words import ESC50, MAN, MUSIC, SPEECH, WOMAN, names, place
from recipes import sounds
from simtl.audio import read_audio, write_audio
from simtl.checkpoint import open_checkpoint
from simtl.checkpoint.opening import NAMES
from simtl.encoders import load_audio_encoder
from simtl.encoders.tags import BUILT_IN
from simtl.errors import SimtlError
from simtl.hardware import choose_hardware

RATE = 16_000
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def whisper():
    return simtl.load("builtin-whisper")


@pytest.fixture(scope="module", params=NAMES)
def model(request, shared):
    if request.param == "builtin":
        return simtl.load(encoder_weights=shared / "data/yamnet/yamnet.tflite")
    return request.getfixturevalue("whisper")


@pytest.fixture(scope="module")
def held_out(shared):
    return [sound for sound in sounds.read_sounds(shared / "data") if sound.split == "val"]


def first(held_out, kind):
    path = next(sound.path for sound in held_out if sound.kind == kind)
    return np.trim_zeros(read_audio(path, RATE))


def siren(seconds=4):
    time = np.arange(seconds * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(950 + 350 * np.sin(2 * np.pi * time / 2.5)) / RATE
    wave = sum(np.sin(n * phase) / n**2 for n in (1, 2, 3))
    return (0.2 * wave + np.random.default_rng(0).normal(0, 0.01, len(time))).astype(np.float32)


def test_builtin_whisper_captions_and_subtitles_with_only_the_hub(cli, tmp_path):
    write_audio(tmp_path / "a.wav", siren(), RATE)
    done = cli("caption", "--model", "builtin-whisper", tmp_path / "a.wav")
    assert done.status == 0
    assert "siren" in done.out
    done = cli("caption", "--model", "builtin-whisper", tmp_path / "a.wav", "--format", "srt")
    assert "-->" in done.out and "siren" in done.out


def test_builtin_whisper_finds_a_sound_by_its_description(whisper):
    noise = np.random.default_rng(0).normal(0, 0.1, 4 * RATE).astype(np.float32)
    audio = whisper.embed_audio([siren(), noise], RATE)
    text = whisper.embed_text(["a siren wails", "static hisses"])
    assert (text @ audio.T).argmax(1).tolist() == [0, 1]


def test_the_weights_are_small_and_name_no_machine():
    files = [path for path in BUILT_IN.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 20e6
    for name in NAMES:
        assert '"/' not in (BUILT_IN / name / "config.json").read_text()


@pytest.mark.parametrize("name", NAMES)
def test_the_link_in_checkpoints_opens_the_same_model(name):
    assert open_checkpoint(ROOT / "checkpoints" / name).config == open_checkpoint(name).config


def test_another_size_of_whisper_is_refused():
    with pytest.raises(SimtlError, match="give a copy of whisper-base"):
        load_audio_encoder("whisper-tags", choose_hardware("cpu"), "openai/whisper-tiny")


def test_common_sounds_are_named_and_no_speaker_is_invented(model, held_out):
    kinds = ("dog", "crying_baby", "siren", "toilet_flush", "rooster", "keyboard_typing")
    clips = [sound for sound in held_out if sound.kind in kinds]
    captions = [caption.text for caption in model.caption([clip.path for clip in clips])]
    right = [names(ESC50[clip.kind], text) for clip, text in zip(clips, captions, strict=True)]
    assert np.mean(right) >= 0.7
    assert np.mean([names(SPEECH, text) for text in captions]) <= 0.15


def test_music_is_named(model, held_out):
    clips = [sound.path for sound in held_out if sounds.MUSIC in sound.labels][::3]
    assert np.mean([names(MUSIC, caption.text) for caption in model.caption(clips)]) >= 0.75


def test_captions_follow_the_order_of_the_sounds(model, held_out):
    for kinds in ("dog", "siren"), ("siren", "dog"):
        text = model.caption(np.concatenate([first(held_out, k) for k in kinds]), RATE).text
        assert place(ESC50[kinds[0]], text) < place(ESC50[kinds[1]], text), text


def test_a_woman_is_not_called_a_man(model, held_out):
    clips = [sound.path for sound in held_out if sounds.FEMALE in sound.labels]
    captions = [caption.text for caption in model.caption(clips)]
    assert sum(names(MAN, text) for text in captions) <= 1
    assert sum(names(WOMAN, text) for text in captions) >= len(clips) / 2


def test_a_faint_recording_gets_the_scores_of_a_louder_one(model, held_out):
    wave = first(held_out, "dog")
    wave *= 0.01 / np.abs(wave).max()
    quiet, faint = (model.features(wave * gain, RATE).values for gain in (1, 0.1))
    assert torch.allclose(quiet, faint, atol=0.1)
