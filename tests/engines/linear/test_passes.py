"""The kernels that read X, against NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

from foldwise.engines.linear.design import column_moments, design_of, without_offsets
from foldwise.engines.linear.logistic.objective import LogisticObjective
from foldwise.engines.linear.losses import BINARY, SOFTMAX, SQUARED, LinearLoss
from foldwise.engines.linear.moments import merge, moments_of
from foldwise.engines.linear.problem import LogisticProblem, RegressionProblem

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, np.float32, sp.csr_array]
SHAPES = [(1, 1), (7, 3), (8, 8), (9, 7), (33, 9), (257, 17), (300, 170)]


def table(rows, columns):
    random = np.random.default_rng([rows, columns])
    X = np.round(random.normal(1, 2, (rows, columns)) * 8) / 8 * (random.random((rows, columns)) < 0.7)
    return random, X, random.uniform(0.1, 3, rows)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("loss", "outputs"), [(SQUARED, 1), (BINARY, 1), (SOFTMAX, 3), (SOFTMAX, 9)])
def test_one_pass_gives_the_loss_and_its_gradient(layout, loss, outputs):
    for shape in SHAPES:
        random, X, weight = table(*shape)
        y = random.integers(max(outputs, 2), size=len(X))
        coefficients, intercepts = random.normal(size=(outputs, shape[1])), random.normal(size=outputs)
        scores = X @ coefficients.T + intercepts
        if loss == SQUARED:
            slopes = scores - y[:, None]
            losses = slopes[:, 0] ** 2 / 2
        else:
            logs = log_softmax(scores * [0, 1] if loss == BINARY else scores, axis=1)
            losses, slopes = -logs[np.arange(len(X)), y], np.exp(logs) - np.eye(logs.shape[1])[y]
            slopes = slopes[:, -outputs:]
        for given, used in ((None, np.ones(len(X))), (weight, weight)):
            found = LinearLoss(design_of(layout(X)), loss, y, given, outputs, 1)(coefficients, intercepts)
            for ours, naive in zip(found, (used @ losses, (used * slopes.T) @ X, used @ slopes), strict=True):
                assert_allclose(ours, naive, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("centred", [True, False])
def test_gram_and_column_moments(layout, centred):
    for shape in SHAPES:
        random, X, weight = table(*shape)
        both = np.hstack([X, targets := random.normal(size=(len(X), 2))])
        means = np.average(both, 0, weight) * centred
        scatter = (weight * (both - means).T) @ (both - means)
        problem = RegressionProblem(design_of(layout(X)), targets, weight, centred)
        found = [moments_of(problem, 1)]
        if len(X) > 4:
            parts = range(3), np.arange(3, len(X), 2), np.arange(4, len(X), 2)
            found.append(merge([moments_of(problem, 1, rows) for rows in parts]))
        for moments in found:
            assert_allclose(moments.means, means, atol=1e-12)
            assert_allclose(moments.scatter, scatter, atol=1e-9)
        expected = means[:-2], scatter.diagonal()[:-2]
        assert_allclose(column_moments(problem.design, weight, centred, 1), expected, atol=1e-9)


def test_moments_keep_their_digits_when_the_weight_lies_far_from_most_rows():
    X = np.random.default_rng(0).normal(size=(100, 1)) + 1e8 * (np.arange(100) >= 90)[:, None]
    weight = np.where(np.arange(100) >= 90, 1, 1e-30)
    moments = moments_of(RegressionProblem(design_of(X), np.zeros((100, 1)), weight, True), 1)
    assert_allclose(moments.scatter[0, 0], 10 * X[90:].var(), rtol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_hessian_is_the_derivative_of_the_gradient(layout, classes, dtype):
    random, X, weight = table(150, 9)
    objective = LogisticObjective(
        LogisticProblem(design_of(layout(X)), random.integers(classes, size=150), classes, weight, True), 1
    )
    at, step = random.normal(size=(2, objective.size)) / 5
    change = objective.at(at + 1e-4 * step).gradient - objective.at(at - 1e-4 * step).gradient
    objective.at(at)
    assert_allclose(objective.hessian(150, dtype) @ step, change / 2e-4, atol=1e-3)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_only_far_and_constant_columns_have_offsets(layout):
    X = np.column_stack([table(50, 2)[1], 1e9 + np.arange(50), np.full(50, 1e5)])
    design, offsets = without_offsets(design_of(layout(X)), True)
    assert_array_equal(offsets, [0, 0, 1e9, 1e5])
    assert_array_equal(design.matrix @ np.eye(4), X - offsets)
