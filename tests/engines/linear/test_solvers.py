"""Each solver's answer meets the conditions for an optimum, by every route."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from foldwise.engines.linear.cholesky import independent_columns
from foldwise.engines.linear.coordinate_descent import GramDescent
from foldwise.engines.linear.design import design_of
from foldwise.engines.linear.elastic_net import elastic_net_path, largest_l1
from foldwise.engines.linear.fitting import LinearSettings, fit_many
from foldwise.engines.linear.least_squares import LeastSquares
from foldwise.engines.linear.logistic.directions import LBFGS
from foldwise.engines.linear.logistic.newton import is_small
from foldwise.engines.linear.logistic.objective import LogisticObjective
from foldwise.engines.linear.logistic.path import LogisticPath
from foldwise.engines.linear.problem import LogisticProblem, Penalty, RegressionProblem, SolverOptions
from foldwise.models.linear import LinearModel
from foldwise.objectives.links import class_link

# Rows, columns and the share of cells that are stored, which between them take every route.
TABLES = [(200, 7, 1), (300, 200, 1), (30, 900, 1), (200, 30, 0.2), (400, 1500, 0.01), (3000, 600, 0.01)]


def table(rows, columns, density):
    random = np.random.default_rng(columns)
    X = (random.normal(1, 1, (rows, columns)) + random.normal(size=(rows, 1))) * (
        random.random((rows, columns)) < density
    )
    y = X @ (random.normal(size=columns) * (random.random(columns) < 10 / columns / density)) + random.normal(size=rows)
    return X, design_of(X if density == 1 else sp.csr_array(X)), y, random.uniform(0.2, 2, rows)


def probabilities(scores):
    return class_link(scores.shape[1]).inverse(scores)


def violation(slope, coefficients, l1, positive=False):
    """How far the smooth part's `slope` is from balancing the L1 penalty."""
    idle = np.maximum((slope if positive else np.abs(slope)) - l1, 0)
    return np.where(coefficients == 0, idle, np.abs(slope - l1 * np.sign(coefficients))).max()


@given(st.integers(1, 20), st.integers(1, 35), st.sampled_from([0, 0.5]), st.booleans(), st.integers(0, 99))
def test_the_quadratic_solver_is_exact_on_dependent_columns(rows, columns, l2, positive, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(rows, columns))[:, random.integers(columns, size=columns)] + 5, random.normal(size=rows)
    solver = GramDescent(X.T @ X, np.zeros(columns), X.T @ y)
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
    problem = RegressionProblem(design, y[:, None], weight, centred)
    largest = largest_l1(problem, positive, 1)
    penalties = np.outer(largest / l1_ratio * np.array([1.0001, 0.9, 0.1, 0.02]), [l1_ratio, 1 - l1_ratio])
    path = elastic_net_path(problem, penalties * weight.sum(), SolverOptions(1e-11, 20_000, positive), 1)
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
    solver = LeastSquares(RegressionProblem(design, y[:, None], weight, centred), 1, 1e-12)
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
        path = LogisticPath(LogisticProblem(design, codes, classes, weight, centred), SolverOptions(1e-7, 100), 1)
        for l1, l2 in penalties:
            found = path.fit(Penalty(l1, l2))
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
    found = LeastSquares(RegressionProblem(design_of(X + 1e4), y[:, None], None, True), 1).ridge(1.0)
    X -= X.mean(axis=0)
    assert (found.iterations > 1) == iterates
    assert_allclose(found.coefficients[0], X.T @ np.linalg.solve(X @ X.T + np.eye(600), y - y.mean()), atol=1e-10)


def logistic_objective(X, codes, weight, l2, coefficients, intercepts):
    scores = X @ coefficients.T + intercepts
    logs = log_softmax(scores * [0, 1] if len(intercepts) == 1 else scores, axis=1)
    return l2 * (coefficients**2).sum() / 2 - weight @ logs[np.arange(len(codes)), codes]


