"""Newton's method for linear machines with a squared loss (Keerthi and DeCoste, 2005).

    minimise ½‖w‖² + Σ cost·(the distance from w·x to the row's interval)²

The interval is [1, ∞) or (-∞, -1] for a class, and the target ± ε for a regression. The objective is piecewise
quadratic, with a Hessian over the *active* rows, which are those outside their interval.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from foldwise.engines.svm.systems import ColumnSystem, Point, RowSystem
from foldwise.engines.svm.table import Table, finite
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.vectors import load, maximum, minimum, select, splat, total

_FACTOR_TO_SIZE = 640
_RESIDUAL_SHARE = 0.1  # of the gradient, at which conjugate gradients stop
_DIAGONAL_SHARE = 0.01  # of the Hessian's diagonal in the preconditioner; the rest is the identity, as in LIBLINEAR
_MAX_CONJUGATE_STEPS = 500
_MAX_LINE_STEPS = 30
_FINEST_SHARE = 1e-20


class Intervals(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    costs: np.ndarray


class Line(NamedTuple):
    vector: np.ndarray  # in the table's layout
    multipliers: np.ndarray  # signed, for each row; at the optimum, the vector is the rows' sum with these weights
    steps: int
    converged: bool


@kernel
def _find_active(loss: Intervals, scores: np.ndarray, rows: np.ndarray, slopes: np.ndarray) -> tuple[int, float]:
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
def _derivatives(loss: Intervals, scores: np.ndarray, changes: np.ndarray, step: float) -> tuple[float, float]:
    """The loss's slope and curvature along a line. The arrays' length is a multiple of 8."""
    slope = curvature = splat(0.0, 8)
    for row in range(0, len(scores), 8):
        change = load(changes, row, 8)
        score, weighted = load(scores, row, 8) + change * step, load(loss.costs, row, 8) * change
        excess = score - minimum(maximum(score, load(loss.low, row, 8)), load(loss.high, row, 8))
        slope, curvature = slope + weighted * excess, curvature + select(excess != 0.0, weighted * change, 0.0)
    return 2 * total(slope), 2 * total(curvature)


@kernel
def _best_step(loss: Intervals, scores: np.ndarray, changes: np.ndarray, along: float, length: float) -> float:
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


def _conjugate_gradients(
    table: Table, rows: np.ndarray, factors: np.ndarray, gradient: np.ndarray, threads: int
) -> np.ndarray:
    scales = 1 + _DIAGONAL_SHARE * finite(table.total(rows, factors, threads, squared=True))
    solution, residual, direction = table.zeros(), -gradient, -gradient / scales
    size = first_size = residual @ direction
    for _ in range(_MAX_CONJUGATE_STEPS):
        image = direction + table.total(rows, factors, threads, times=direction)
        step = size / (direction @ image)
        solution += step * direction
        residual -= step * image
        scaled, previous = residual / scales, size
        size = residual @ scaled
        if size <= _RESIDUAL_SHARE**2 * first_size:
            break
        direction = scaled + size / previous * direction
    return solution


def is_narrow(table: Table) -> bool:
    return isinstance(table.stored, np.ndarray) and table.columns <= min(_FACTOR_TO_SIZE, max(table.rows, 64))


def _directions(table: Table, factors: np.ndarray, threads: int) -> Callable[..., np.ndarray]:
    """A function from the active rows and the gradient to Newton's direction."""
    if is_narrow(table):
        return ColumnSystem(table, factors, threads).solve
    if isinstance(table.stored, np.ndarray) and table.rows <= _FACTOR_TO_SIZE:
        return RowSystem(table, factors, threads).solve
    return lambda point: _conjugate_gradients(table, point.rows, factors[point.rows], point.gradient, threads)


@one_blas_thread()
def solve(
    table: Table, loss: Intervals, tolerance: float, max_steps: int, threads: int, start: np.ndarray | None = None
) -> Line:
    """Stop after a step that promised to lower the objective by less than `tolerance` / 100 of its value."""
    padding = np.zeros(-table.rows % 8)
    loss = Intervals(*(np.concatenate([part, padding]) for part in loss))
    vector = table.zeros() if start is None else start.copy()
    scores = np.zeros(len(loss.costs)) if start is None else np.concatenate([table.scores(vector, threads), padding])
    rows, slopes = np.empty(table.rows, np.int64), np.empty(table.rows)
    direction_at = _directions(table, 2 * loss.costs, threads)
    steps, converged = 0, False
    while True:
        count, value = _find_active(loss, scores, rows, slopes)
        active = rows[:count]
        if converged or steps == max_steps:
            break
        gradient = finite(vector + table.total(active, slopes[:count], threads))
        if converged := not gradient.any():
            break
        direction = direction_at(Point(vector, gradient, scores, active, slopes[:count]))
        changes = np.concatenate([table.scores(direction, threads), padding])
        step = _best_step(loss, scores, changes, vector @ direction, direction @ direction)
        converged = -(gradient @ direction) / 2 <= max(tolerance / 100, _FINEST_SHARE) * (value + vector @ vector / 2)
        vector += step * direction
        scores += step * changes
        steps += 1
    multipliers = np.zeros(table.rows)
    multipliers[active] = -slopes[:count]
    return Line(vector, multipliers, steps, bool(converged))
