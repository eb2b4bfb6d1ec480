from functools import cache
from importlib.util import find_spec

import pytest

from simtl.encoders import load_audio_encoder
from simtl.hardware import choose_hardware
from tests.encoders.standins import write_speech_model


@pytest.fixture(scope="session")
def cpu():
    return choose_hardware("cpu", "fp32")


@pytest.fixture(scope="module")
def encoder_named(tmp_path_factory):
    """With published weights where they can be had, and seeded ones elsewhere."""

    @cache
    def load(name, precision="fp32"):
        if name == "yamnet" and not find_spec("simtl_yamnet"):
            pytest.skip("needs the plug-in in benchmarks/yamnet")
        weights = None if name in ("whisper-tiny", "yamnet") else "random"
        if name in ("wav2vec2", "hubert"):
            weights = str(write_speech_model(tmp_path_factory.mktemp(name), name))
        return load_audio_encoder(name, choose_hardware("cpu", precision), weights)

    return load
