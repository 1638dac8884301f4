"""The finite Newton method for linear SVMs with a squared loss (Keerthi and DeCoste, 2005).

    minimise ½‖w‖² + Σ cost·(the distance from w·x to the row's interval)²

The interval is [1, ∞) or (-∞, -1] for a class (the squared hinge), and the target ± ε for a regression. The objective
is piecewise quadratic, with a Hessian over the *active* rows, which are those outside their interval. The Newton
step comes from a Cholesky factor over a dense matrix's shorter side, or else from preconditioned conjugate gradients.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from foldwise.engines.conjugate_gradients import conjugate_gradients
from foldwise.engines.svm.design import PADDING, DesignMatrix, require_finite
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.vectors import load, maximum, minimum, select, splat, total

_FACTOR_TO_SIZE = 640
_CG_TOLERANCE = 0.1  # relative to the gradient
_DIAGONAL_SHARE = 0.01  # of the Hessian's diagonal in the preconditioner; the rest is the identity, as in LIBLINEAR
_MAX_CG_STEPS = 500
_MAX_LINE_STEPS = 30
_MIN_TOLERANCE = 1e-20
_FIRST_DAMPING = 1e-14
# Up to this many cells, changing the Hessian a row at a time is quicker than calling BLAS.
_ROW_BY_ROW_CELLS = 400_000


class IntervalLoss(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    costs: np.ndarray


def margin_loss(signed_costs: np.ndarray) -> IntervalLoss:
    """The squared hinge loss. `signed_costs` is each row's cost, negated for the negative class."""
    is_positive = signed_costs > 0
    low, high = np.array([-np.inf, 1.0]), np.array([-1.0, np.inf])
    return IntervalLoss(low.take(is_positive), high.take(is_positive), np.abs(signed_costs))


class LinearSolution(NamedTuple):
    coef: np.ndarray  # in the design matrix's layout
    multipliers: np.ndarray  # signed, for each row; at the optimum, `coef` is the rows' sum with these weights
    steps: int
    converged: bool


@kernel
def _find_active(loss: IntervalLoss, scores: np.ndarray, rows: np.ndarray, slopes: np.ndarray) -> tuple[int, float]:
    """List the active rows and the loss's slope at each; give their number and the loss."""
    count, value = 0, 0.0
    for row in range(len(rows)):
        score = get(scores, row)
        excess = score - minimum(maximum(score, get(loss.low, row)), get(loss.high, row))
        slope = 2 * get(loss.costs, row) * excess
        put(rows, count, row)
        put(slopes, count, slope)
        count, value = count + (slope != 0), value + slope * excess / 2
    return count, value


@kernel(inline=True)
def _derivatives(loss: IntervalLoss, scores: np.ndarray, changes: np.ndarray, step: float) -> tuple[float, float]:
    """The loss's slope and curvature along a line. The arrays' length is a multiple of 8."""
    slope = curvature = splat(0.0, 8)
    for row in range(0, len(scores), 8):
        change = load(changes, row, 8)
        score, weighted = load(scores, row, 8) + change * step, load(loss.costs, row, 8) * change
        excess = score - minimum(maximum(score, load(loss.low, row, 8)), load(loss.high, row, 8))
        slope, curvature = slope + weighted * excess, curvature + select(excess != 0.0, weighted * change, 0.0)
    return 2 * total(slope), 2 * total(curvature)


@kernel
def _line_search(loss: IntervalLoss, scores: np.ndarray, changes: np.ndarray, along: float, length: float) -> float:
    """The minimum on a line, by Newton's method inside a bracket. `along` is w·d and `length` is d·d."""
    step, low, high = 1.0, 0.0, np.inf
    for _ in range(_MAX_LINE_STEPS):
        slope, curvature = _derivatives(loss, scores, changes, step)
        slope += along + step * length
        low, high = (step, high) if slope < 0 else (low, step)
        move = -slope / (curvature + length)
        if abs(move) <= 1e-3 * step:
            return step + move
        step = step + move if low < step + move < high else (low + high) / 2
    return low


class _Iterate(NamedTuple):
    coef: np.ndarray
    gradient: np.ndarray
    scores: np.ndarray
    rows: np.ndarray  # the active ones
    slopes: np.ndarray  # the loss's, at those rows


def _cholesky_solve(matrix: np.ndarray, ridge: float | np.ndarray, right: np.ndarray) -> np.ndarray:
    """Only the lower triangle is read. Rounding can leave huge, dependent columns indefinite, which damping cures."""
    from scipy.linalg.lapack import dposv

    diagonal, damping = require_finite(matrix.diagonal()), _FIRST_DAMPING
    while True:
        system = matrix.copy()
        system.ravel()[:: len(system) + 1] += ridge + damping * np.abs(diagonal)
        _, solution, failure = dposv(system.T, right, overwrite_a=True)
        if not failure:
            return solution
        damping = require_finite(np.array(damping * 100)).item()


@kernel
def _diff_active(rows: np.ndarray, was_active: np.ndarray, changes: np.ndarray) -> tuple[int, int]:
    """List the rows that joined `was_active` at the front of `changes`, and those that left at its back; count each."""
    joined = left = 0
    for row in rows:
        put(was_active, row, get(was_active, row) + 2)
    for row in range(len(was_active)):
        state = get(was_active, row)
        put(changes, joined, row)
        put(changes, len(changes) - 1 - left, row)
        joined, left = joined + (state == 2), left + (state == 1)
        put(was_active, row, state >> 1)
    return joined, left