@pytest.mark.parametrize(("classes", "columns"), [(2, 40_000), (3, 12_000)])
def test_logistic_regression_with_so_many_parameters_that_numpy_reuses_temporaries(classes, columns):
    random = np.random.default_rng(0)
    words = (columns ** random.random(30_000)).astype(int)
    X = sp.csr_array((np.full(len(words), 0.3), (np.arange(len(words)) // 30, words)), (1000, columns))
    codes = (X @ random.normal(size=(columns, classes)) + random.gumbel(size=(1000, classes))).argmax(axis=1)
    found = LogisticPath(LogisticProblem(design_of(X), codes, classes, None, True), SolverOptions(1e-4, 100), 1).fit(
        Penalty(0, 1)
    )
    peer = LogisticRegression(solver="newton-cg", tol=1e-8).fit(X, codes)
    ours, theirs = (
        logistic_objective(X, codes, np.ones(1000), 1, *fit) for fit in (found[:2], (peer.coef_, peer.intercept_))
    )
    assert found.converged
    assert_allclose(ours, theirs, rtol=1e-5)


def test_a_step_that_leads_uphill_is_not_convergence(monkeypatch):
    _, design, y, _ = table(200, 30, 0.2)
    monkeypatch.setattr(LBFGS, "direction", lambda self, parameters, gradient: (gradient, -(gradient @ gradient)))
    path = LogisticPath(LogisticProblem(design, (y > y.mean()).astype(int), 2, None, True), SolverOptions(1e-4, 100), 1)
    assert not path.fit(Penalty(0, 1)).converged


@given(st.integers(4, 300), st.integers(1, 9), st.integers(2, 4), st.booleans(), st.integers(0, 999))
def test_the_kernel_for_small_problems_agrees_with_the_general_solver(rows, columns, classes, centred, seed):
    random = np.random.default_rng(seed)
    X = random.standard_t(3, (rows, columns))[:, random.integers(columns, size=columns)]
    codes = (X @ random.normal(size=(columns, classes)) + random.gumbel(size=(rows, classes))).argmax(axis=1)
    codes[:classes], weight = range(classes), random.uniform(0.1, 3, rows)
    X = (X + centred * random.normal(0, 30, columns)) * 10 ** random.uniform(-2, 2, columns)
    problem, strengths = LogisticProblem(design_of(X), codes, classes, weight, centred), (100, 1, 1e-3)

    def objectives(tolerance):
        path = LogisticPath(problem, SolverOptions(tolerance, 100), 1)
        fits = [path.fit(Penalty(0, l2)) for l2 in strengths]
        assert all(fit.converged for fit in fits)
        return [logistic_objective(X, codes, weight, l2, *fit[:2]) for l2, fit in zip(strengths, fits, strict=True)]

    assert is_small(problem)
    found = objectives(1e-4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("foldwise.engines.linear.logistic.path.is_small", lambda problem: False)
        assert_allclose(found, objectives(1e-6), rtol=1e-5)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_many_classes_converge_on_blocks_of_the_hessian(layout, monkeypatch):
    random = np.random.default_rng(0)
    X = np.exp(random.normal(size=(3000, 10)) + random.normal(size=(3000, 1)) / 2)
    codes = (np.log(X) @ random.normal(0, 0.5, (10, 40)) + random.gumbel(size=(3000, 40))).argmax(axis=1)
    monkeypatch.delattr(LogisticObjective, "hessian")
    monkeypatch.setattr("foldwise.engines.linear.logistic.solver.QuasiNewton._hessian_cost", lambda self: np.inf)
    path = LogisticPath(LogisticProblem(design_of(layout(X)), codes, 40, None, True), SolverOptions(1e-6, 12), 1)
    for l2 in (3, 0.3):
        found = path.fit(Penalty(0, l2))
        residuals = (np.eye(40)[codes] - probabilities(found.scores(X))).T
        assert found.converged
        assert_allclose(residuals @ X, l2 * found.coefficients, atol=0.02)


@pytest.mark.parametrize("shape", [(700, 300), (260, 600)])
@pytest.mark.parametrize(("closeness", "unit"), [(1, 1), (0.03, 1), (1e-4, 1), (1, 1e-25), (1, 1e25)])
def test_a_ridge_from_single_precision_products_keeps_double_precision(shape, closeness, unit):
    random = np.random.default_rng(0)
    X = closeness * random.normal(size=shape) + np.outer(*(random.normal(size=count) for count in shape)) + 5
    X[:, 7], y, weight = 3.3, random.normal(size=(shape[0], 2)) + 9, random.uniform(0.2, 2, shape[0])
    means, mean, roots = np.average(X, 0, weight), np.average(y, 0, weight), np.sqrt(weight)[:, None]
    left, values, right = np.linalg.svd((X - means) * roots, full_matrices=False)
    expected = (values / (values**2 + 0.1) * ((roots * (y - mean)).T @ left)) @ right
    found = LeastSquares(RegressionProblem(design_of(X * unit), y, weight, True), 1).ridge(0.1 * unit**2)
    assert_allclose(found.coefficients * unit, expected, atol=1e-9 * np.abs(expected).max(), rtol=0)
    assert_allclose(found.intercepts, mean - expected @ means, rtol=1e-9)


@pytest.mark.parametrize("weakest", [1, 1e-9])
def test_ridges_together_equal_ridges_apart(weakest):
    X, _, y, weight = table(200, 7, 1)
    problem, ridges = RegressionProblem(design_of(X[:, [0, 1, 2, 2]]), y[:, None], weight, True), [30, weakest, 5]
    for ridge, found in zip(ridges, LeastSquares(problem, 1).ridges(ridges), strict=True):
        assert_allclose(found.scores(X[:, :4]), LeastSquares(problem, 1).ridge(ridge).scores(X[:, :4]), rtol=1e-9)


def test_independent_columns_are_found_across_panels():
    random = np.random.default_rng(0)
    X, dependent = random.normal(size=(400, 330)), [3, 95, *range(96, 200), 290, 329]
    for column in dependent:
        X[:, column] = X[:, :column] @ random.normal(size=column) / column
    assert independent_columns(X.T @ X, 1e-11).tolist() == np.delete(np.arange(330), dependent).tolist()


@pytest.mark.parametrize("unit", [1, 1e-40])
def test_a_nearly_saturated_lasso_is_within_its_tolerance(unit, monkeypatch):
    monkeypatch.setattr("foldwise.engines.linear.elastic_net._MOST_GRAM_COLUMNS", 0)
    X, _, y, weight = table(60, 400, 1)
    problem = RegressionProblem(design_of((X + 300) * unit), y[:, None], weight, True)
    penalties = np.outer(largest_l1(problem, False, 1) * np.geomspace(0.5, 0.005, 5), [1, 0])

    def objectives(tolerance):
        path = elastic_net_path(problem, penalties * weight.sum(), SolverOptions(tolerance, 20_000), 1)
        errors = problem.design.matrix @ path.full(400).T + path.intercepts - y[:, None]
        assert path.converged.all()
        return np.average(errors**2, 0, weight) / 2 + penalties[:, 0] * np.abs(path.coefficients).sum(axis=1)

    assert_allclose(objectives(1e-4), objectives(1e-8), rtol=3e-5)


@pytest.mark.parametrize("unit", [1, 1e-45, 1e45])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_wide_logistic_fit_on_a_rounded_copy_is_within_its_tolerance(unit, l1_ratio, monkeypatch):
    monkeypatch.setattr("foldwise.engines.linear.logistic.path._ROUNDED_FROM_COST", 0)
    monkeypatch.setattr("foldwise.engines.linear.logistic.path._CHEAP_ROW_SPACE_PASSES", 0)
    X, _, y, weight = table(60, 400, 1)
    X, codes = (X + np.resize([0, 100, 1e9], 400)) * unit, (y > np.median(y)).astype(int)
    l1, l2 = penalty = Penalty(l1_ratio * unit, (1 - l1_ratio) * unit**2)

    def objective(tolerance):
        path = LogisticPath(LogisticProblem(design_of(X), codes, 2, weight, True), SolverOptions(tolerance, 100), 1)
        found = path.fit(penalty)
        return logistic_objective(X, codes, weight, l2, *found[:2]) + l1 * np.abs(found.coefficients).sum()

    assert_allclose(objective(1e-4), objective(1e-7), rtol=1e-5)


@pytest.mark.parametrize("classes", [0, 3])
def test_many_settings_equal_separate_fits_in_the_order_given(classes):
    _, design, y, weight = table(200, 7, 1)
    problem = RegressionProblem(design, np.column_stack([y, y**2]), weight, True)
    if classes:
        problem = LogisticProblem(design, y.argsort().argsort() % classes, classes, weight, True)
    settings = [LinearSettings(*one) for one in [(1, 0), (9, 0.5), (30, 0), (0, 0.5), (2, 0.5), (1, 0)]]
    options = SolverOptions(1e-8, 100)
    for one, found in zip(settings, fit_many(problem, settings, options, 1), strict=True):
        (alone,) = fit_many(problem, [one], options, 1)
        assert found.converged
        assert_allclose(found.coefficients, alone.coefficients, atol=1e-6)
        assert_allclose(found.intercepts, alone.intercepts, atol=1e-6)
