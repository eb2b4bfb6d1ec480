"""What every audio encoder must do, whatever its network."""

from unittest import mock

import numpy as np
import pytest
import torch

from simtl.encoders import encode_audio, resample_steps
from simtl.encoders.frames import join_frames
from tests.encoders.standins import noise

NAMES = ["efficientat", "htsat", "clap", "cnn14", "convnext", "wav2vec2", "hubert", "whisper-tiny"]
ROUNDING = {"cpu": 1e-4, "cuda": 1e-2}  # a GPU multiplies in TF32


def with_burst(seconds, rate, at):
    samples = 0.05 * noise(seconds, rate)
    burst = 0.8 * np.sin(np.arange(round(min(0.3, seconds / 5) * rate)) * 2 * np.pi * 1500 / rate)
    start = min(round(at * rate) - len(burst) // 2, len(samples) - len(burst))
    samples[start : start + len(burst)] += burst
    return samples


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seconds", [0.1, 10, 15.7, 30])
def test_a_burst_that_moves_changes_the_frames_where_it_was_and_where_it_is(
    encoder_named, name, seconds
):
    encoder, places = encoder_named(name), (0.2 * seconds, 0.9 * seconds)
    early, late = encode_audio(
        encoder, [with_burst(seconds, encoder.sample_rate, at) for at in places]
    )
    times, change = early.times, (early.values - late.values).norm(dim=1)
    assert early.values.shape == (len(times), encoder.width)
    assert len(times) <= max(1, 10 * seconds)
    assert (times.diff() > 0).all()
    assert 0 < times[0] < 0.3 and seconds - 0.3 < times[-1] < seconds
    assert change.max() > 0
    if seconds > 1:
        for half, place in zip((times < seconds / 2, times > seconds / 2), places, strict=True):
            assert times[(change * half).argmax()] == pytest.approx(place, abs=0.7)


@pytest.mark.parametrize("name", NAMES)
def test_the_shortest_clip_and_silence_give_finite_features(encoder_named, name, device):
    encoder = encoder_named(name, device=device)
    [frames] = encode_audio(encoder, [np.zeros(encoder.sample_rate // 20, np.float32)])
    assert frames.values.shape == (1, encoder.width)
    assert frames.values.isfinite().all()


@pytest.mark.parametrize("name", NAMES)
def test_features_depend_on_the_seed_but_not_on_the_batch_or_the_parents_mode(encoder_named, name):
    encoder = encoder_named(name)
    clip, longer = noise(0.7, encoder.sample_rate), noise(1.5, encoder.sample_rate)
    [alone] = encode_audio(encoder, [clip])
    torch.nn.ModuleList([encoder]).train()
    _, beside, first, again = encode_audio(encoder, [longer, clip, clip, clip], [None, None, 1, 1])
    assert torch.equal(alone.values, beside.values)
    assert torch.equal(first.values, again.values)
    assert not torch.equal(first.values, alone.values)


@pytest.mark.parametrize("name", NAMES)
def test_half_precision_is_finite_and_close(encoder_named, name, device):
    half, full = encoder_named(name, "bf16", device), encoder_named(name, "fp32", device)
    clip = noise(0.3, full.sample_rate)
    ours, exact = half.encode(clip).values, full.encode(clip).values
    assert 0 < (ours - exact).norm() / exact.norm() < 0.05
    assert half.fingerprint == full.fingerprint


def relative_error(ours, exact):
    assert torch.equal(ours.times, exact.times)
    return (ours.values - exact.values).norm() / exact.values.norm()


@pytest.mark.parametrize("name", NAMES)
def test_batches_change_only_rounding(encoder_named, name, device):
    encoder = encoder_named(name, device=device)
    clip = noise(1.5, encoder.sample_rate)
    clips = [clip, 0.01 * clip[::-1], clip[: len(clip) // 3], clip]
    seeds, sizes = [1, 2, 3, None], []
    short = 0.1 if name == "efficientat" else encoder.shortest_seconds
    with mock.patch.multiple(encoder, window_seconds=1, spare_seconds=0.2, shortest_seconds=short):
        with mock.patch.object(encoder, "batch_samples", 0):
            alone = list(encode_audio(encoder, clips, seeds))
        with (
            mock.patch.object(encoder, "batch_samples", 60 * encoder.sample_rate),
            encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]))),
        ):
            together = list(encode_audio(encoder, clips, seeds))
    assert sum(sizes) == 7 and len(sizes) == 2
    for ours, exact in zip(together, alone, strict=True):
        assert relative_error(ours, exact) < ROUNDING[device]


@pytest.mark.parametrize("name", NAMES)
def test_the_plain_network_gives_the_accelerated_ones_features(encoder_named, name, device):
    fast, plain = (encoder_named(name, device=device, accelerate=on) for on in (True, False))
    clip = noise(0.7, fast.sample_rate)
    assert relative_error(fast.encode(clip), plain.encode(clip)) < ROUNDING[device]
    assert not any(type(layer).__module__.startswith("simtl.fast") for layer in plain.modules())


@pytest.mark.parametrize("seconds", [0.3, 30.2, 30.21, 60, 95])
def test_a_stream_gives_the_whole_clips_frames_and_reads_one_window_ahead(encoder_named, seconds):
    encoder, clip, taken = encoder_named("wav2vec2"), noise(seconds, 16_000), []

    def chunks():
        for start in range(0, len(clip), 7001):
            taken.append(start / 16_000)
            yield clip[start : start + 7001]

    parts = []
    for part in encoder.encode_stream(chunks()):
        assert taken[-1] < part.times[-1] + 0.5
        parts.append(part)
    assert relative_error(join_frames(parts), encoder.encode(clip)) == 0


@pytest.mark.parametrize("name", ["htsat", "convnext", "whisper-tiny"])
def test_int8_is_close(encoder_named, name):
    rounded, exact = encoder_named(name, "int8"), encoder_named(name)
    clip = noise(0.7, exact.sample_rate)
    assert 1e-4 < relative_error(rounded.encode(clip), exact.encode(clip)) < 0.1


def test_a_ten_minute_clip_is_encoded_to_its_last_moment(encoder_named):
    encoder = encoder_named("wav2vec2")
    quiet, ending = encode_audio(
        encoder, [0.05 * noise(600.3, 16_000), with_burst(600.3, 16_000, 601)]
    )
    changed = (quiet.values != ending.values).any(1)
    assert torch.equal(changed, quiet.times > 600)
    assert not torch.equal(resample_steps(quiet.values, 32), resample_steps(ending.values, 32))


def test_a_clip_a_moment_over_the_window_gets_no_frame_of_padding(encoder_named):
    assert len(encoder_named("htsat").encode(noise(10.01, 32_000)).values) == 32


def test_whispers_window_is_never_overfilled(encoder_named):
    assert len(encoder_named("whisper-tiny").encode(noise(30.0001, 16_000)).values) == 301


@pytest.mark.parametrize("frames", [1, 2, 31, 32, 33, 63, 100, 301])
def test_every_frame_counts_when_resampled(frames):
    shares = resample_steps(torch.eye(frames, dtype=torch.bfloat16), 32)
    assert shares.dtype == torch.float32
    assert torch.allclose(shares.sum(1), torch.ones(32))
    assert (shares.sum(0) > 0).all()
    assert ((shares @ torch.arange(frames).float()).diff() >= 0).all()


def test_frames_are_shrunk_by_averaging_and_stretched_linearly():
    assert resample_steps(torch.tensor([[0.0], [2], [4], [8]]), 2).tolist() == [[1], [6]]
    assert resample_steps(torch.tensor([[0.0], [4]]), 4).tolist() == [[0], [1], [3], [4]]
