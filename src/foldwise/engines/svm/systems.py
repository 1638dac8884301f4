"""Newton's direction for a dense linear machine, by factoring a matrix over the table's shorter side."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from foldwise.engines.svm.products import SLACK
from foldwise.engines.svm.table import Table, finite
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put

_FIRST_DAMPING = 1e-14
# Up to this many cells, changing the Hessian a row at a time is quicker than calling BLAS.
_ROW_BY_ROW_CELLS = 400_000


class Point(NamedTuple):
    vector: np.ndarray
    gradient: np.ndarray
    scores: np.ndarray
    rows: np.ndarray  # the active ones
    slopes: np.ndarray  # the loss's, at those rows


def _solve(matrix: np.ndarray, ridge: float | np.ndarray, right: np.ndarray) -> np.ndarray:
    """Only the lower triangle is read. Rounding can leave huge, dependent columns indefinite, which damping cures."""
    diagonal, damping = finite(matrix.diagonal()), _FIRST_DAMPING
    while True:
        system = matrix.copy()
        system.ravel()[:: len(system) + 1] += ridge + damping * np.abs(diagonal)
        _, solution, failure = dposv(system.T, right, overwrite_a=True)
        if not failure:
            return solution
        damping = finite(np.array(damping * 100)).item()


@kernel
def _compare(rows: np.ndarray, holds: np.ndarray, changes: np.ndarray) -> tuple[int, int]:
    """List the rows that joined `holds` at the front of `changes`, and those that left at its back; count each."""
    joined = left = 0
    for row in rows:
        put(holds, row, get(holds, row) + 2)
    for row in range(len(holds)):
        state = get(holds, row)
        put(changes, joined, row)
        put(changes, len(changes) - 1 - left, row)
        joined, left = joined + (state == 2), left + (state == 1)
        put(holds, row, state >> 1)
    return joined, left


@kernel
def _add_outer(
    stored: np.ndarray, bias: float, rows: np.ndarray, factors: np.ndarray, sign: float, gram: np.ndarray
) -> None:
    columns = stored.shape[1]
    for row in rows:
        for column in range(columns + 1):
            weight = sign * factors[row] * (get(stored, row * columns + column) if column < columns else bias)
            for other in range(min(column + 1, columns)):
                add(gram, column * (columns + 1) + other, weight * get(stored, row * columns + other))
        add(gram, gram.size - 1, sign * factors[row] * bias * bias)


class ColumnSystem:
    """The Hessian, kept up to date as rows come and go."""

    def __init__(self, table: Table, factors: np.ndarray, threads: int) -> None:
        self._table, self._factors, self._threads = table, factors, threads
        self._holds, self._changes = np.zeros(table.rows, np.uint8), np.empty(table.rows + 1, np.int64)
        self._gram = np.zeros((table.columns + 1, table.columns + 1))
        self._places = np.append(np.arange(table.columns), table.columns + SLACK)

    def _add(self, rows: np.ndarray, sign: float) -> None:
        if len(rows) * (self._gram.size + 30 * len(self._gram)) <= _ROW_BY_ROW_CELLS:
            _add_outer(self._table.stored, self._table.bias, rows, self._factors, sign, self._gram)
        else:
            self._gram += sign * self._table.gram(rows, self._factors[rows], self._threads)

    def solve(self, point: Point) -> np.ndarray:
        joined, left = _compare(point.rows, self._holds, self._changes)
        if joined + left >= len(point.rows):
            self._gram[:] = 0
            self._add(point.rows, 1.0)
        else:
            self._add(self._changes[:joined], 1.0)
            self._add(self._changes[len(self._changes) - left :], -1.0)
        direction = self._table.zeros()
        direction[self._places] = _solve(self._gram, 1.0, -point.gradient[self._places])
        return direction


class RowSystem:
    """Newton's step ends at the ridge regression of the active rows on the near ends of their intervals."""

    def __init__(self, table: Table, factors: np.ndarray, threads: int) -> None:
        self._table, self._factors, self._threads = table, factors, threads
        rows = np.asarray(table.stored, np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            self._products = rows @ rows.T + table.bias**2

    def solve(self, point: Point) -> np.ndarray:
        rows, factors = point.rows, self._factors[point.rows]
        if not len(rows):
            return -point.vector
        ends = point.scores[rows] - point.slopes / factors
        multipliers = _solve(self._products[rows][:, rows], 1 / factors, ends)
        return self._table.total(rows, multipliers, self._threads) - point.vector
