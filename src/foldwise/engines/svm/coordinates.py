"""Dual coordinate descent for linear classifiers, with shrinking (Hsieh and others, 2008)."""

from typing import Any

import numpy as np

from foldwise.engines.svm.primal import Line
from foldwise.engines.svm.products import add_row, fetch, row_dot
from foldwise.engines.svm.table import Table
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.threads import checkpoint
from foldwise.runtime.vectors import maximum, minimum, select

# A row's record, in half a cache line. RIDGE is 1/(2·cost) for the squared hinge, which has no upper bound.
_MULTIPLIER, _SIGNED_COST, _INVERSE_CURVATURE, _RIDGE = range(4)
_ROWS_AHEAD = 6
_CELLS_PER_CALL = 100_000_000


@kernel(inline=True)
def shuffle(order: np.ndarray, count: int, key: int) -> None:
    for place in range(count - 1, 0, -1):
        other = below(derive(key, place), place + 1)
        order[place], order[other] = get(order, other), get(order, place)


@kernel(inline=True)
def _epoch(
    table: Any, bias: float, records: Any, order: Any, count: int, vector: Any, top: float, bottom: float
) -> Any:
    """Visit the first `count` rows. Those that press on a bound harder than any pressed last time leave the order."""
    kept, new_top, new_bottom = 0, -np.inf, np.inf
    for place in range(count):
        later = get(order, min(place + _ROWS_AHEAD, count - 1))
        fetch(table, later)
        prefetch(records, later * 4)
        row = get(order, place)
        value, cost, ridge = records[row, _MULTIPLIER], records[row, _SIGNED_COST], records[row, _RIDGE]
        sign, limit = select(cost > 0, 1.0, -1.0), select(ridge > 0, np.inf, abs(cost))
        slope = sign * row_dot(table, bias, row, vector) - 1 + ridge * value
        put(order, place, get(order, kept))
        put(order, kept, row)
        kept += not (((value == 0) & (slope > top)) | ((value == limit) & (slope < bottom)))
        projected = select(value == 0, minimum(slope, 0.0), select(value == limit, maximum(slope, 0.0), slope))
        new_top, new_bottom = maximum(projected, new_top), minimum(projected, new_bottom)
        if projected != 0:
            moved = minimum(maximum(value - slope * records[row, _INVERSE_CURVATURE], 0.0), limit)
            records[row, _MULTIPLIER] = moved
            add_row(table, bias, row, (moved - value) * sign, vector)
    return kept, new_top, new_bottom


@kernel
def _descend(
    table: Any, bias: float, records: Any, order: Any, vector: Any, progress: Any, limits: Any, seed: int
) -> Any:
    """Run epochs from `progress`, which is (epochs, rows in play, top, bottom), for about `visits` rows."""
    epochs, count, top, bottom = progress
    tolerance, max_epochs, visits = limits
    while epochs < max_epochs and visits > 0:
        is_whole = count == len(order)
        shuffle(order, count, derive(seed, epochs))
        visits, epochs = visits - count - 1, epochs + 1
        count, top, bottom = _epoch(table, bias, records, order, count, vector, top, bottom)
        if max(top, 0.0) - min(bottom, 0.0) <= tolerance:
            if is_whole:
                return (epochs, count, top, bottom), True
            count, top, bottom = len(order), np.inf, -np.inf
        top, bottom = top if top > 0 else np.inf, bottom if bottom < 0 else -np.inf
    return (epochs, count, top, bottom), False


def solve(table: Table, signed_costs: np.ndarray, squared: bool, tolerance: float, max_epochs: int, seed: int) -> Line:
    """`signed_costs` is each row's cost, negated for the negative class."""
    order, records = np.flatnonzero(signed_costs), aligned_zeros((table.rows, 4), np.float64)
    records[:, _SIGNED_COST] = signed_costs
    records[order, _RIDGE] = 0.5 / np.abs(signed_costs[order]) if squared else 0
    records[:, _INVERSE_CURVATURE] = 1 / np.maximum(table.squared_lengths + records[:, _RIDGE], 1e-300)
    vector, progress, converged = table.zeros(), (0, len(order), np.inf, -np.inf), False
    limits = float(tolerance), int(max_epochs), _CELLS_PER_CALL // (table.cells // table.rows + 50) + 1
    while not converged and progress[0] < max_epochs:
        checkpoint()
        progress, converged = _descend(table.stored, table.bias, records, order, vector, progress, limits, seed % 2**63)
    return Line(vector, records[:, _MULTIPLIER] * np.sign(signed_costs), progress[0], converged)
