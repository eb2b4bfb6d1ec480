from functools import cache

import pytest

from simtl.encoders import load_audio_encoder
from simtl.hardware import choose_hardware
from tests.encoders.standins import write_speech_model


@pytest.fixture(scope="session")
def cpu():
    return choose_hardware("cpu", "fp32")


@pytest.fixture(scope="module")
def encoder_named(tmp_path_factory):
    """Seeded weights, but for Whisper's on the CPU: tests on a GPU download nothing."""

    @cache
    def build(name, precision, device, accelerate):
        weights = None if (name, device) == ("whisper-tiny", "cpu") else "random"
        if name in ("wav2vec2", "hubert"):
            weights = str(write_speech_model(tmp_path_factory.mktemp(name), name))
        return load_audio_encoder(name, choose_hardware(device, precision), weights, accelerate)

    def load(name, precision="fp32", device="cpu", accelerate=True):
        return build(name, precision, device, accelerate)

    return load