@kernel
def _add_outer(
    data: np.ndarray, bias: float, rows: np.ndarray, factors: np.ndarray, sign: float, gram: np.ndarray
) -> None:
    columns = data.shape[1]
    for row in rows:
        for column in range(columns + 1):
            weight = sign * factors[row] * (get(data, row * columns + column) if column < columns else bias)
            for other in range(min(column + 1, columns)):
                add(gram, column * (columns + 1) + other, weight * get(data, row * columns + other))
        add(gram, gram.size - 1, sign * factors[row] * bias * bias)


class _ColumnSystem:
    """The Hessian, kept up to date as rows come and go."""

    def __init__(self, design: DesignMatrix, factors: np.ndarray, threads: int) -> None:
        self._design, self._factors, self._threads = design, factors, threads
        self._was_active, self._changes = np.zeros(design.rows, np.uint8), np.empty(design.rows + 1, np.int64)
        self._gram = np.zeros((design.columns + 1, design.columns + 1))
        self._unpadded = np.append(np.arange(design.columns), design.columns + PADDING)

    def _add(self, rows: np.ndarray, sign: float) -> None:
        if len(rows) * (self._gram.size + 30 * len(self._gram)) <= _ROW_BY_ROW_CELLS:
            _add_outer(self._design.data, self._design.bias, rows, self._factors, sign, self._gram)
        else:
            self._gram += sign * self._design.gram(rows, self._factors[rows], self._threads)

    def solve(self, point: _Iterate) -> np.ndarray:
        joined, left = _diff_active(point.rows, self._was_active, self._changes)
        if joined + left >= len(point.rows):
            self._gram[:] = 0
            self._add(point.rows, 1.0)
        else:
            self._add(self._changes[:joined], 1.0)
            self._add(self._changes[len(self._changes) - left :], -1.0)
        direction = self._design.zeros()
        direction[self._unpadded] = _cholesky_solve(self._gram, 1.0, -point.gradient[self._unpadded])
        return direction


class _RowSystem:
    """Newton's step ends at the ridge regression of the active rows on the near ends of their intervals."""

    def __init__(self, design: DesignMatrix, factors: np.ndarray, threads: int) -> None:
        self._design, self._factors, self._threads = design, factors, threads
        rows = np.asarray(design.data, np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            self._products = rows @ rows.T + design.bias**2

    def solve(self, point: _Iterate) -> np.ndarray:
        rows, factors = point.rows, self._factors[point.rows]
        if not len(rows):
            return -point.coef
        ends = point.scores[rows] - point.slopes / factors
        multipliers = _cholesky_solve(self._products[rows][:, rows], 1 / factors, ends)
        return self._design.sum_rows(rows, multipliers, self._threads) - point.coef


def is_narrow(design: DesignMatrix) -> bool:
    return isinstance(design.data, np.ndarray) and design.columns <= min(_FACTOR_TO_SIZE, max(design.rows, 64))


def _truncated_newton(design: DesignMatrix, factors: np.ndarray, threads: int, point: _Iterate) -> np.ndarray:
    rows, factors = point.rows, factors[point.rows]
    scales = 1 + _DIAGONAL_SHARE * require_finite(design.sum_rows(rows, factors, threads, squared=True))

    def hessian_times(direction: np.ndarray) -> np.ndarray:
        return direction + design.sum_rows(rows, factors, threads, times=direction)

    result = conjugate_gradients(hessian_times, -point.gradient, _MAX_CG_STEPS, _CG_TOLERANCE, lambda r: r / scales)
    return result.solution


def _newton_solver(design: DesignMatrix, factors: np.ndarray, threads: int) -> Callable[[_Iterate], np.ndarray]:
    """A function from an iterate to Newton's direction."""
    if is_narrow(design):
        return _ColumnSystem(design, factors, threads).solve
    if isinstance(design.data, np.ndarray) and design.rows <= _FACTOR_TO_SIZE:
        return _RowSystem(design, factors, threads).solve
    return partial(_truncated_newton, design, factors, threads)


@one_blas_thread()
def solve(
    design: DesignMatrix,
    loss: IntervalLoss,
    tolerance: float,
    max_steps: int,
    threads: int,
    start: np.ndarray | None = None,
) -> LinearSolution:
    """Stop after a step that promised to lower the objective by less than `tolerance` / 100 of its value."""
    padding = np.zeros(-design.rows % 8)
    loss = IntervalLoss(*(np.concatenate([part, padding]) for part in loss))
    coef = design.zeros() if start is None else start.copy()
    scores = np.zeros(len(loss.costs)) if start is None else np.concatenate([design.scores(coef, threads), padding])
    rows, slopes = np.empty(design.rows, np.int64), np.empty(design.rows)
    direction_at = _newton_solver(design, 2 * loss.costs, threads)
    steps, converged = 0, False
    while True:
        count, value = _find_active(loss, scores, rows, slopes)
        active = rows[:count]
        if converged or steps == max_steps:
            break
        gradient = require_finite(coef + design.sum_rows(active, slopes[:count], threads))
        if converged := not gradient.any():
            break
        direction = direction_at(_Iterate(coef, gradient, scores, active, slopes[:count]))
        changes = np.concatenate([design.scores(direction, threads), padding])
        step = _line_search(loss, scores, changes, coef @ direction, direction @ direction)
        converged = -(gradient @ direction) / 2 <= max(tolerance / 100, _MIN_TOLERANCE) * (value + coef @ coef / 2)
        coef += step * direction
        scores += step * changes
        steps += 1
    multipliers = np.zeros(design.rows)
    multipliers[active] = -slopes[:count]
    return LinearSolution(coef, multipliers, steps, bool(converged))
