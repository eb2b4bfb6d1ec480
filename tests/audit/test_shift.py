import numpy as np
import pytest

from simtl.audit import correct_posteriors, covariate_prior, equal_error_rate, estimate_prior
from simtl.errors import SimtlError


@pytest.mark.parametrize(("prior", "posterior"), [(0.1, 0.3077), (0.2, 0.5), (0.5, 0.8)])
def test_a_posterior_of_four_fifths_under_a_new_prior(prior, posterior):
    corrected = correct_posteriors([0.2, 0.8], [0.5, 0.5], [1 - prior, prior])
    assert corrected[1] == pytest.approx(posterior, abs=5e-5)


def test_covariate_shift_moves_the_prior_too():
    posteriors = [[0.1, 0.9]] * 80 + [[0.9, 0.1]] * 20
    assert covariate_prior(posteriors)[1] == pytest.approx(0.74)


@pytest.mark.parametrize(("with_cue", "prior"), [(26, 0.1), (32, 0.2)])
def test_the_prior_is_found_without_labels(with_cue, prior):
    # The cue has the likelihoods 0.8 and 0.2, so a prior of 0.1 shows it in 26 clips of 100.
    posteriors = [[0.2, 0.8]] * with_cue + [[0.8, 0.2]] * (100 - with_cue)
    assert estimate_prior(posteriors, [0.5, 0.5])[1] == pytest.approx(prior, abs=1e-4)


def test_a_class_that_training_never_had_stays_impossible():
    assert estimate_prior([[0.3, 0.7, 0], [1, 0, 0]], [0.5, 0.5, 0])[2] == 0


def test_the_equal_error_rate_of_two_gaussians_is_their_overlap():
    positive = np.arange(200_000) % 4 == 0
    scores = np.random.default_rng(0).normal(2.0 * positive)
    assert equal_error_rate(scores, positive) == pytest.approx(0.1587, abs=0.003)  # Phi(-1)


@pytest.mark.parametrize(
    ("scores", "rate"), [([1, 2, 3, 4], 0), ([4, 3, 2, 1], 1), ([7] * 4, 0.5), ([1, 3, 2, 4], 0.5)]
)
def test_the_equal_error_rate_with_ties_and_extremes(scores, rate):
    assert equal_error_rate(scores, [0, 0, 1, 1]) == rate


def test_one_class_has_no_equal_error_rate():
    with pytest.raises(SimtlError, match="both classes"):
        equal_error_rate([1, 2], [1, 1])
