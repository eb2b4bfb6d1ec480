import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soxr
import torch

from simtl.errors import SimtlError
from simtl.hardware import choose_hardware
from simtl.probe.nets import Net, NetSettings, filter_correlation, read_experiment, train_net
from simtl.probe.nets.front_ends import build_front_end
from simtl.probe.nets.training import lr_factor
from simtl.probe.nets.windows import TrainingWindows

RATE = 2048
TINY = NetSettings(sample_rate=RATE, window=0.5, kernel=128, hop=128, filters=24, epochs=10)
CPU = choose_hardware("cpu", "fp32")


@pytest.fixture(scope="module")
def tones():
    """Twenty sessions of low-high (class 1) and high-low, each pair from the same two halves."""
    random, time, waves = np.random.default_rng(72), np.arange(512) / RATE, []
    for session in np.repeat(range(20), 2):
        phase, level = random.uniform(0, 2 * np.pi), random.uniform(0.5, 0.9)
        pitches = np.array([[208], [608]]) + 16 * (session % 4)
        halves = level * np.sin(2 * np.pi * pitches * time + phase)
        halves += random.normal(0, 0.035, halves.shape)
        waves += [halves.ravel(), halves[::-1].ravel()]
    return np.array(waves, np.float32), np.eye(2)[[1, 0] * 40]


def fit(waves, targets, multi_label=False, weights=None, hardware=CPU, **changes):
    return train_net(waves, targets, multi_label, weights, replace(TINY, **changes), hardware)


def logits(net, waves):
    return np.stack([net.window_logits(wave)[0].mean(0) for wave in waves])


@pytest.mark.parametrize("settings", [TINY, NetSettings()], ids=["fitted", "defaults"])
def test_the_cnn_tells_low_high_from_high_low_in_new_sessions(tones, settings):
    waves = [soxr.resample(wave, RATE, settings.sample_rate) for wave in tones[0]]
    net = train_net(waves[:60], tones[1][:60], False, None, settings, CPU)
    assert logits(net, waves[60:]).argmax(1).tolist() == [1, 0] * 10


@pytest.mark.parametrize("front_end", ["sinc", "orthsinc"])
def test_learned_filters_move_and_the_state_dict_is_all_there_is_to_save(tones, front_end):
    net = fit(tones[0][:60], tones[1][:60], front_end=front_end, noise=0.1)
    assert logits(net, tones[0][60:]).argmax(1).tolist() == [1, 0] * 10
    copy = Net(net.settings, 2)
    assert not torch.allclose(copy.front_end.kernels(), net.front_end.kernels(), atol=1e-4)
    copy.load_state_dict(net.state_dict())
    np.testing.assert_array_equal(logits(copy, tones[0][:4]), logits(net, tones[0][:4]))


def test_the_penalty_makes_filters_less_alike(tones):
    free, held = (
        filter_correlation(fit(*tones, front_end="orthsinc", front_lr_share=1, penalty=weight))
        for weight in (0, 1)
    )
    assert held < free / 2


def test_sounds_heard_together_get_both_labels():
    present = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 12)
    waves = present @ np.sin(2 * np.pi * np.array([[200], [700]]) * np.arange(1500) / RATE)
    waves += np.random.default_rng(0).normal(0, 0.05, waves.shape)
    net = fit(waves[:40], present[:40], multi_label=True)
    np.testing.assert_array_equal(logits(net, waves[40:]) > 0, present[40:])


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize(("weights", "expected"), [(None, 0.25), (np.array([1, 3]), 0.5)])
def test_class_weights_lift_a_rare_class(multi_label, weights, expected):
    silence, targets = np.zeros((16, 1024)), np.eye(2)[[0, 0, 0, 1] * 4]
    net = fit(silence, targets, multi_label, weights, epochs=60, lr=0.01)
    scores = torch.from_numpy(logits(net, silence[:1])[0])
    rare = (scores.sigmoid() if multi_label else scores.softmax(0))[1]
    assert float(rare) == pytest.approx(expected, abs=0.03)


def test_a_seed_decides_the_network_and_leaves_the_callers_generator_alone(tones):
    before = torch.get_rng_state()
    first, again, other = (
        logits(fit(*tones, epochs=1, noise=0.1, seed=seed), tones[0][:2]) for seed in (1, 1, 2)
    )
    assert (first == again).all() and (first != other).all()
    assert torch.equal(before, torch.get_rng_state())


def test_bf16_learns_too(tones):
    net = fit(*tones, hardware=choose_hardware("cpu", "bf16"), front_end="sinc", epochs=3)
    assert logits(net, tones[0][:8]).argmax(1).tolist() == [1, 0] * 4


def test_each_clip_is_read_once_and_none_stays_in_memory():
    reads = []

    class Lazy:
        def __len__(self):
            return 100

        def __getitem__(self, number):
            reads.append(number)
            return np.ones(100_000, np.float32)

    fit(np.ones((2, 1024)), np.eye(2), epochs=1)  # torch imports much on first use
    tracemalloc.start()
    fit(Lazy(), np.eye(2)[[0, 1] * 50], front_end="sinc", epochs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reads == list(range(100))
    assert peak < 4e6  # of 40 MB


@pytest.mark.parametrize("pool", [1, 3])
def test_kept_log_mel_windows_are_the_clips_own_from_start_to_end(pool, tmp_path, monkeypatch):
    monkeypatch.setattr("simtl.probe.nets.windows.STEPS_AT_ONCE", 5)
    mel = build_front_end(replace(TINY, hop=32, pool=pool))
    waves = np.random.default_rng(0).standard_normal((2, 1400), np.float32)
    every = mel(torch.from_numpy(waves))[1].unfold(0, mel.settings.steps, 1).mT
    with (tmp_path / "clips").open("w+b") as file:
        drawn = TrainingWindows(waves, mel, CPU.device, file).energies(np.ones(100, int))
    nearest = (drawn[:, None] - every).abs().amax((2, 3)).min(1)
    assert nearest.values.max() < 1e-4
    assert set(nearest.indices.tolist()) == set(range(len(every)))


def test_stripes_spare_most_of_a_clip_that_is_shorter_than_the_window(tmp_path):
    mel = build_front_end(NetSettings())
    with (tmp_path / "clips").open("w+b") as file:
        kept = TrainingWindows([np.ones(8000)], mel, CPU.device, file).stripes(np.zeros(50, int))
    hidden_steps = (kept.amax(2) == 0).sum(1)
    assert 0 < hidden_steps.max() <= 0.4 * 31  # half a second is 31 steps


def test_the_papers_rate_is_divided_by_ten_every_ten_epochs():
    paper = read_experiment("urbansound8k")
    rates = [paper.lr * lr_factor(paper, 7, step) for step in (0, 69, 70, 139, 140)]
    assert rates == pytest.approx([0.02, 0.02, 0.002, 0.002, 0.0002])


def test_the_papers_optimiser_learns(tones):
    net = fit(*tones, front_end="orthsinc", optimiser="sgd", lr=0.02, schedule="tenths", epochs=3)
    assert logits(net, tones[0][:8]).argmax(1).tolist() == [1, 0] * 4


def test_a_training_that_diverges_says_so(tones):
    with pytest.raises(SimtlError, match="diverged"):
        fit(*tones, optimiser="sgd", lr=10, weight_decay=1, epochs=30)
