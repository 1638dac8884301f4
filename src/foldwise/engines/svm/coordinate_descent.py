"""Coordinate descent for linear classifiers, as in LIBLINEAR.

With the L2 penalty it is dual coordinate descent with shrinking (Hsieh and others, 2008).

With the L1 penalty it minimises ‖w‖₁ + Σ cost·max(0, 1 - sign·w·x)² by proximal Newton steps (newGLMNET: Yuan, Ho and
Lin, 2012). Over the rows inside their margin the objective is a lasso, which each step solves roughly before a
backtracking line search. A weight's *violation* is the size of its minimum-norm subgradient.
"""

from typing import NamedTuple

import numpy as np

from foldwise.engines.svm.design import (
    PADDING,
    DesignMatrix,
    RowData,
    add_row,
    add_weighted,
    prefetch_row,
    require_finite,
    row_dot,
)
from foldwise.engines.svm.primal import LinearSolution
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.threads import checkpoint
from foldwise.runtime.vectors import maximum, minimum, select

# A row's record, in half a cache line. RIDGE is 1/(2·cost) for the squared hinge, which has no upper bound.
_MULTIPLIER, _SIGNED_COST, _INVERSE_CURVATURE, _RIDGE = range(4)
_ROWS_AHEAD = 6
_CELLS_PER_CALL = 100_000_000
type _Limits = tuple[float, int, int]  # the tolerance, the most epochs, and about how many rows a call may visit
type _Progress = tuple[int, int, float, float]  # epochs, active rows, and the extremes of the projected gradient
_VIOLATION_SHARE = 0.1  # at which a lasso is left
_MAX_LASSO_EPOCHS = 100
_CELLS_PER_LASSO = 200_000_000
_SHRINK_BELOW_SLOPE = 0.9  # A weight of 0 whose slope is below this is left out of the rest of a lasso.
_SHORTEST_STEP = 1e-9
_FARTHEST_ROW = 30  # in median lengths


class _DualVariables(NamedTuple):
    records: np.ndarray  # (rows, 4) float64
    order: np.ndarray  # int64: the rows with a cost, the active ones first
    coef: np.ndarray


@kernel(inline=True)
def _shuffle(order: np.ndarray, count: int, key: int) -> None:
    for index in range(count - 1, 0, -1):
        other = below(derive(key, index), index + 1)
        order[index], order[other] = get(order, other), get(order, index)


@kernel(inline=True)
def _dual_epoch(
    data: RowData, bias: float, variables: _DualVariables, count: int, pg_max: float, pg_min: float
) -> tuple[int, float, float]:
    """Visit the first `count` rows, and shrink those at a bound whose gradient is beyond the last epoch's range."""
    records, order, coef = variables
    kept, new_max, new_min = 0, -np.inf, np.inf
    for index in range(count):
        later = get(order, min(index + _ROWS_AHEAD, count - 1))
        prefetch_row(data, later)
        prefetch(records, later * 4)
        row = get(order, index)
        value, cost, ridge = records[row, _MULTIPLIER], records[row, _SIGNED_COST], records[row, _RIDGE]
        sign, limit = select(cost > 0, 1.0, -1.0), select(ridge > 0, np.inf, abs(cost))
        gradient = sign * row_dot(data, bias, row, coef) - 1 + ridge * value
        put(order, index, get(order, kept))
        put(order, kept, row)
        kept += not (((value == 0) & (gradient > pg_max)) | ((value == limit) & (gradient < pg_min)))
        projected = select(value == 0, minimum(gradient, 0.0), select(value == limit, maximum(gradient, 0.0), gradient))
        new_max, new_min = maximum(projected, new_max), minimum(projected, new_min)
        if projected != 0:
            moved = minimum(maximum(value - gradient * records[row, _INVERSE_CURVATURE], 0.0), limit)
            records[row, _MULTIPLIER] = moved
            add_row(data, bias, row, (moved - value) * sign, coef)
    return kept, new_max, new_min


@kernel
def _run_epochs(
    data: RowData, bias: float, variables: _DualVariables, progress: _Progress, limits: _Limits, seed: int
) -> tuple[_Progress, bool]:
    """Run epochs from `progress`; give the new progress, and whether it converged."""
    epochs, count, pg_max, pg_min = progress
    (tolerance, max_epochs, visits), order = limits, variables.order
    while epochs < max_epochs and visits > 0:
        is_unshrunk = count == len(order)
        _shuffle(order, count, derive(seed, epochs))
        visits, epochs = visits - count - 1, epochs + 1
        count, pg_max, pg_min = _dual_epoch(data, bias, variables, count, pg_max, pg_min)
        if max(pg_max, 0.0) - min(pg_min, 0.0) <= tolerance:
            if is_unshrunk:
                return (epochs, count, pg_max, pg_min), True
            count, pg_max, pg_min = len(order), np.inf, -np.inf
        pg_max, pg_min = pg_max if pg_max > 0 else np.inf, pg_min if pg_min < 0 else -np.inf
    return (epochs, count, pg_max, pg_min), False


