"""Our networks against their authors'. scripts/parity does the same with upstream's packages."""

import json

import pytest
import torch
import transformers

from simtl.encoders import load_audio_encoder, resample_steps
from tests.encoders import standins
from tests.encoders.standins import excerpt, noise, randomise


def assert_same(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", ["cnn14", "convnext", "htsat"])
def test_a_published_layout_gives_what_upstream_was_recorded_giving(tmp_path, cpu, name):
    path = tmp_path / "weights.pth"
    if name == "htsat":
        standins.write_htsat(path)
    else:
        torch.save({"model": getattr(standins, f"{name}_tensors")()}, path)
    ours = excerpt(load_audio_encoder(name, cpu, str(path)).encode(noise(3, 32_000)).values)
    theirs = torch.tensor(json.loads(standins.RECORDED.read_text())[name]).view_as(ours)
    assert_same(ours, theirs)
    assert (theirs - theirs.mean(0)).abs().max() > 1e-2 * theirs.abs().max()  # the input shows


@pytest.mark.parametrize(
    ("name", "layout"),
    [("cnn14", "cnn14"), ("convnext", "convnext_tiny_at"), ("htsat", "htsat_audioset")],
)
def test_the_stand_ins_have_the_published_layouts(shared, name, layout):
    published = json.loads((shared / f"facts/layouts/{layout}.json").read_text())["tensors"]
    ours = getattr(standins, f"{name}_tensors")()
    assert {k: list(t.shape) for k, t in ours.items()} == {t["key"]: t["shape"] for t in published}


def test_clap_equals_transformers_with_its_text_tower_in_the_file(tmp_path, cpu):
    model = randomise(transformers.ClapAudioModel(transformers.ClapAudioConfig()))
    tensors = model.state_dict(prefix="audio_model.") | {"text_model.pooler.bias": torch.ones(3)}
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    extract = transformers.ClapFeatureExtractor(frequency_min=50, truncation="rand_trunc")
    encoder = load_audio_encoder("clap", cpu, str(tmp_path))
    for seconds, frames in [(10, 32), (3, 10)]:
        samples = noise(seconds, 48_000)
        mel = extract(samples, sampling_rate=48_000, return_tensors="pt").input_features
        assert_same(
            encoder.encode(samples).values, model(mel).last_hidden_state[0].mean(1).T[:frames]
        )


@pytest.mark.parametrize("seconds", [2, 30])
def test_whisper_equals_transformers_on_the_clips_true_length(encoder_named, seconds):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    model.config.max_source_positions = positions = 50 * seconds
    model.embed_positions = torch.nn.Embedding.from_pretrained(
        model.embed_positions.weight[:positions]
    )
    samples = noise(seconds, 16_000)
    extract = transformers.WhisperFeatureExtractor(chunk_length=seconds)
    mel = extract(samples, sampling_rate=16_000, return_tensors="pt").input_features
    theirs = resample_steps(model(mel).last_hidden_state[0], 10 * seconds)
    assert_same(encoder_named("whisper-tiny").encode(samples).values, theirs)
