import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics.pairwise import pairwise_kernels

from foldwise.engines.svm import dual
from foldwise.engines.svm.kernel_functions import PairwiseKernel
from foldwise.engines.svm.nystrom import kernel_matrix
from foldwise.models.svm.expansion import KernelExpansion
from foldwise.models.svm.kernel_function import KernelFunction

KERNELS = [KernelFunction("rbf", 0.2), KernelFunction("linear"), KernelFunction("poly", 0.1, 3, 1.0)]
Problem = namedtuple("Problem", ["rows", *dual.DualProblem._fields], defaults=[0.0])


def solve_path(kernel, problems, options, threads):
    bare = [dual.DualProblem(*problem[1:]) for problem in problems]
    return dual.PathSolver(kernel, problems[0].rows, np.arange(len(bare[0].target)), options, threads).solve(bare)


def solve(kernel, problem, options, threads):
    return solve_path(kernel, [problem], options, threads)[0]


def naive(kernel, first, second):
    settings = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
    return pairwise_kernels(first, second, kernel.name, filter_params=True, **settings)


def draw(count, columns, regression=False, cost=1.0):
    random = np.random.default_rng([count, columns])
    rows = random.normal(size=(count, columns))
    signal, costs = np.sin(rows[:, 0]) + random.normal(size=count) / 3, cost * random.uniform(0.5, 2, count)
    if regression:
        return Problem(rows, signal, -costs, costs, 0.1)
    signs = np.where(signal >= np.median(signal), 1.0, -1.0)
    return Problem(rows, signs, np.minimum(signs * costs, 0), np.maximum(signs * costs, 0))


