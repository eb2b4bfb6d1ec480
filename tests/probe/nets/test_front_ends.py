from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import signal
from torch.nn.functional import conv1d

from simtl.errors import SimtlError
from simtl.probe.nets import FRONT_ENDS, Net, NetSettings, filter_correlation, plot_filters
from simtl.probe.nets.front_ends import FLOOR, build_front_end, orthogonality_penalty

SETTINGS = NetSettings(sample_rate=8000, kernel=256, hop=48, filters=16, window=0.5)


def front_end(name, **changes):
    return build_front_end(replace(SETTINGS, front_end=name, **changes))


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_the_mel_front_end_is_librosas_but_for_each_bands_gain():
    librosa = pytest.importorskip("librosa")
    wave = noise(4000)
    _, _, spectrum = signal.stft(wave.numpy(), nperseg=256, noverlap=256 - 48, boundary=None)
    expected = np.log(librosa.filters.mel(sr=8000, n_fft=256, n_mels=16) @ abs(spectrum) ** 2)
    ours = front_end("mel")(wave[None])[0].numpy().T
    assert ours.shape == (16, SETTINGS.steps)
    assert np.ptp(ours - expected[:, : SETTINGS.steps], axis=1).max() < 1e-3


def test_learned_filters_start_at_the_feet_of_the_mel_triangles():
    librosa = pytest.importorskip("librosa")
    edges = librosa.mel_frequencies(18, fmax=4000)
    cutoffs = front_end("sinc").cutoffs().detach()
    np.testing.assert_allclose(cutoffs, [edges[:-2], edges[2:]], atol=1.01)
    assert torch.equal(front_end("orthsinc").kernels(), front_end("sinc").kernels())


@pytest.mark.parametrize("length", [255, 256])
def test_sinc_filters_are_scipys_windowed_band_passes(length):
    sinc = front_end("sinc", kernel=length)
    inner = zip(sinc.cutoffs().T.tolist()[1:-1], sinc.kernels().detach()[1:-1], strict=True)
    for cutoffs, kernel in inner:
        expected = signal.firwin(length, cutoffs, pass_zero=False, window="hamming", fs=8000)
        np.testing.assert_allclose(kernel, expected / np.linalg.norm(expected), atol=2e-5)


def test_cutoffs_that_training_pushes_out_of_range_still_make_a_band():
    sinc = front_end("sinc")
    sinc.low.data[:4] = torch.tensor([-0.3, 9.0, 1.0, 3.9])
    sinc.band.data[:4] = torch.tensor([-0.1, 1.0, 0.0, 5.0])
    expected = [[300, 3999, 1000, 3900], [400, 4000, 1001, 4000]]
    np.testing.assert_allclose(sinc.cutoffs().detach()[:, :4], expected, atol=0.01)
    assert sinc(noise(1, 4000)).isfinite().all()


@pytest.mark.parametrize("pool", [1, 3])
def test_the_filter_bank_is_a_strided_convolution_with_analytic_kernels(pool):
    bank, waves = front_end("orthsinc", pool=pool), noise(2, 4000)
    bank.taps.data += 0.01 * noise(16, 256)
    analytic = torch.from_numpy(signal.hilbert(bank.taps.detach().numpy()))[:, None]
    power = sum(conv1d(waves[:, None], k, stride=48) ** 2 for k in (analytic.real, analytic.imag))
    expected = (torch.nn.functional.avg_pool1d(power / 2, pool) + FLOOR).log().mT
    torch.testing.assert_close(bank(waves), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_a_steady_tone_is_steady_in_its_own_band(name):
    middle = float(front_end("sinc").cutoffs().detach()[:, 9].mean())
    energies = front_end(name)(torch.sin(2 * torch.pi * middle / 8000 * torch.arange(4000))[None])
    assert (energies[0].argmax(1) == 9).all()
    assert energies[0, :, 9].std() < 0.01


@pytest.mark.parametrize(("length", "hop"), [(16, 4), (17, 5), (8, 8), (9, 1)])
def test_the_penalty_is_that_of_the_convolutions_toeplitz_matrix(length, hop):
    kernels, places = noise(3, length).double(), 2 * length + 1
    toeplitz = torch.zeros(places, 3, length + hop * places).double()
    for place in range(places):
        toeplitz[place, :, place * hop : place * hop + length] = kernels
    rows = toeplitz.flatten(0, 1)
    error = (rows @ rows.T - torch.eye(len(rows))).view(places, 3, -1)
    far_from_the_ends = error[places // 2].square().sum()
    torch.testing.assert_close(orthogonality_penalty(kernels, hop), far_from_the_ends)


def test_an_orthogonal_wavelet_pair_has_no_penalty():
    low = torch.tensor([1 + 3**0.5, 3 + 3**0.5, 3 - 3**0.5, 1 - 3**0.5]) / 32**0.5  # Daubechies
    pair = torch.stack([low, low.flip(0) * torch.tensor([1, -1, 1, -1])])
    assert orthogonality_penalty(pair, hop=2) < 1e-10
    assert orthogonality_penalty(pair, hop=1) > 1


def test_correlation_finds_a_filter_that_is_another_one_delayed():
    net = Net(replace(SETTINGS, front_end="orthsinc"), 2)
    net.front_end.taps.data = 3 * torch.eye(16, 256)
    assert filter_correlation(net) == 0
    net.front_end.taps.data[5] = -net.front_end.taps.data[0].roll(48)
    assert filter_correlation(net) == pytest.approx(2 / 16)


def test_more_bands_than_the_kernel_can_resolve_are_refused():
    with pytest.raises(SimtlError, match="fewer filters or a longer kernel"):
        front_end("mel", kernel=64, filters=128)


@pytest.mark.parametrize("name", ["mel", "orthsinc"])
def test_the_plot_shows_two_banks(name, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    plot_filters(Net(replace(SETTINGS, front_end=name), 2), tmp_path / "new" / "filters.png")
    coloured = np.ptp(image.imread(tmp_path / "new" / "filters.png")[..., :3], axis=2) > 0.3
    assert all(half.mean() > 0.01 for half in np.array_split(coloured, 2, axis=1))
