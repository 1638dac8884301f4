"""The lasso and the elastic net: minimise the mean of error²/2, plus l1·‖w‖₁ + l2·‖w‖²/2, along a path of penalties.

Few columns are solved from their cross-products alone. Many are solved on working sets, each checked by a pass over X.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.coordinates import Coordinates, duality_gap
from foldwise.engines.linear.design import Dense, Design, Sparse, require_finite
from foldwise.engines.linear.gram import gram_cost
from foldwise.engines.linear.losses import SQUARED
from foldwise.engines.linear.moments import Moments, Problem, moments_of
from foldwise.engines.linear.quadratic import Quadratic
from foldwise.engines.linear.spread import without_offsets
from foldwise.engines.linear.sweep import Sweep
from foldwise.engines.linear.working_set import working_set
from foldwise.runtime.blas import one_blas_thread

_MOST_GRAM_COLUMNS = 3000
_ALWAYS_GRAM_COLUMNS = 150
_SWEEP_OVERHEAD = 15_000
# Setting up coordinate descent and letting it converge costs about this many sweeps, on one thread.
_LEAST_SWEEPS = {Dense: 20, Sparse: 15}


class Settings(NamedTuple):
    positive: bool = False
    tolerance: float = 1e-4
    sweeps: int = 1000


class Path(NamedTuple):
    """One row for each penalty. Coefficients outside `columns` are 0 throughout."""

    columns: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray
    sweeps: np.ndarray
    converged: np.ndarray
    gaps: np.ndarray

    def full(self, columns: int) -> np.ndarray:
        result = np.zeros((len(self.coefficients), columns))
        result[:, self.columns] = self.coefficients
        return result


def penalties_of(alphas: Sequence[float] | np.ndarray, l1_ratio: float) -> np.ndarray:
    return np.multiply.outer(np.asarray(alphas, float), [l1_ratio, 1 - l1_ratio])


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


def _quadratic(moments: Moments, start: np.ndarray) -> Quadratic:
    gram = np.ascontiguousarray(moments.scatter[:-1, :-1])
    return Quadratic(gram, start, moments.scatter[-1, :-1] - gram @ start)


def path_from_moments(
    moments: Moments, penalties: np.ndarray, settings: Settings, start: np.ndarray | None = None, gaps: bool = True
) -> Path:
    """Without `gaps`, they are measured only where the solver did not converge."""
    columns, count, total = len(moments.means) - 1, len(penalties), moments.scatter[-1, -1]
    solver = _quadratic(moments, np.zeros(columns) if start is None else start)
    threshold = _threshold(settings.tolerance, total)
    found, sweeps, converged, bounds = np.empty((count, columns)), np.empty(count, int), [], np.zeros(count)
    for place, (l1, l2) in enumerate((penalties * moments.weight).tolist()):
        sweeps[place], is_done = solver.minimise(l1, l2, settings.positive, threshold, settings.sweeps)
        found[place] = solver.coefficients
        if gaps or not is_done:
            squares = max(total - solver.coefficients @ (moments.scatter[-1, :-1] + solver.slope), 0)
            bounds[place] = duality_gap(solver.coefficients, solver.slope, squares, (l1, l2, settings.positive))[0]
        converged.append(is_done or bounds[place] <= settings.tolerance * total)
    return Path(
        np.arange(columns), found, moments.intercepts(found), sweeps, np.array(converged), bounds / moments.weight
    )


class _WorkingSets:
    def __init__(self, problem: Problem, settings: Settings, start: np.ndarray | None, threads: int) -> None:
        self._mean = problem.target_means()[0]
        design, self._offsets = without_offsets(problem.design, problem.centred)
        self._problem = problem._replace(design=design, targets=problem.targets - self._mean)
        self._sweep = Sweep(design, SQUARED, self._problem.targets[:, 0], problem.weight, 1, threads)
        self._settings, self._threads, self._weight = settings, threads, problem.total_weight
        self._gap_share = max(settings.tolerance / 10, 1e-14)
        self._total = np.average(self._problem.targets[:, 0] ** 2, weights=problem.weight) * self._weight
        self._coefficients, self._intercept = np.zeros(design.shape[1]), 0.0
        self._columns, self._spent = np.empty(0, np.intp), 0.0
        self._measure()
        require_finite(self._slope)
        if start is not None and start.any():
            self._coefficients[:] = start
            self._choose(np.inf)

    def _measure(self) -> None:
        loss, gradient, _ = self._sweep(self._coefficients, self._intercept)
        self._squares, self._slope = 2 * loss, -gradient[0]

    @property
    def _pull(self) -> np.ndarray:
        return self._slope if self._settings.positive else np.abs(self._slope)

    def _choose(self, l1: float) -> None:
        design = self._problem.design
        self._columns = columns = working_set(self._coefficients != 0, self._pull, l1, len(self._columns))
        design = design.take_columns(columns) if len(columns) < design.shape[1] else design
        self._part = self._problem._replace(design=design)
        # Coordinate descent runs until it has cost as much as the cross-products would, on this set or earlier ones.
        self._sweep_cost = design.read_cost * (2 if isinstance(design, Dense) else 1.5) + _SWEEP_OVERHEAD
        is_possible = len(columns) <= _MOST_GRAM_COLUMNS and len(columns) ** 2 < 20 * self._sweep_cost
        self._gram_cost = gram_cost(design, design.shape[0]) if is_possible else np.inf
        if self._gram_cost < self._spent + _LEAST_SWEEPS[type(design)] * self._sweep_cost:
            self._take_gram()
        else:
            start = self._coefficients[columns]
            self._solver: Quadratic | Coordinates = Coordinates(self._part, start, self._gap_share, self._threads)
            self._means = self._solver.means

    def _take_gram(self) -> Quadratic:
        moments = moments_of(self._part, self._threads)
        self._solver, self._means = _quadratic(moments, self._coefficients[self._columns]), moments.means[:-1]
        return self._solver

    def _minimise(self, penalty: tuple[float, float, bool], sweeps: int) -> tuple[int, bool]:
        solver, done, tolerance = self._solver, 0, self._settings.tolerance
        if isinstance(solver, Coordinates):
            affordable, before = (self._gram_cost - self._spent) / self._sweep_cost, solver.passes
            done, is_done = solver.minimise(penalty, tolerance * self._total, sweeps, affordable)
            self._spent += (solver.passes - before + 1) * self._sweep_cost + done * _SWEEP_OVERHEAD
            self._coefficients[self._columns] = solver.coefficients
            if is_done or done == sweeps:
                return done, is_done
            solver = self._take_gram()
        made, is_done = solver.minimise(*penalty, _threshold(tolerance, self._total), sweeps - done)
        self._coefficients[self._columns] = solver.coefficients
        return done + made, is_done

    def solve(self, l1: float, l2: float) -> tuple[int, bool, float]:
        positive, tolerance, limit = self._settings
        done, penalty, is_done = 0, (float(l1 * self._weight), float(l2 * self._weight), bool(positive)), True
        while True:
            if len(self._columns):
                made, is_done = self._minimise(penalty, limit - done)
                done += made
                self._intercept = -(self._means @ self._solver.coefficients)
                self._measure()
            gap, objective = duality_gap(self._coefficients, self._slope, self._squares, penalty)
            wanting = self._pull > penalty[0]
            wanting[self._columns] = False
            is_done = is_done and (gap <= self._gap_share * objective or not wanting.any())
            if is_done or done >= limit:
                return max(done, 1), is_done or gap <= tolerance * self._total, gap / self._weight
            self._choose(penalty[0])

    def steps(self, penalties: np.ndarray) -> Iterator[tuple]:
        for l1, l2 in penalties.tolist():
            report = self.solve(l1, l2)
            used = np.flatnonzero(self._coefficients)
            values = self._coefficients[used]
            yield used, values, self._mean + self._intercept - self._offsets[used] @ values, *report


def exact_moments(problem: Problem, threads: int) -> Moments:
    """`moments_of`, with the digits that offsets would cost a sparse design."""
    if isinstance(problem.design, Dense):
        return moments_of(problem, threads)
    design, offsets = without_offsets(problem.design, problem.centred)
    moments = moments_of(problem._replace(design=design), threads)
    moments.means[: len(offsets)] += offsets
    return moments


@one_blas_thread()
def elastic_net_path(
    problem: Problem, penalties: np.ndarray, settings: Settings, threads: int, start: np.ndarray | None = None
) -> Path:
    """For one target, and (l1, l2) pairs from the largest down."""
    if suits_gram(problem.design, len(penalties)):
        return path_from_moments(exact_moments(problem, threads), penalties, settings, start)
    supports, values, *reports = zip(*_WorkingSets(problem, settings, start, threads).steps(penalties), strict=True)
    columns = np.unique(np.concatenate(supports))
    coefficients = np.zeros((len(penalties), len(columns)))
    for line, support, found in zip(coefficients, supports, values, strict=True):
        line[np.searchsorted(columns, support)] = found
    return Path(columns, coefficients, *map(np.array, reports))


def largest_l1(problem: Problem, positive: bool, threads: int) -> float:
    """The least l1 at which every coefficient is 0."""
    design, target = without_offsets(problem.design, problem.centred)[0], problem.targets[:, 0]
    sweep = Sweep(design, SQUARED, target - problem.target_means()[0], problem.weight, 1, threads)
    slope = -require_finite(sweep(0.0, 0.0)[1])
    return (slope if positive else np.abs(slope)).max() / problem.total_weight


def alpha_grid(largest: float, l1_ratio: float, count: int, least_share: float) -> np.ndarray:
    alpha = largest / l1_ratio
    return np.geomspace(alpha, alpha * least_share, count) if alpha > 1e-15 else np.full(count, 1e-15)
