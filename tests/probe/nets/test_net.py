import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from simtl.errors import SimtlError
from simtl.probe.nets import BACK_ENDS, FRONT_ENDS, Net, NetSettings, read_experiment

TINY = NetSettings(sample_rate=2000, window=1, kernel=64, hop=32, filters=16, width=0.125)


def noise(samples):
    return np.random.default_rng(0).standard_normal(samples, np.float32)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_any_front_end_trains_with_any_back_end(front_end, back_end):
    torch.manual_seed(0)
    net = Net(replace(TINY, front_end=front_end, back_end=back_end), 3).train()
    logits = net(torch.randn(4, 2000))
    assert logits.shape == (4, 3)
    logits.square().sum().backward()
    assert [name for name, weight in net.named_parameters() if weight.grad is None] == []
    assert all(weight.grad.any() for weight in net.front_end.parameters())


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_the_smallest_input_that_settings_allow_fits_every_back_end(back_end):
    settings = replace(TINY, back_end=back_end, filters=8, window=0.144, width=0.05)
    assert settings.steps == 8
    assert Net(settings, 2).train()(torch.randn(2, settings.samples)).isfinite().all()


def test_only_the_libraries_back_ends_need_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    Net(TINY, 2)
    with pytest.raises(SimtlError, match="needs timm, from the probe extra"):
        Net(replace(TINY, back_end="seresnext"), 2)


def sizes(model):
    return [tuple(weight.shape) for weight in model.parameters()]


@pytest.mark.parametrize(("back_end", "name"), [("alexnet", "alexnet"), ("vgg", "vgg11_bn")])
def test_at_full_width_the_convolutions_are_torchvisions(back_end, name):
    from torchvision.models import get_model

    ours = Net(replace(TINY, back_end=back_end, width=1), 2).back_end[0]
    with torch.device("meta"):
        assert sizes(ours)[1:] == sizes(get_model(name).features)[1:]  # the first takes colour


def test_at_full_width_seresnext_is_timms():
    import timm

    ours = Net(replace(TINY, back_end="seresnext", width=1), 2).back_end
    with torch.device("meta"):
        assert sizes(ours) == sizes(
            timm.create_model("seresnext26d_32x4d", in_chans=1, num_classes=2)
        )


def test_at_full_width_aasist_has_its_papers_297_thousand_weights():
    net = Net(NetSettings(back_end="aasist", filters=70, width=1), 2)
    assert sum(weight.numel() for weight in net.parameters()) == pytest.approx(297_000, rel=0.005)


def test_the_papers_network_labels_a_clip():
    logits, times = Net(read_experiment("urbansound8k"), 10).window_logits(noise(44_100))
    assert logits.shape == (1, 10) and np.isfinite(logits).all()
    assert times.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (10, [[0, 0.005]]),
        (2000, [[0, 1]]),
        (4000, [[0, 1], [0.5, 1.5], [1, 2]]),
        (3400, [[0, 1], [0.5, 1.5], [0.7, 1.7]]),
    ],
)
def test_windows_overlap_by_half_and_cover_the_recording(samples, expected):
    logits, times = Net(TINY, 3).window_logits(noise(samples))
    assert times.tolist() == expected
    assert logits.shape == (len(expected), 3)


def test_a_window_of_a_long_recording_scores_as_it_would_alone():
    net, wave = Net(replace(TINY, batch_size=4), 3), noise(10_500)
    for logits, (start, end) in zip(*net.window_logits(wave), strict=True):
        alone, _ = net.window_logits(wave[round(start * 2000) : round(end * 2000)])
        np.testing.assert_allclose(logits, alone[0], atol=1e-5)
