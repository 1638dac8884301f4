import numpy as np
from scipy.special import expit

from foldwise.engines.svm.platt import fit_sigmoid
from foldwise.models.svm.predictor import couple_pairs


def test_a_sigmoid_is_recovered_at_any_scale():
    random = np.random.default_rng(0)
    scores = random.normal(size=50_000)
    is_positive = random.random(50_000) < expit(3 * scores - 1)
    slope, offset = fit_sigmoid(scores * 1e6, is_positive, np.ones(50_000))
    np.testing.assert_allclose([slope * 1e6, offset], [3, -1], atol=0.06)


def test_separable_or_constant_scores_give_finite_probabilities():
    is_positive = np.arange(10) < 8
    slope, offset = fit_sigmoid(np.where(is_positive, 1.0, -1.0), is_positive, np.ones(10))
    np.testing.assert_allclose(expit(slope * np.array([1, -1]) + offset), [9 / 10, 1 / 4], atol=1e-4)
    np.testing.assert_allclose(expit(fit_sigmoid(np.zeros(10), is_positive, np.ones(10))[1]), 0.77, atol=1e-4)


def test_coupling_recovers_consistent_pairs():
    shares = np.random.default_rng(0).dirichlet(np.ones(5), size=20)
    first, second = np.triu_indices(5, 1)
    np.testing.assert_allclose(couple_pairs(shares[:, first] / (shares[:, first] + shares[:, second]), 5), shares)
