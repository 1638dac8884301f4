"""Linear classifiers with an L1 penalty, which selects columns: minimise ‖w‖₁ + Σ cost·max(0, 1 - sign·w·x)².

Over the rows that are inside their margin, that is a lasso. Each Newton step solves it roughly, by coordinate descent,
and moves toward the answer (Yuan, Ho and Lin, 2012). A weight's *violation* is its objective's least slope.
"""

from typing import Any

import numpy as np

from foldwise.engines.svm.coordinates import shuffle
from foldwise.engines.svm.primal import Line
from foldwise.engines.svm.products import SLACK, add_weighted, row_dot
from foldwise.engines.svm.table import Table, finite
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import derive
from foldwise.runtime.threads import checkpoint

_VIOLATION_SHARE = 0.1  # at which a lasso is left
_MAX_SWEEPS = 100
_CELLS_PER_CALL = 200_000_000
_SURE_SLOPE = 0.9  # A weight of 0 whose slope is below this sits out the rest of a lasso.
_SHORTEST_STEP = 1e-9
_FARTHEST_ROW = 30  # in median lengths


@kernel
def _sweep(columns: Any, order: Any, curvatures: Any, weights: Any, rows: Any, limits: Any, key: int) -> None:
    """`rows` is each row's curvature, and the slope of its loss, which is kept up to date."""
    (factors, slopes), (enough, sweeps), count = rows, limits, len(order)
    for sweep in range(sweeps):
        shuffle(order, count, derive(key, sweep))
        kept, violation = 0, 0.0
        for place in range(count):
            column = order[kept] = order[place]
            weight, slope = weights[column], row_dot(columns, 0.0, column, slopes)
            violation += abs(slope + np.sign(weight)) if weight else max(abs(slope) - 1, 0.0)
            kept += weight != 0 or abs(slope) > _SURE_SLOPE
            pull = weight * curvatures[column] - slope
            weights[column] = (pull - np.sign(pull)) / curvatures[column] if abs(pull) > 1 else 0.0
            if weights[column] != weight:
                add_weighted(columns, column, weights[column] - weight, factors, slopes)
        count = kept
        if violation <= enough:
            return


def _first_violation(table: Table, signed_costs: np.ndarray, places: np.ndarray, threads: int) -> float:
    """With all weights 0. Far rows are shortened, or mending one of them would seem to be nearly all of the work."""
    lengths = np.sqrt(table.squared_lengths)
    rows = np.flatnonzero((signed_costs != 0) & (lengths > 0))
    if not len(rows):
        return 0.0
    slopes = 2 * signed_costs[rows] * np.minimum(_FARTHEST_ROW * np.median(lengths[rows]) / lengths[rows], 1)
    return float(np.maximum(np.abs(table.total(rows, slopes, threads)[places]) - 1, 0).sum())


def solve(table: Table, signed_costs: np.ndarray, tolerance: float, max_steps: int, threads: int) -> Line:
    """Stops as LIBLINEAR does: the violations' sum has shrunk by `tolerance` times the rarer side's share of rows."""
    signs, costs, places = np.sign(signed_costs), np.abs(signed_costs), np.append(np.arange(table.columns), -1)
    vector, slack, step, steps = table.zeros(), np.ones(table.rows), 1.0, 0
    share = max(np.minimum((signs > 0).sum(), (signs < 0).sum()), 1) / max(np.abs(signs).sum(), 1)
    enough = tolerance * share * _first_violation(table, signed_costs, places, threads)

    def loss(slack: np.ndarray) -> float:
        return float((costs * np.maximum(slack, 0) ** 2).sum())

    while True:
        checkpoint()
        factors, weights = 2 * costs * (slack > 0), vector[places]
        rows, slopes = np.flatnonzero(factors), np.append(-factors * signs * slack, np.zeros(SLACK + 1))
        gradient = finite(table.total(rows, slopes[rows], threads))[places]
        violation = np.where(
            weights == 0, np.maximum(np.abs(gradient) - 1, 0), np.abs(gradient + np.sign(weights))
        ).sum()
        # Only a whole step leaves exact zeros.
        converged = step < _SHORTEST_STEP or (violation <= enough and step == 1)
        if converged or steps == max_steps:
            return Line(vector, -slopes[: table.rows], steps, bool(converged))
        order, goal = np.flatnonzero((weights != 0) | (np.abs(gradient) > _SURE_SLOPE)), weights.copy()
        curvatures = finite(table.total(rows, factors[rows], threads, squared=True))[places]
        limits = _VIOLATION_SHARE * violation, min(_MAX_SWEEPS, _CELLS_PER_CALL // (table.cells + 1) + 1)
        _sweep(table.by_column, order, curvatures, goal, (factors, slopes), limits, steps)
        direction, step, steps = table.zeros(), 1.0, steps + 1
        direction[places] = move = goal - weights
        changes, value = signs * table.scores(direction, threads), np.abs(weights).sum() + loss(slack)
        promise = (gradient * move + np.abs(goal) - np.abs(weights)).sum()
        while step >= _SHORTEST_STEP:
            if np.abs(weights + step * move).sum() + loss(slack - step * changes) < value + step * promise / 100:
                vector, slack = vector + step * direction, slack - step * changes
                break
            step /= 2
