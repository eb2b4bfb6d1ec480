import numpy as np
import pytest
import soxr
import torch

from simtl import SimtlError
from simtl.audio import write_audio
from simtl.encoders import FeatureCache, load_audio_encoder
from simtl.encoders.frames import join_frames
from tests.encoders.standins import noise, write_speech_model
from tests.encoders.test_encoding import relative_error, with_burst
from tests.encoders.test_learning import backward, without_gradient


@pytest.fixture(scope="module")
def load(cpu, tmp_path_factory):
    names = ["efficientat", str(write_speech_model(tmp_path_factory.mktemp("model"), "hubert"))]
    return lambda **options: load_audio_encoder(names, cpu, ["random", None], **options)


@pytest.fixture(scope="module")
def fused(load):
    return load()


@pytest.fixture(scope="module")
def with_whisper(cpu):
    return load_audio_encoder(["efficientat", "whisper-tiny"], cpu, ["random"] * 2, layer=[None, 0])


def test_each_part_gives_its_own_frames_at_the_shared_times(fused):
    clip = noise(25, 32_000)
    frames, (sparse, dense) = fused.encode(clip), fused.parts
    assert frames.values.shape == (250, fused.width) and fused.layer_widths == (384, 48)
    assert fused.caveats == {"heard AudioCaps"}
    alone = dense.encode(soxr.resample(clip, 32_000, 16_000))
    assert torch.allclose(frames.values[:, 384:], alone.values, atol=1e-3)
    alone = sparse.encode(clip)
    stretched = np.stack([np.interp(frames.times, alone.times, x) for x in alone.values.T], 1)
    assert np.allclose(frames.values[:, :384], stretched, atol=1e-4)


def test_both_parts_hear_a_burst_at_its_time(with_whisper):
    fused = with_whisper
    burst, quiet = (fused.encode(x) for x in (with_burst(43, 32_000, 41), 0.05 * noise(43, 32_000)))
    for change in (burst.values - quiet.values).split(fused.layer_widths, 1):
        assert abs(burst.times[change.norm(dim=1).argmax()] - 41) < 0.7


@pytest.mark.parametrize("seconds", [0.05, 30.00004, 30.3])
def test_a_stream_gives_the_whole_clips_frames(with_whisper, seconds):
    fused = with_whisper
    clip = noise(seconds, 32_000)
    streamed = join_frames(fused.encode_stream(np.array_split(clip, 7)))
    assert relative_error(streamed, fused.encode(clip)) == 0
    assert 0 < seconds - streamed.times[-1] < 0.1


def test_it_is_cached_with_masks_in_every_part(fused, tmp_path):
    write_audio(tmp_path / "a.wav", noise(3, 32_000), 32_000)
    cache = FeatureCache(fused)
    assert cache.fill([tmp_path / "a.wav"], [0, 1]) == {}
    clean, masked = (cache.reader()(tmp_path / "a.wav", view).values for view in (0, 1))
    assert all(change.any() for change in (clean - masked).split(fused.layer_widths, 1))


def test_all_parts_learn_on_the_frozen_values(load):
    fused = load(accelerate=False, layer="mix").requires_grad_(True)
    assert [part.layer_widths for part in fused.parts] == [(16, 16, 48, 64, 384), (48, 48)]
    backward(fused)
    assert without_gradient(fused) == []
    assert all(fused.get_submodule(name).weight.grad.any() for name in fused.lora_targets)
    clips, seeds = [noise(2, 32_000), noise(2, 32_000)[::-1].copy()], [1, 2]
    learning = fused.learn(clips, seeds)
    fused.prepare()
    for ours, frozen in zip(learning, fused.encode_batch(clips, seeds), strict=True):
        assert (ours - frozen.values).norm() < 1e-4 * ours.norm()


def test_the_fingerprint_follows_the_parts_and_their_order(cpu):
    def fingerprint(names, layer):
        return load_audio_encoder(names, cpu, ["random"] * len(names), layer=layer).fingerprint

    pair = ["efficientat"] * 2
    assert len({fingerprint(pair, layer) for layer in ([0, 1], [1, 0], 1, None)}) == 4
    assert fingerprint(pair[:1], None) == load_audio_encoder(pair[0], cpu, "random").fingerprint


def test_lists_that_do_not_fit_are_refused(cpu, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 3)))
    for names, weights, layer, cause in [
        ([], None, None, "empty"),
        (["efficientat", "htsat"], "random", None, "given 1 weights: give a list of 2"),
        (["efficientat"], "random", [1, 2], "given 2 layers"),
        (["efficientat", "npy"], ["random", str(tmp_path)], None, "'npy' reads no audio"),
    ]:
        with pytest.raises(SimtlError, match=cause):
            load_audio_encoder(names, cpu, weights, layer=layer)
