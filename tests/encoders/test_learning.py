"""Encoders that learn: their gradients, their adapters, and their weights put back."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from simtl import SimtlError
from simtl.encoders import efficientat, load_audio_encoder, ready_encoder
from simtl.hardware import choose_hardware
from tests.encoders.standins import MODELS, noise, write_speech_model

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")
OURS = [
    *("efficientat", "efficientat-mn10", "efficientat-tags", "htsat", "clap", "cnn14", "convnext"),
    *("whisper-tiny", "whisper-tags", "yamnet", "yamnet-tags"),
]


@pytest.fixture
def plain(request, tmp_path):
    def load(name, layer=None, precision="fp32"):
        weights = "random"
        if name in MODELS:
            name, weights = str(write_speech_model(tmp_path, name, layers=2)), None
        elif name.startswith("yamnet"):
            weights = str(next(request.getfixturevalue("shared").glob("data/yamnet/*.tflite")))
        return load_audio_encoder(name, choose_hardware("cpu", precision), weights, False, layer)

    return load


def backward(encoder):
    [values] = encoder.learn([noise(1, encoder.sample_rate)], [1])
    (
        values * torch.randn(values.shape, generator=torch.Generator().manual_seed(0))
    ).sum().backward()


def without_gradient(encoder):
    """A key's bias shifts all of a softmax's inputs alike, so its gradient is only rounding."""
    return [
        name
        for name, parameter in encoder.named_parameters()
        if parameter.requires_grad
        if parameter.grad is None
        or not parameter.grad.isfinite().all()
        or not (parameter.grad.any() or name.endswith(("k_proj.bias", "key.bias", "_k.bias")))
    ]


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        *((name, None) for name in [*OURS, *MODELS]),
        *((name, 1) for name in ("efficientat", "htsat", "whisper-tiny", "wavlm", "hubert")),
        *((name, "mix") for name in ("efficientat", "audio-spectrogram-transformer")),
    ],
)
def test_every_parameter_gets_a_gradient(plain, name, layer):
    encoder = plain(name, layer)
    assert encoder.learns and not encoder.unfrozen
    statistics = {
        key: buffer.clone() for key, buffer in encoder.named_buffers() if "running" in key
    }
    backward(encoder.requires_grad_(True).train())
    assert without_gradient(encoder) == []
    assert all(torch.equal(encoder.get_buffer(key), kept) for key, kept in statistics.items())


@pytest.mark.parametrize(
    "name", ["efficientat", "htsat", "convnext", "whisper-tiny", "yamnet", *MODELS]
)
def test_every_adapter_gets_a_gradient(plain, name):
    peft, encoder = pytest.importorskip("peft"), plain(name)
    targets = encoder.lora_targets
    config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        backward(peft.inject_adapter_in_model(config, encoder))
    assert sum(p.requires_grad for p in encoder.parameters()) == 2 * len(targets) > 0
    assert without_gradient(encoder) == []


@pytest.mark.parametrize(("precision", "rounding"), [("fp32", 1e-5), ("bf16", 2e-2)])
@pytest.mark.parametrize("name", ["efficientat", "whisper-tiny", "wav2vec2"])
def test_it_learns_on_the_frozen_values_with_equal_lengths_together(
    plain, name, precision, rounding
):
    encoder, batches = plain(name, precision=precision).requires_grad_(True), []
    encoder.window_seconds, encoder.spare_seconds = 4, 0.2
    long = noise(7.5, encoder.sample_rate)
    clips, seeds = [long, long[: len(long) // 2], 0.1 * long[::-1]], [1, None, 2]
    with encoder.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0]))):
        learning = encoder.learn(clips, seeds)
    assert sorted(batches) == [1, 2, 2]
    for ours, frozen in zip(learning, encoder.encode_batch(clips, seeds), strict=True):
        assert ours.requires_grad and not frozen.values.requires_grad
        assert (ours - frozen.values).norm() <= rounding * frozen.values.norm()


@pytest.mark.parametrize("name", ["efficientat", "htsat", "whisper-tiny", "yamnet", "wav2vec2"])
def test_learned_weights_are_restored_and_then_accelerated(plain, name):
    learner = plain(name)
    restored, clip = copy.deepcopy(learner), noise(1, learner.sample_rate)
    before = restored.encode(clip).values
    backward(learner.requires_grad_(True))
    torch.optim.Adam(learner.parameters(), 1e-3).step()
    learned = learner.encode(clip).values
    restored.load_state_dict(dict(learner.named_parameters()), strict=False)
    restored.prepare()
    error = (restored.encode(clip).values - learned).norm()
    assert error < 1e-4 * learned.norm() and error < 1e-2 * (before - learned).norm()


def test_a_layer_that_a_subclass_adds_must_learn_or_be_frozen(cpu):
    class Adapted(efficientat.EfficientAT):
        def __init__(self):
            super().__init__("efficientat", "random")
            self.adapter = nn.Linear(self.width, self.width)

        def forward(self, waves, augment):
            return self.adapter(super().forward(waves, augment))

    with pytest.raises(SimtlError, match=r"'Adapted' is frozen.*adapter.bias.*train.encoder_lr"):
        ready_encoder(Adapted(), cpu).check_frozen()
    ready_encoder(Adapted().requires_grad_(False), cpu).check_frozen()
    learner = ready_encoder(Adapted(), cpu, accelerate=False).requires_grad_(True)
    backward(learner)
    assert learner.adapter.weight.grad.any()


def test_what_cannot_learn_says_so(cpu, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 3)))
    stored = load_audio_encoder("npy", cpu, str(tmp_path), accelerate=False)
    assert not stored.learns
    with pytest.raises(SimtlError, match="no weights to learn"):
        stored.learn([np.ones((2, 3), np.float32)], [None])
    with pytest.raises(SimtlError, match="accelerate=False"):
        backward(load_audio_encoder("efficientat", cpu, "random"))