def solve_dual(
    design: DesignMatrix, signed_costs: np.ndarray, squared: bool, tolerance: float, max_epochs: int, seed: int
) -> LinearSolution:
    """The L2 penalty, with the hinge or squared hinge. `signed_costs` is as for `margin_loss`."""
    order, records = np.flatnonzero(signed_costs), aligned_zeros((design.rows, 4), np.float64)
    records[:, _SIGNED_COST] = signed_costs
    records[order, _RIDGE] = 0.5 / np.abs(signed_costs[order]) if squared else 0
    records[:, _INVERSE_CURVATURE] = 1 / np.maximum(design.squared_norms + records[:, _RIDGE], 1e-300)
    coef, progress, converged = design.zeros(), (0, len(order), np.inf, -np.inf), False
    limits = float(tolerance), int(max_epochs), _CELLS_PER_CALL // (design.cells // design.rows + 50) + 1
    variables = _DualVariables(records, order, coef)
    while not converged and progress[0] < max_epochs:
        checkpoint()
        progress, converged = _run_epochs(design.data, design.bias, variables, progress, limits, seed % 2**63)
    return LinearSolution(coef, records[:, _MULTIPLIER] * np.sign(signed_costs), progress[0], converged)


@kernel
def _lasso_epochs(
    columns: RowData, order: np.ndarray, model: tuple[np.ndarray, ...], limits: tuple[float, int], key: int
) -> None:
    """`model` is each column's curvature and weight, then each row's curvature and slope. Weights and slopes move."""
    (curvatures, weights, factors, slopes), (threshold, epochs), count = model, limits, len(order)
    for epoch in range(epochs):
        _shuffle(order, count, derive(key, epoch))
        kept, violation = 0, 0.0
        for index in range(count):
            column = order[kept] = order[index]
            weight, slope = weights[column], row_dot(columns, 0.0, column, slopes)
            violation += abs(slope + np.sign(weight)) if weight else max(abs(slope) - 1, 0.0)
            kept += weight != 0 or abs(slope) > _SHRINK_BELOW_SLOPE
            pull = weight * curvatures[column] - slope
            weights[column] = (pull - np.sign(pull)) / curvatures[column] if abs(pull) > 1 else 0.0
            if weights[column] != weight:
                add_weighted(columns, column, weights[column] - weight, factors, slopes)
        count = kept
        if violation <= threshold:
            return


def _first_violation(design: DesignMatrix, signed_costs: np.ndarray, indices: np.ndarray, threads: int) -> float:
    """With all weights 0. Far rows are shortened, or mending one of them would seem to be nearly all of the work."""
    lengths = np.sqrt(design.squared_norms)
    rows = np.flatnonzero((signed_costs != 0) & (lengths > 0))
    if not len(rows):
        return 0.0
    slopes = 2 * signed_costs[rows] * np.minimum(_FARTHEST_ROW * np.median(lengths[rows]) / lengths[rows], 1)
    return float(np.maximum(np.abs(design.sum_rows(rows, slopes, threads)[indices]) - 1, 0).sum())


def solve_l1(
    design: DesignMatrix, signed_costs: np.ndarray, tolerance: float, max_steps: int, threads: int
) -> LinearSolution:
    """Stops as LIBLINEAR does: the violations' sum has shrunk by `tolerance` times the rarer class's share of rows."""
    signs, costs, indices = np.sign(signed_costs), np.abs(signed_costs), np.append(np.arange(design.columns), -1)
    coef, slack, step, steps = design.zeros(), np.ones(design.rows), 1.0, 0
    share = max(np.minimum((signs > 0).sum(), (signs < 0).sum()), 1) / max(np.abs(signs).sum(), 1)
    threshold = tolerance * share * _first_violation(design, signed_costs, indices, threads)

    def loss(slack: np.ndarray) -> float:
        return float((costs * np.maximum(slack, 0) ** 2).sum())

    while True:
        checkpoint()
        factors, weights = 2 * costs * (slack > 0), coef[indices]
        rows, slopes = np.flatnonzero(factors), np.append(-factors * signs * slack, np.zeros(PADDING + 1))
        gradient = require_finite(design.sum_rows(rows, slopes[rows], threads))[indices]
        violations = np.where(weights == 0, np.maximum(np.abs(gradient) - 1, 0), np.abs(gradient + np.sign(weights)))
        # Only a whole step leaves exact zeros.
        converged = step < _SHORTEST_STEP or (violations.sum() <= threshold and step == 1)
        if converged or steps == max_steps:
            return LinearSolution(coef, -slopes[: design.rows], steps, bool(converged))
        order, proposal = np.flatnonzero((weights != 0) | (np.abs(gradient) > _SHRINK_BELOW_SLOPE)), weights.copy()
        curvatures = require_finite(design.sum_rows(rows, factors[rows], threads, squared=True))[indices]
        limits = _VIOLATION_SHARE * violations.sum(), min(_MAX_LASSO_EPOCHS, _CELLS_PER_LASSO // (design.cells + 1) + 1)
        _lasso_epochs(design.transposed, order, (curvatures, proposal, factors, slopes), limits, steps)
        direction, step, steps = design.zeros(), 1.0, steps + 1
        direction[indices] = move = proposal - weights
        changes, value = signs * design.scores(direction, threads), np.abs(weights).sum() + loss(slack)
        predicted = (gradient * move + np.abs(proposal) - np.abs(weights)).sum()
        while step >= _SHORTEST_STEP:
            if np.abs(weights + step * move).sum() + loss(slack - step * changes) < value + step * predicted / 100:
                coef, slack = coef + step * direction, slack - step * changes
                break
            step /= 2
