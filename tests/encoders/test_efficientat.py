import hashlib
import json

import numpy as np
import pytest
import torch
from transformers.audio_utils import mel_filter_bank, spectrogram

from simtl import SimtlError
from simtl.audio.mel import kaldi_filters
from simtl.encoders import efficientat, load_audio_encoder, resample_steps
from simtl.encoders.labels import audioset_classes
from simtl.encoders.weights import random_tensors
from tests.encoders.standins import noise
from tests.encoders.test_upstream import assert_same
from tests.loopback import serve


def seeded(size):
    with torch.device("meta"):
        return random_tensors(efficientat.Network(efficientat.SCALES[size], classifies=True))


@pytest.fixture(scope="module")
def tagger(shared, cpu):
    weights = shared / "data/efficientat/mn04_as_rebuilt.pt"
    return load_audio_encoder("efficientat-tags", cpu, str(weights))


@pytest.fixture(scope="module")
def dog(shared, tagger):
    return tagger.read(shared / "data/esc50/1-110389-A-0.opus")


def column(name):
    return list(audioset_classes().values()).index(name)


def test_the_filters_are_kaldis():
    theirs = mel_filter_bank(513, 128, 0, 15_000, 32_000, None, "kaldi", True)
    assert np.abs(kaldi_filters(32_000, 1024, 128, 15_000).numpy() - theirs).max() < 1e-6


@pytest.mark.parametrize(
    ("size", "layout"), [("efficientat", "mn04"), ("efficientat-mn10", "mn10")]
)
def test_the_networks_have_the_published_layouts(shared, size, layout):
    published = json.loads((shared / "facts/layouts/efficientat.json").read_text())
    assert {key: list(t.shape) for key, t in seeded(size).items()} == published[f"{layout}_as"]


@pytest.mark.parametrize("size", efficientat.SCALES)
@torch.no_grad()
def test_the_frames_are_torchvisions_mobilenet_on_transformers_mel(tmp_path, cpu, size):
    """Upstream's network is torchvision's, but for its input and its gates' plain sigmoid."""
    torchvision, tensors = pytest.importorskip("torchvision"), seeded(size)
    model = torchvision.models.mobilenet_v3_large(width_mult=efficientat.SCALES[size]).features
    model[0][0] = torch.nn.Conv2d(1, model[0][0].out_channels, 3, 2, 1, bias=False)
    for module in model.modules():
        if isinstance(module, torchvision.ops.SqueezeExcitation):
            module.scale_activation = torch.nn.Sigmoid()
    renamed = {key.replace(".conc_se_layers.0", ""): t for key, t in tensors.items()}
    state = model.state_dict()
    model.eval().load_state_dict({k: renamed[f"features.{k}"].view_as(state[k]) for k in state})

    samples = noise(10, 32_000)
    filters = mel_filter_bank(513, 128, 0, 15_000, 32_000, None, "kaldi", True)
    window = np.pad(np.hanning(800), 112)
    mel = spectrogram(samples[1:] - 0.97 * samples[:-1], window, 1024, 320, power=2).T @ filters
    x, stages = torch.tensor((np.log(mel.T + 1e-5) + 4.5) / 5).float()[None, None], []
    for number, block in enumerate(model):
        x = block(x)
        if number in (3, 6, 12, 15, 16):
            stages.append(resample_steps(x[0].mean(1).T, 32))

    torch.save(tensors, tmp_path / "a.pt")
    encoder = load_audio_encoder(size, cpu, str(tmp_path / "a.pt"), layer="mix")
    layers = encoder.encode(samples).values.split(encoder.layer_widths, 1)
    for ours, theirs in zip(layers, stages, strict=True):
        assert_same(ours, theirs)
    assert (stages[0] - stages[0].mean(0)).abs().max() > 1e-2 * stages[0].abs().max()


def test_the_highest_scores_are_those_that_upstream_gives_the_whole_clip(shared, tagger):
    t = np.arange(96_000) / 32_000
    chirp = 0.3 * np.sin(2 * np.pi * (200 * t + 600 * t**2)) * (t % 1 < 0.6)
    recorded = json.loads((shared / "data/efficientat/chirp-logits.json").read_text())
    theirs = torch.tensor(recorded["logits"])
    ours = tagger.encode(chirp.astype(np.float32)).values.amax(0).logit()
    unchanged = [0, *range(3, 527)]  # male and female speech share the score of speech
    assert_same(ours[unchanged], theirs[unchanged])
    assert abs((ours[1] - ours[2]) - (theirs[1] - theirs[2])) < 0.01


def test_scores_say_when_each_sound_is_heard(shared, tagger):
    rooster = tagger.read(shared / "data/esc50/1-26806-A-1.opus")
    barking = tagger.read(shared / "data/esc50/1-30226-A-0.opus")
    frames = tagger.encode(np.concatenate([rooster, barking]))
    scores = frames.values[:, [column("Chicken, rooster"), column("Dog")]]
    early, late = scores[frames.times < 4].mean(0), scores[frames.times > 6].mean(0)
    assert early[0] > 3 * late[0] and late[1] > 3 * early[1]


@pytest.mark.parametrize("gain", [1, 0.003])
def test_a_brief_or_quiet_sound_is_named(tagger, dog, gain):
    loudest = max(0, np.abs(dog).argmax() - 8000)
    scores = tagger.encode(gain * dog[loudest : loudest + 24_000]).values
    assert len(scores) == 3 and column("Dog") in scores.mean(0).topk(3).indices


def test_the_makers_file_is_fetched_once_and_verified(tmp_path, cpu, monkeypatch):
    torch.save(seeded("efficientat"), tmp_path / "a.pt")
    content = (tmp_path / "a.pt").read_bytes()
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))
    with serve({"mn04_as_mAP_432.pt": content}) as server:
        monkeypatch.setattr(efficientat, "RELEASE", server.url)
        with pytest.raises(SimtlError, match="checksum"):
            load_audio_encoder("efficientat", cpu)
        monkeypatch.setitem(efficientat.SHA256, "efficientat", hashlib.sha256(content).hexdigest())
        assert load_audio_encoder("efficientat", cpu).width == 384
    assert load_audio_encoder("efficientat-tags", cpu).encode(noise(1, 32_000)).values.min() >= 0


def test_the_other_size_is_named(tmp_path, cpu):
    torch.save(seeded("efficientat-mn10"), path := tmp_path / "a.pt")
    assert load_audio_encoder("efficientat-mn10", cpu, str(path)).width == 960
    with pytest.raises(SimtlError, match="of efficientat-mn10-tags, not efficientat-tags"):
        load_audio_encoder("efficientat-tags", cpu, str(path))
    with pytest.raises(SimtlError, match="it is one of efficientat"):
        load_audio_encoder("cnn14", cpu, str(path))