def assert_optimal(kernel, problem, solution, tolerance):
    """The Karush-Kuhn-Tucker conditions, from a float64 kernel matrix."""
    beta, epsilon = solution.multipliers, problem.epsilon
    fitted = naive(kernel, problem.rows, problem.rows) @ beta
    residuals = problem.target - fitted - solution.intercept
    assert solution.converged
    assert ((problem.low <= beta) & (beta <= problem.high)).all()
    assert abs(beta.sum()) <= 1e-9 * (1 + np.abs(beta).sum())
    assert (residuals - np.where(beta < 0, -epsilon, epsilon))[beta < problem.high].max() <= tolerance
    assert (residuals + np.where(beta > 0, -epsilon, epsilon))[beta > problem.low].min() >= -tolerance
    assert solution.squared_norm == pytest.approx(beta @ fitted, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("kernel", [*KERNELS, KernelFunction("poly", 1.0, 0)], ids=repr)
@pytest.mark.parametrize(
    ("sources", "targets", "columns"), [(1, 1, 1), (3, 15, 2), (4, 16, 7), (5, 17, 33), (9, 900, 3)]
)
def test_kernel_values(kernel, sources, targets, columns):
    first, second = (draw(count, columns).rows for count in (sources, targets))
    for dtype in (np.float64, np.float32)[: 1 + (kernel.name == "rbf")]:
        left, right = (kernel.prepare(rows, np.zeros(columns), dtype) for rows in (first, second))
        found = kernel_matrix(kernel.bind(left), right, 1)
        np.testing.assert_allclose(found, naive(kernel, first, second), atol=2e-6 if dtype == np.float32 else 1e-9)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize(("count", "columns"), [(2, 1), (15, 40), (17, 2), (257, 3), (1100, 14)])
def test_the_solution_is_optimal(kernel, regression, count, columns):
    problem = draw(count, columns, regression)
    assert_optimal(kernel, problem, solve(kernel, problem, dual.SmoOptions(), 1), 1.2e-3)


@pytest.mark.parametrize(
    "options",
    [
        dual.SmoOptions(cache_bytes=1),
        dual.SmoOptions(cache_bytes=900_000),
        dual.SmoOptions(shrinking=False),
        dual.SmoOptions(1e-7),
    ],
    ids=repr,
)
@pytest.mark.parametrize("columns", [14, 70])
def test_no_option_spoils_the_optimum(options, columns):
    kernel, problem = KernelFunction("rbf", 1 / columns), draw(900, columns, cost=3)
    assert_optimal(kernel, problem, solve(kernel, problem, options, 1), 1.2 * options.tolerance)


@pytest.mark.parametrize(("count", "columns"), [(800, 5), (800, 70), (2100, 14), (2100, 70)])
def test_every_solution_on_a_path_is_optimal(count, columns):
    kernel, costs = KernelFunction("rbf", 0.3 / columns), (0.1, 1, 4, 2000)[: 3 + (columns == 5)]
    problems = [draw(count, columns, cost=cost) for cost in costs]
    for cost, problem, solution in zip(
        costs, problems, solve_path(kernel, problems, dual.SmoOptions(), 1), strict=True
    ):
        assert solution.float32_suffices == (cost < 2000)
        assert_optimal(kernel, problem, solution, 1.2e-3)


@pytest.mark.parametrize("cache_bytes", [1, 1_200_000, 3_000_000, 200 << 20])
@pytest.mark.parametrize("name", ["rbf", "precomputed"])
def test_kernels_that_give_blocks(name, cache_bytes):
    kernel, problem, options = KERNELS[0], draw(500, 6, regression=True), dual.SmoOptions(cache_bytes=cache_bytes)
    given = problem._replace(rows=csr_array(problem.rows) if name == "rbf" else naive(kernel, *[problem.rows] * 2))
    alone, shared = (solve(PairwiseKernel(name, kernel.gamma), given, options, threads) for threads in (1, 3))
    assert_optimal(kernel, problem, alone, 1.2e-3)
    np.testing.assert_array_equal(alone.multipliers, shared.multipliers)


def test_large_multipliers_or_far_rows_get_double_precision():
    kernel, easy, costly = KernelFunction("rbf", 0.5), draw(700, 2), draw(700, 2, cost=2000)
    far = easy._replace(rows=easy.rows + 300 * (np.arange(700) % 2)[:, None])
    assert solve(kernel, easy, dual.SmoOptions(), 1).float32_suffices
    for problem in (costly, far):
        solution = solve(kernel, problem, dual.SmoOptions(), 1)
        assert not solution.float32_suffices
        assert_optimal(kernel, problem, solution, 1.2e-3)


def test_duplicates_with_opposite_labels():
    problem = draw(700, 3)
    problem = problem._replace(rows=problem.rows[np.arange(700) % 5])
    assert_optimal(KERNELS[0], problem, solve(KERNELS[0], problem, dual.SmoOptions(), 1), 1.2e-3)


def test_threads_change_no_bit_and_memory_stays_within_the_cache():
    kernel, problem, options = KernelFunction("rbf", 0.05), draw(4000, 20), dual.SmoOptions(cache_bytes=4 << 20)
    alone = solve(kernel, problem, options, 1)
    tracemalloc.start()
    shared = solve(kernel, problem, options, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(alone.multipliers, shared.multipliers)
    assert peak < options.cache_bytes + 6 * problem.rows.nbytes


@pytest.mark.parametrize("options", [dual.SmoOptions(max_steps=5), dual.SmoOptions(1e-300)], ids=repr)
def test_it_says_when_it_stopped_short(options):
    solution = solve(KERNELS[0], draw(60, 3), options, 1)
    assert not solution.converged
    assert solution.steps <= options.max_steps


def test_a_broken_expansion_is_refused():
    sound = {
        "vectors": np.zeros((3, 2)),
        "starts": np.array([0, 3]),
        "weights": np.zeros((3, 1)),
        "outputs": np.zeros((1, 1), np.int64),
        "intercepts": np.zeros(1),
    }
    assert KernelExpansion(KERNELS[0], **sound).predict(np.ones((1, 2))) == 0
    for name, value in (("starts", np.array([0, 4])), ("weights", np.zeros((2, 1))), ("outputs", np.array([[1]]))):
        with pytest.raises(ValueError, match=name):
            KernelExpansion(KERNELS[0], **sound | {name: value})
