import numpy as np
import pytest
import torch
from transformers.audio_utils import mel_filter_bank

from simtl.audio.mel import LogMel, SpecAugment, mel_filters


@pytest.mark.parametrize(
    ("rate", "fft", "bands", "low", "high"),
    [(32_000, 1024, 224, 50, 14_000), (48_000, 1024, 64, 50, 14_000), (16_000, 400, 80, 0, 8000)],
)
def test_the_filters_are_slaneys(rate, fft, bands, low, high):
    theirs = mel_filter_bank(fft // 2 + 1, bands, low, high, rate, "slaney", "slaney")
    np.testing.assert_allclose(mel_filters(rate, fft, bands, low, high), theirs, atol=1e-8)


def test_silence_is_at_minus_100_decibels_even_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        mel = LogMel()(torch.zeros(1, 32_000))
    torch.testing.assert_close(mel, torch.full((1, 101, 64), -100.0))


@pytest.mark.parametrize(("heard", "most_frames"), [(1, 2 * 63), (0.019, 2 * 3)])
def test_stripes_are_as_wide_as_panns_and_never_cover_a_short_clip(heard, most_frames):
    mel, frames, bands = torch.ones(1, 1001, 64), [], []
    for seed in range(200):
        masked = SpecAugment(str(seed), heard)(mel)[0] == 0
        frames.append(masked.all(1).sum())
        bands.append(masked.all(0).sum())
        assert not masked.all(1)[round(1001 * heard) + 1 :].any()
    assert 0.8 * most_frames < max(frames) <= most_frames
    assert max(bands) == 2 * 7
    assert mel.all()
