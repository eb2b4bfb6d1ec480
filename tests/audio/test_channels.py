import numpy as np
import pytest

from simtl.audio import prepare_samples

RATE = 16_000


def noise(seed=0, seconds=10):
    return np.random.default_rng(seed).normal(0, 0.1, seconds * RATE).astype(np.float32)


def mono(*channels):
    return prepare_samples(np.stack(channels), RATE, RATE)


@pytest.mark.parametrize("other", [noise(), noise() / 2, noise(1), noise() / 2 + noise(1) / 2])
def test_ordinary_stereo_is_exactly_its_mean(other):
    assert np.array_equal(mono(noise(), other), (noise() + other) / 2)


@pytest.mark.parametrize(
    "gains", [(1, -1), (1, -0.7), (1, 0), (0, 1), (0, 0, 1, 0, 0, 0), (1, -1, 0, 0, 0, 0)]
)
def test_inverted_and_empty_channels_cost_a_sound_nothing(gains):
    dither = (noise(seed + 1) / 3000 for seed in range(len(gains)))
    mixed = mono(*(gain * noise() + next(dither) for gain in gains))
    assert np.abs(mixed - noise()).max() < 1e-3


def test_a_channel_that_is_inverted_only_later_is_heard():
    wave = np.sin(np.arange(20 * RATE, dtype=np.float32) / 10) / 2
    mixed = mono(wave, wave * np.where(np.arange(len(wave)) < 1 << 17, 1, -1).astype(np.float32))
    assert np.abs(mixed - wave)[(1 << 17) + 256 :].max() < 1e-5
    assert np.abs(mixed[: 1 << 17] - wave[: 1 << 17]).max() == 0


def test_no_mixture_of_channels_loses_over_5_db_or_gains_any():
    random = np.random.default_rng(0)
    sounds = np.stack([noise(seed, 1) for seed in range(3)])
    for count in random.integers(2, 9, 50):
        gains = random.normal(size=(count, 3)) * (random.random((count, 3)) < 0.5)
        channels = (gains @ sounds + 1e-5 * noise(9, 1)).astype(np.float32)
        change = 10 * np.log10(mono(*channels).var() / channels.var(1).max())
        assert -5 < change < 0.01
