"""Each solver's answer meets the conditions for an optimum, by every route."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from foldwise.engines.linear.design import design_of
from foldwise.engines.linear.elastic_net import Settings, elastic_net_path, largest_l1, penalties_of
from foldwise.engines.linear.least_squares import LeastSquares
from foldwise.engines.linear.logistic import Labelled, LogisticPath, Penalty
from foldwise.engines.linear.model import LinearModel, probabilities
from foldwise.engines.linear.moments import Problem
from foldwise.engines.linear.quadratic import Quadratic

# Rows, columns and the share of cells that are stored, which between them take every route.
TABLES = [(200, 7, 1), (300, 200, 1), (30, 900, 1), (200, 30, 0.2), (400, 1500, 0.01), (3000, 600, 0.01)]


def table(rows, columns, density):
    random = np.random.default_rng(columns)
    X = (random.normal(1, 1, (rows, columns)) + random.normal(size=(rows, 1))) * (
        random.random((rows, columns)) < density
    )
    y = X @ (random.normal(size=columns) * (random.random(columns) < 10 / columns / density)) + random.normal(size=rows)
    return X, design_of(X if density == 1 else sp.csr_array(X)), y, random.uniform(0.2, 2, rows)


def violation(slope, coefficients, l1, positive=False):
    """How far the smooth part's `slope` is from balancing the L1 penalty."""
    idle = np.maximum((slope if positive else np.abs(slope)) - l1, 0)
    return np.where(coefficients == 0, idle, np.abs(slope - l1 * np.sign(coefficients))).max()


@given(st.integers(1, 20), st.integers(1, 35), st.sampled_from([0, 0.5]), st.booleans(), st.integers(0, 99))
def test_the_quadratic_solver_is_exact_on_dependent_columns(rows, columns, l2, positive, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(rows, columns))[:, random.integers(columns, size=columns)] + 5, random.normal(size=rows)
    solver = Quadratic(X.T @ X, np.zeros(columns), X.T @ y)
    for l1 in (1, 0.1, 0.001):
        assert solver.minimise(l1, l2, positive, 1e-20, 1000)[1]
        found = solver.coefficients
        assert violation(X.T @ (y - X @ found) - l2 * found, found, l1, positive) < 1e-7
        assert not positive or found.min() >= 0


@pytest.mark.parametrize("shape", TABLES)
@pytest.mark.parametrize(
    ("l1_ratio", "positive", "centred"), [(1, False, True), (0.02, False, True), (0.5, True, False)]
)
def test_elastic_net(shape, l1_ratio, positive, centred):
    X, design, y, weight = table(*shape)
    y = np.abs(y) if positive else y
    problem = Problem(design, y[:, None], weight, centred)
    largest = largest_l1(problem, positive, 1)
    penalties = penalties_of(largest / l1_ratio * np.array([1.0001, 0.9, 0.1, 0.02]), l1_ratio)
    path = elastic_net_path(problem, penalties, Settings(positive, 1e-11, 20_000), 1)
    assert path.converged.all()
    assert path.coefficients.any(axis=1).tolist() == [False, True, True, True]
    for (l1, l2), found, intercept in zip(penalties, path.full(shape[1]), path.intercepts, strict=True):
        residual = weight * (y - X @ found - intercept) / weight.sum()
        assert violation(X.T @ residual - l2 * found, found, l1, positive) < 1e-4 * largest
        assert abs(residual.sum() if centred else intercept) < 1e-9


@pytest.mark.parametrize("shape", TABLES)
@pytest.mark.parametrize("centred", [True, False])
def test_least_squares_and_ridge_equal_the_svd(shape, centred):
    X, design, y, weight = table(*shape)
    means, mean, roots = np.average(X, 0, weight) * centred, np.average(y, 0, weight) * centred, np.sqrt(weight)
    left, values, right = np.linalg.svd((X - means) * roots[:, None], full_matrices=False)
    solver = LeastSquares(Problem(design, y[:, None], weight, centred), 1, 1e-12)
    for ridge in (3.0, 0.0):
        expected = (values > 1e-9) * values / (values**2 + ridge + 1e-300) * (left.T @ (roots * (y - mean))) @ right
        found = solver.ridge(ridge)
        assert found.converged
        assert_allclose(found.coefficients[0], expected, atol=1e-7)
        assert_allclose(found.intercepts[0], mean - means @ expected, atol=1e-7)


@pytest.mark.parametrize("shape", TABLES)
@pytest.mark.parametrize(("classes", "centred"), [(2, True), (2, False), (3, True)])
def test_logistic_regression(shape, classes, centred):
    X, design, y, weight = table(*shape)
    codes = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    for penalties in ([Penalty(0, 10), Penalty(0, 0.3)], [Penalty(2, 1), Penalty(0.7, 0)]):
        path = LogisticPath(Labelled(design, codes, classes, weight, centred), 1e-7, 100, 1)
        for l1, l2 in penalties:
            found = path.fit(Penalty(l1, l2)).solution
            residuals = (weight * (np.eye(classes)[codes] - probabilities(found.scores(X))).T)[-len(found.intercepts) :]
            assert found.converged
            assert violation(residuals @ X - l2 * found.coefficients, found.coefficients, l1) < 5e-3
            assert np.abs(residuals.sum(axis=1) if centred else found.intercepts).max() < 5e-3


@pytest.mark.parametrize(
    ("coefficients", "intercepts", "link"),
    [
        (np.ones(2), np.ones(2), "logit"),
        (np.ones((2, 2)), np.ones(2), "identity"),
        (np.ones((1, 2)), [np.nan], "logit"),
    ],
)
def test_a_malformed_model_is_refused(coefficients, intercepts, link):
    with pytest.raises(ValueError, match="linear model"):
        LinearModel(coefficients, np.array(intercepts), link)


@pytest.mark.parametrize(("shared", "iterates"), [(0, True), (0.1, False)])
def test_a_large_dense_ridge_iterates_only_while_that_is_cheaper(shared, iterates):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(600, 5000)), random.normal(size=600)
    X *= 1 + shared * np.arange(600)[:, None]
    found = LeastSquares(Problem(design_of(X + 1e4), y[:, None], None, True), 1).ridge(1.0)
    X -= X.mean(axis=0)
    assert (found.iterations > 1) == iterates
    assert_allclose(found.coefficients[0], X.T @ np.linalg.solve(X @ X.T + np.eye(600), y - y.mean()), atol=1e-10)
