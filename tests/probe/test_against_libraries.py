"""The fits, scores and features, beside scikit-learn, SciPy and librosa."""

import librosa
import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale

from simtl.audio import read_audio
from simtl.probe import ProbeSettings, linear
from simtl.probe.features import LogMelFeatures, SpectralFeatures
from simtl.probe.fitting import Labels
from simtl.probe.methods import posteriors_of
from simtl.probe.scores import score
from simtl.probe.settings import MelSettings
from simtl.probe.tensor import cp_basis, fit_subspaces, log_densities


def labels_of(targets, multi_label=False, groups=None):
    groups = np.arange(len(targets)) if groups is None else groups
    return Labels(targets, groups, np.ones(len(targets)), multi_label)


@pytest.mark.parametrize("width", [12, 300])
@pytest.mark.parametrize("kind", ["plain", "balanced", "multi-label"])
def test_logistic_regression_finds_scikit_learns_optimum(width, kind):
    random = np.random.default_rng(0)
    classes = random.choice(4, 150, p=[0.5, 0.3, 0.1, 0.1])
    targets = np.eye(4, dtype=bool)[classes]
    vectors = (targets + random.normal(size=(150, 4))) @ random.normal(size=(4, width))
    vectors += 5 + random.normal(size=vectors.shape)
    balanced, multi_label = kind == "balanced", kind == "multi-label"
    theirs = LogisticRegression(
        class_weight="balanced" if balanced else None, tol=1e-8, max_iter=9999
    )
    theirs = OneVsRestClassifier(theirs) if multi_label else theirs
    expected = theirs.fit(scale(vectors), targets if multi_label else classes)
    given = torch.tensor(vectors).float()
    weights = linear.fit_linear(given, labels_of(targets, multi_label), 1.0, balanced)
    found = posteriors_of(linear.linear_logits(weights, given), multi_label)
    assert np.abs(found - expected.predict_proba(scale(vectors))).max() < 0.03


@pytest.mark.parametrize("multi_label", [False, True])
def test_scores_are_scikit_learns(multi_label):
    random = np.random.default_rng(1)
    truth = random.random((90, 5)) < 0.3
    truth = truth if multi_label else np.eye(5, dtype=bool)[random.integers(5, size=90)]
    posteriors = (0.3 * truth + 0.7 * random.random(truth.shape)).round(1)  # with ties
    named = posteriors > 0.5 if multi_label else np.eye(5, dtype=bool)[posteriors.argmax(1)]
    expected = {
        "accuracy": metrics.accuracy_score(truth, named),
        "macro_f1": metrics.f1_score(truth, named, average="macro"),
    } | ({"map": metrics.average_precision_score(truth, posteriors)} if multi_label else {})
    scores = score(posteriors, labels_of(truth, multi_label))
    assert scores.values == pytest.approx(expected)
    assert scores.recall == pytest.approx(metrics.recall_score(truth, named, average=None))
    assert all(low < expected[name] < high for name, (low, high) in scores.intervals.items())


def test_repeating_clips_within_their_groups_does_not_narrow_an_interval():
    random = np.random.default_rng(2)
    truth, posteriors = random.random((40, 3)) < 0.4, random.random((40, 3))
    rows = np.repeat(np.arange(40), 9)
    once = score(posteriors, labels_of(truth, True)).intervals
    for name, interval in score(
        posteriors[rows], labels_of(truth[rows], True, rows)
    ).intervals.items():
        assert interval == pytest.approx(once[name])


def test_log_mel_is_librosas(shared):
    samples = read_audio(shared / "data/esc50/1-100038-A-14.opus", 16_000)
    bands = librosa.feature.melspectrogram(
        y=samples[(len(samples) - 512) % 320 // 2 :],
        sr=16_000,
        n_fft=512,
        hop_length=320,
        n_mels=64,
        center=False,
    )
    found = LogMelFeatures(MelSettings()).encode(samples).values.numpy()
    gaps = np.ma.masked_where(found <= -80, found - 10 * np.log10(bands.T))
    assert gaps.std(0).max() < 0.01  # each band has a gain of its own


def test_spectral_features_describe_a_tone_and_survive_silence():
    tone = np.sin(2 * np.pi * 1000 * np.arange(31_360) / 16_000).astype(np.float32)  # 129 frames
    values = SpectralFeatures().encode(tone).values
    assert values.shape == (43, 49)
    flux, energy, crossings, centroid, _, rolloff = values[20, :6].tolist()
    gain = abs(1 - 0.97 * np.exp(2j * np.pi / 16))
    assert energy == pytest.approx(10 * np.log10(gain**2 / 2), abs=0.05)
    assert crossings == pytest.approx(1 / 8, abs=0.005)
    assert (centroid, rolloff) == pytest.approx((1000, 1000), rel=0.1)
    assert flux < 0.5
    assert values[20, 8:29].argmax() == 8  # 920 to 1,080 Hz
    assert SpectralFeatures().encode(np.zeros(800, np.float32)).values.isfinite().all()


def test_the_basis_spans_a_tensor_of_known_rank():
    factors = [np.random.default_rng(size).normal(size=(size, 3)) for size in (20, 7, 9)]
    matrices = torch.tensor(np.einsum("ir,jr,kr->ijk", *factors)).float()
    basis, flat = cp_basis(matrices, 3), matrices.flatten(1)
    torch.testing.assert_close(basis.T @ basis, torch.eye(3))
    assert (flat - flat @ basis @ basis.T).norm() < 0.01 * flat.norm()


@pytest.mark.parametrize("residual", [False, True])
def test_class_densities_are_scipys_gaussians(residual):
    matrices = torch.randn(40, 3, 4, generator=torch.Generator().manual_seed(0))
    weights = fit_subspaces(matrices, torch.eye(2, dtype=torch.bool).repeat(20, 1), 2)
    flat = ((matrices - weights["mean"]) / weights["deviation"]).flatten(1).double().numpy()
    expected = []
    for column, basis in enumerate(weights["bases"].double().numpy()):
        own = flat[column::2] @ basis
        centre, covariance = own.mean(0), np.cov(own.T)
        if residual:
            outside = np.eye(12) - basis @ basis.T
            leftover = np.square(flat[column::2] @ outside).sum(1).mean() / 10
            whole = basis @ covariance @ basis.T + leftover * outside
            expected.append(multivariate_normal(basis @ centre, whole).logpdf(flat))
        else:
            expected.append(multivariate_normal(centre, covariance).logpdf(flat @ basis))
    found = log_densities(weights, matrices, residual).numpy()
    assert found[:, 0] - found[:, 1] == pytest.approx(expected[0] - expected[1], abs=1e-3)


def test_a_search_in_the_training_clips_shrinks_a_fit_to_noise():
    noise = torch.randn(60, 40, generator=torch.Generator().manual_seed(0))
    labels, settings = labels_of(np.tile(np.eye(2, dtype=bool), (30, 1))), ProbeSettings()
    settings.linear.search = True
    found = linear.fit_classifier(noise, labels, settings)["weight"]
    torch.testing.assert_close(found, linear.fit_linear(noise, labels, 0.01, False)["weight"])
