import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from foldwise.engines.bayes.fitting import Bernoulli, Categorical, Gaussian, Multinomial, fit_many
from foldwise.engines.bayes.statistics import ClassLabels, category_counts, class_moments, class_sums
from foldwise.models.bayes.blocks import COUNTS, blocked_rows, flags
from foldwise.models.bayes.posterior import posterior


def multinomial(table, labels, X):
    _, fit = fit_many(Multinomial(), table, labels, [9, 0.5], 1)
    smoothed = fit.statistics.sums + 0.5
    return fit.likelihood, X @ np.log(smoothed / smoothed.sum(axis=1, keepdims=True)).T


def bernoulli(table, labels, X):
    _, fit = fit_many(Bernoulli(flags(1)), table, labels, [9, 0], 1)
    shares = fit.statistics.sums / fit.statistics.weights[:, None]
    with np.errstate(divide="ignore"):
        return fit.likelihood, np.log(np.where(X[:, None] > 1, shares, 1 - shares)).sum(axis=2)


def normal(table, labels, X):
    _, fit = fit_many(Gaussian(), table, labels, [9, 0.1], 1)
    variances = fit.statistics.variances + fit.epsilon if fit.epsilon else 1
    return fit.likelihood, norm.logpdf(X[:, None], fit.statistics.means, variances**0.5).sum(axis=2)


def categorical(table, labels, X):
    _, fit = fit_many(Categorical(), table, labels, [9, 0], 1)
    return fit.likelihood, fit.parameters[:, fit.statistics.edges[:-1] + X].sum(axis=2).T


def cases():
    random = np.random.default_rng(0)
    for rows, columns, classes in [(1, 1, 1), (7, 3, 2), (8, 4, 3), (9, 5, 4), (33, 9, 9), (700, 17, 5)]:
        yield (
            random.poisson(1, (rows, columns)),
            ClassLabels(np.arange(rows) % classes, classes, random.integers(1, 9, rows) / 4),
        )


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_sufficient_statistics(layout):
    for X, labels in cases():
        table, members = blocked_rows(layout(X), 1), np.eye(labels.classes)[labels.codes].T * labels.weight
        assert_allclose(class_sums(table, labels, COUNTS, 1).sums, members @ X)
        assert_allclose(class_sums(table, labels, flags(1), 1).sums, members @ (X > 1))
        moments, means = class_moments(table, labels, 1), members @ X / members.sum(axis=1)[:, None]
        assert_allclose(moments.means, means, atol=1e-12)
        assert_allclose(moments.squares, members @ (X - means[labels.codes]) ** 2, atol=1e-10)
        edges = np.append(0, (X.max(axis=0) + 1).cumsum())
        one_hot = np.eye(edges[-1])[edges[:-1] + X].sum(axis=1)
        assert_allclose(category_counts(table, labels, 1, 1).sums, members @ one_hot)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("model", [multinomial, bernoulli, normal, categorical])
def test_every_answer_equals_the_formula(layout, model):
    for X, labels in cases():
        table, priors = blocked_rows(layout(X), 1), log_softmax(np.arange(labels.classes) / 7)
        likelihood, logs = model(table, labels, X)
        joint, choice, log_share, share = (posterior(table, likelihood, priors, kind, 1) for kind in range(4))
        assert_allclose(joint, logs + priors, atol=1e-10)
        assert_array_equal(choice, joint.argmax(axis=1))
        assert_allclose(log_share, log_softmax(joint, axis=1), atol=1e-9)
        assert_allclose(share, softmax(joint, axis=1), rtol=1e-9)
