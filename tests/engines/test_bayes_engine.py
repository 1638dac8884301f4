import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from foldwise.engines.bayes import categories, likelihoods, posterior, reading
from foldwise.engines.bayes.blocks import table_of
from foldwise.engines.bayes.tallies import Labels, spreads_of, sums_of


def multinomial(table, labels, X):
    logs = likelihoods.multinomial_logs(sums_of(table, labels, reading.COUNTS, 1), 0.5)
    return likelihoods.multinomial_evidence(logs), X @ logs.T


def bernoulli(table, labels, X):
    on, off = likelihoods.bernoulli_logs(sums_of(table, labels, reading.flags(1), 1), 0)
    return likelihoods.bernoulli_evidence(reading.flags(1), on, off), np.where(X[:, None] > 1, on, off).sum(axis=2)


def normal(table, labels, X):
    means, variances = (tally := spreads_of(table, labels, 1)).means, tally.variances + 0.1
    return likelihoods.normal_evidence(means, variances), norm.logpdf(X[:, None], means, variances**0.5).sum(axis=2)


def categorical(table, labels, X):
    edges = categories.edges_of(categories.category_counts(table, 1), labels.classes)
    logs = likelihoods.category_logs(categories.count_categories(table, labels, edges, 1), edges, 0)
    return categories.CategoryEvidence(logs, edges), logs[:, edges[:-1] + X].sum(axis=2).T


def cases():
    random = np.random.default_rng(0)
    for rows, columns, classes in [(1, 1, 1), (7, 3, 2), (8, 4, 3), (9, 5, 4), (33, 9, 9), (700, 17, 5)]:
        yield (
            random.poisson(1, (rows, columns)),
            Labels(np.arange(rows) % classes, classes, random.integers(1, 9, rows) / 4),
        )


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_tallies(layout):
    for X, labels in cases():
        table, members = table_of(layout(X), 1), np.eye(labels.classes)[labels.codes].T * labels.weight
        assert_allclose(sums_of(table, labels, reading.COUNTS, 1).sums, members @ X)
        assert_allclose(sums_of(table, labels, reading.flags(1), 1).sums, members @ (X > 1))
        tally, means = spreads_of(table, labels, 1), members @ X / members.sum(axis=1)[:, None]
        assert_allclose(tally.means, means, atol=1e-12)
        assert_allclose(tally.squares, members @ (X - means[labels.codes]) ** 2, atol=1e-10)
        edges = categories.edges_of(X.max(axis=0) + 1, labels.classes)
        one_hot = np.eye(edges[-1])[edges[:-1] + X].sum(axis=1)
        assert_allclose(categories.count_categories(table, labels, edges, 1).sums, members @ one_hot)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("model", [multinomial, bernoulli, normal, categorical])
def test_every_answer_equals_the_formula(layout, model):
    for X, labels in cases():
        table, priors = table_of(layout(X), 1), log_softmax(np.arange(labels.classes) / 7)
        evidence, logs = model(table, labels, X)
        joint, choice, log_share, share = (posterior.conclude(table, evidence, priors, kind, 1) for kind in range(4))
        assert_allclose(joint, logs + priors, atol=1e-10)
        assert_array_equal(choice, joint.argmax(axis=1))
        assert_allclose(log_share, log_softmax(joint, axis=1), atol=1e-9)
        assert_allclose(share, softmax(joint, axis=1), rtol=1e-9)
