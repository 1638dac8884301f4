"""The lasso and the elastic net: coordinate descent along a path of penalties (Friedman, Hastie and Tibshirani, 2010).

Few columns are solved from their cross-products alone. Many are solved on working sets, each checked by a pass over X.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.coordinate_descent import (
    GramDescent,
    NetPenalty,
    ResidualDescent,
    duality_gap,
    working_set,
)
from foldwise.engines.linear.design import Dense, Design, Sparse, require_finite, without_offsets
from foldwise.engines.linear.gram import gram_cost
from foldwise.engines.linear.losses import SQUARED, LinearLoss
from foldwise.engines.linear.moments import Moments, moments_of
from foldwise.engines.linear.problem import LinearFit, RegressionProblem, SolverOptions
from foldwise.runtime.blas import one_blas_thread

_MOST_GRAM_COLUMNS = 3000
_ALWAYS_GRAM_COLUMNS = 150
_EPOCH_OVERHEAD = 15_000
# Setting up coordinate descent and letting it converge costs about this many epochs, on one thread.
_LEAST_EPOCHS = {Dense: 20, Sparse: 15}


class NetPath(NamedTuple):
    """One row for each penalty. Coefficients outside `columns` are 0 throughout."""

    columns: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray
    epochs: np.ndarray
    converged: np.ndarray
    gaps: np.ndarray  # duality gaps, in units of the mean loss

    def full(self, columns: int) -> np.ndarray:
        result = np.zeros((len(self.coefficients), columns))
        result[:, self.columns] = self.coefficients
        return result


def fits_along(paths: Sequence[NetPath], columns: int) -> list[LinearFit]:
    """A fit for each penalty, from a path for each output."""
    coefficients = np.array([path.full(columns) for path in paths]).swapaxes(0, 1)
    intercepts, epochs, converged, gaps = (np.array(part).T for part in zip(*(path[2:] for path in paths), strict=True))
    return list(map(LinearFit, coefficients, intercepts, epochs, converged.all(axis=1).tolist(), gaps))


def suits_gram(design: Design, penalties: int) -> bool:
    """Whether all the cross-products cost less than the passes over X that working sets would take."""
    rows, columns = design.shape
    is_cheap = (
        gram_cost(design, rows) + penalties * columns**2 * max(0.3, columns / rows)
        < (12 + 3 * penalties) * design.read_cost
    )
    return columns <= _ALWAYS_GRAM_COLUMNS or (is_cheap and columns <= _MOST_GRAM_COLUMNS)


def _threshold(tolerance: float, squares: float) -> float:
    """Given the cross-products, more digits cost almost nothing, so the solver goes far past what was asked."""
    return max(1e-6 * tolerance**2, 1e-24) * squares


def _quadratic(moments: Moments, start: np.ndarray) -> GramDescent:
    gram = np.ascontiguousarray(moments.scatter[:-1, :-1])
    return GramDescent(gram, start, moments.scatter[-1, :-1] - gram @ start)


def path_from_moments(
    moments: Moments,
    penalties: np.ndarray,
    options: SolverOptions,
    start: np.ndarray | None = None,
    gaps: bool = True,
) -> NetPath:
    """Without `gaps`, they are measured only where the solver did not converge."""
    columns, count, total = len(moments.means) - 1, len(penalties), moments.scatter[-1, -1]
    solver = _quadratic(moments, np.zeros(columns) if start is None else start)
    threshold = _threshold(options.tolerance, total)
    found, epochs, converged, bounds = np.empty((count, columns)), np.empty(count, int), [], np.zeros(count)
    for index, (l1, l2) in enumerate(penalties.tolist()):
        epochs[index], is_done = solver.minimise(l1, l2, options.positive, threshold, options.max_iter)
        found[index] = solver.coefficients
        if gaps or not is_done:
            squares = max(total - solver.coefficients @ (moments.scatter[-1, :-1] + solver.correlation), 0)
            bounds[index] = duality_gap(solver.coefficients, solver.correlation, squares, (l1, l2, options.positive))[0]
        converged.append(is_done or bounds[index] <= options.tolerance * total)
    bounds /= moments.weight
    return NetPath(np.arange(columns), found, moments.intercepts(found), epochs, np.array(converged), bounds)


class _WorkingSets:
    """Solves on some columns, and adds those that violate the KKT conditions, until none does."""

    def __init__(
        self, problem: RegressionProblem, options: SolverOptions, start: np.ndarray | None, threads: int
    ) -> None:
        self._mean = problem.target_means()[0]
        design, self._offsets = without_offsets(problem.design, problem.fit_intercept)
        self._problem = problem._replace(design=design, targets=problem.targets - self._mean)
        self._evaluate = LinearLoss(design, SQUARED, self._problem.targets[:, 0], problem.weight, 1, threads)
        self._options, self._threads, self._weight = options, threads, problem.total_weight
        self._gap_share = max(options.tolerance / 10, 1e-14)
        self._total = np.average(self._problem.targets[:, 0] ** 2, weights=problem.weight) * self._weight
        self._coefficients, self._intercept = np.zeros(design.shape[1]), 0.0
        self._columns, self._spent = np.empty(0, np.intp), 0.0
        self._measure()
        require_finite(self._correlation)
        if start is not None and start.any():
            self._coefficients[:] = start
            self._choose(np.inf)

    def _measure(self) -> None:
        loss, gradient, _ = self._evaluate(self._coefficients, self._intercept)
        self._squares, self._correlation = 2 * loss, -gradient[0]

    @property
    def _scores(self) -> np.ndarray:
        return self._correlation if self._options.positive else np.abs(self._correlation)

    def _choose(self, l1: float) -> None:
        design = self._problem.design
        self._columns = columns = working_set(self._coefficients != 0, self._scores, l1, len(self._columns))
        design = design.take_columns(columns) if len(columns) < design.shape[1] else design
        self._part = self._problem._replace(design=design)
        # Coordinate descent runs until it has cost as much as the cross-products would, on this set or earlier ones.
        self._epoch_cost = design.read_cost * (2 if isinstance(design, Dense) else 1.5) + _EPOCH_OVERHEAD
        is_possible = len(columns) <= _MOST_GRAM_COLUMNS and len(columns) ** 2 < 20 * self._epoch_cost
        self._gram_cost = gram_cost(design, design.shape[0]) if is_possible else np.inf
        if self._gram_cost < self._spent + _LEAST_EPOCHS[type(design)] * self._epoch_cost:
            self._take_gram()
        else:
            start = self._coefficients[columns]
            self._solver: GramDescent | ResidualDescent = ResidualDescent(
                self._part, start, self._gap_share, self._threads
            )
            self._means = self._solver.means

    def _take_gram(self) -> GramDescent:
        moments = moments_of(self._part, self._threads)
        self._solver, self._means = _quadratic(moments, self._coefficients[self._columns]), moments.means[:-1]
        return self._solver

    def _minimise(self, penalty: NetPenalty, epochs: int) -> tuple[int, bool]:
        solver, done, tolerance = self._solver, 0, self._options.tolerance
        if isinstance(solver, ResidualDescent):
            affordable, before = (self._gram_cost - self._spent) / self._epoch_cost, solver.passes
            done, is_done = solver.minimise(penalty, tolerance * self._total, epochs, affordable)
            self._spent += (solver.passes - before + 1) * self._epoch_cost + done * _EPOCH_OVERHEAD
            self._coefficients[self._columns] = solver.coefficients
            if is_done or done == epochs:
                return done, is_done
            solver = self._take_gram()
        made, is_done = solver.minimise(*penalty, _threshold(tolerance, self._total), epochs - done)
        self._coefficients[self._columns] = solver.coefficients
        return done + made, is_done

    def solve(self, l1: float, l2: float) -> tuple[int, bool, float]:
        tolerance, limit, positive = self._options[:3]
        done, penalty, is_done = 0, (float(l1), float(l2), bool(positive)), True
        while True:
            if len(self._columns):
                made, is_done = self._minimise(penalty, limit - done)
                done += made
                self._intercept = -(self._means @ self._solver.coefficients)
                self._measure()
            gap, objective = duality_gap(self._coefficients, self._correlation, self._squares, penalty)
            violates = self._scores > penalty[0]
            violates[self._columns] = False
            is_done = is_done and (gap <= self._gap_share * objective or not violates.any())
            if is_done or done >= limit:
                return max(done, 1), is_done or gap <= tolerance * self._total, gap / self._weight
            self._choose(penalty[0])

    def steps(self, penalties: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, float, int, bool, float]]:
        for l1, l2 in penalties.tolist():
            report = self.solve(l1, l2)
            used = np.flatnonzero(self._coefficients)
            values = self._coefficients[used]
            yield used, values, self._mean + self._intercept - self._offsets[used] @ values, *report


def exact_moments(problem: RegressionProblem, threads: int) -> Moments:
    """`moments_of`, with the digits that offsets would cost a sparse design."""
    if isinstance(problem.design, Dense):
        return moments_of(problem, threads)
    design, offsets = without_offsets(problem.design, problem.fit_intercept)
    moments = moments_of(problem._replace(design=design), threads)
    moments.means[: len(offsets)] += offsets
    return moments


@one_blas_thread()
def elastic_net_path(
    problem: RegressionProblem,
    penalties: np.ndarray,
    options: SolverOptions,
    threads: int,
    start: np.ndarray | None = None,
) -> NetPath:
    """For one target, and (l1, l2) pairs from the largest down."""
    if suits_gram(problem.design, len(penalties)):
        return path_from_moments(exact_moments(problem, threads), penalties, options, start)
    supports, values, *reports = zip(*_WorkingSets(problem, options, start, threads).steps(penalties), strict=True)
    columns = np.unique(np.concatenate(supports))
    coefficients = np.zeros((len(penalties), len(columns)))
    for line, support, found in zip(coefficients, supports, values, strict=True):
        line[np.searchsorted(columns, support)] = found
    return NetPath(columns, coefficients, *map(np.array, reports))


def largest_l1(problem: RegressionProblem, positive: bool, threads: int) -> float:
    """The least l1 at which every coefficient is 0, for each unit of weight."""
    design, target = without_offsets(problem.design, problem.fit_intercept)[0], problem.targets[:, 0]
    epoch = LinearLoss(design, SQUARED, target - problem.target_means()[0], problem.weight, 1, threads)
    correlation = -require_finite(epoch(0.0, 0.0)[1])
    return (correlation if positive else np.abs(correlation)).max() / problem.total_weight


def alpha_grid(largest: float, l1_ratio: float, count: int, least_share: float) -> np.ndarray:
    alpha = largest / l1_ratio
    return np.geomspace(alpha, alpha * least_share, count) if alpha > 1e-15 else np.full(count, 1e-15)
