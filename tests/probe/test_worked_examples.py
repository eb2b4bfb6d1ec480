"""Examples small enough that the right answer is known beforehand."""

import numpy as np
import pytest
import torch

from simtl.audio import half_overlap_spans
from simtl.probe import ProbeSettings
from simtl.probe.features import LogMelFeatures
from simtl.probe.fitting import Labels
from simtl.probe.pooling import POOLINGS, AttentionHead, attend, masked_mean, pad_frames
from simtl.probe.settings import MelSettings
from simtl.probe.windows import join_windows, random_spans
from tests.probe import tones

# Frames that do not overlap, so that a pair's clips have the very same ones.
EIGHT_FRAMES = ("mel.sample_rate=2048", "mel.fft=128", "mel.hop=128", "mel.bands=24")
SMALL_CNN = ("sample_rate=2048", "window=0.5", "kernel=128", "hop=128", "filters=24")


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    return tones.write_orders(tmp_path_factory.mktemp("orders"))


def settings(*pairs):
    return [part for pair in pairs for part in ("--set", pair)]


def test_a_mean_over_time_cannot_tell_the_order_of_two_tones_but_deltas_can(probe, orders):
    methods = probe(orders, *settings(*EIGHT_FRAMES))["methods"]
    assert methods["log-mel"]["accuracy"] == 0.5
    assert methods["log-mel"]["macro_f1"] == pytest.approx(1 / 3)
    assert methods["log-mel+deltas"]["accuracy"] == 1


def test_the_usual_frames_favour_neither_end_of_a_clip():
    samples = np.random.default_rng(0).normal(0, np.linspace(0.01, 0.3, 8000)).astype(np.float32)
    forwards, backwards = (
        LogMelFeatures(MelSettings()).encode(wave).values.mean(0)
        for wave in (samples, samples[::-1].copy())
    )
    assert abs(float((forwards - backwards).mean())) < 0.01  # decibels


def test_the_cnn_hears_the_order(probe, orders):
    assert (
        probe(orders, "--method", "cnn", *settings(*SMALL_CNN))["methods"]["cnn"]["accuracy"] == 1
    )


def test_the_tensor_classifier_hears_the_order(probe, orders):
    methods = probe(orders, "--method", "tensor")["methods"]
    assert methods["tensor"]["accuracy"] > 0.9
    assert methods["tensor-residual"]["accuracy"] > 0.9


def test_the_tensor_classifier_owes_the_order_to_its_time_axis(probe, orders):
    options = ("--pooling", "tensor,tensor-averaged", *settings(*EIGHT_FRAMES))
    methods = probe(orders, *options)["methods"]
    assert methods["log-mel+tensor"]["accuracy"] > 0.9
    assert methods["log-mel+tensor-averaged"]["accuracy"] == 0.5


def test_one_loud_window_is_lost_in_the_mean_and_kept_by_the_max():
    siren = np.array([[0.05], [0.10], [0.92], [0.08], [0.06]])
    joined = {how: join_windows(siren, how, True)[0] for how in ("mean", "max", "vote")}
    assert joined == pytest.approx({"mean": 0.242, "max": 0.92, "vote": 0.2}, abs=1e-6)


def test_a_vote_ignores_confidence_except_in_a_tie():
    windows = np.array([[0.45, 0.55], [1.0, 0.0], [0.45, 0.55]])
    assert join_windows(windows, "mean", False).argmax() == 0
    assert join_windows(windows, "vote", False).argmax() == 1
    assert join_windows(windows[:2, ::-1], "vote", False).argmax() == 1


def test_the_masked_mean_divides_by_the_real_frames():
    clips = [torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([[2.0, 0], [4, 2], [6, 4], [8, 6]])]
    assert masked_mean(*pad_frames(clips)).tolist() == [[2, 3], [5, 3]]


@pytest.mark.parametrize("pooling", [*POOLINGS, "attention"])
@pytest.mark.parametrize("frames", [1, 5])
def test_padding_does_not_change_a_pooled_vector(pooling, frames):
    noise = torch.randn(41, 6, generator=torch.Generator().manual_seed(0))

    def pool(clips):
        if pooling == "attention":
            return AttentionHead(ProbeSettings()).vectors(noise[-1], clips)
        return POOLINGS[pooling](*pad_frames(clips))

    torch.testing.assert_close(pool([noise[:frames], noise])[0], pool([noise[:frames]])[0])


def test_attention_learns_which_frames_matter():
    """Marked frames hold the class; the others hold a random one."""
    random = torch.Generator().manual_seed(0)
    classes = torch.randint(4, (300, 10), generator=random)
    marked = torch.eye(10)[0].expand(300, 10)
    frames = torch.cat([torch.eye(4)[classes], marked[..., None]], -1)
    frames += 0.1 * torch.randn(frames.shape, generator=random)
    targets = np.eye(4, dtype=bool)[classes[:200, 0]]
    head = AttentionHead(ProbeSettings())
    weights = head.fit(list(frames[:200]), Labels(targets, np.arange(200), np.ones(200), False))
    assert attend(*pad_frames(list(frames[200:])), weights["scorer"])[:, 0].mean() > 0.5
    right = head.logits(weights, list(frames[200:])).argmax(1) == classes[200:, 0]
    assert right.float().mean() > 0.9


def test_windows_cover_a_clip_and_stay_inside_it():
    assert half_overlap_spans(4.5, 2).tolist() == [[0, 2], [1, 3], [2, 4], [2.5, 4.5]]
    assert half_overlap_spans(1.5, 2).tolist() == [[0, 1.5]]
    spans = random_spans(60, 2, np.random.default_rng(0))
    assert 0 <= spans.min() < 5 and 55 < spans.max() <= 60
    assert np.diff(spans) == pytest.approx(2)
