"""Products of a table's rows with a vector, for dense and sparse tables alike.

A table is a read-only, C-ordered float32 or float64 array, or `csr.Rows`. Every row has one more column, the constant
`bias`, whose coefficient is a vector's last element. Between the two lie `SLACK` zeros.
"""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload

from foldwise.models.svm.tiles import INLINE
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, prefetch
from foldwise.runtime.vectors import convert, load, load_first, multiply_add, splat, store, total

SLACK = 16
_FETCHED_CELLS = 128
_ROWS_AHEAD = 4


def _dot(table: Any, row: Any, vector: Any) -> Any:
    raise NotImplementedError


def _add(table: Any, row: Any, factor: Any, squared: Any, vector: Any) -> Any:
    raise NotImplementedError


def add_weighted(table: Any, row: Any, factor: Any, weights: Any, vector: Any) -> Any:
    """In compiled code, add a row's cells to `vector`, each times `factor` and its column's weight."""
    raise NotImplementedError


def fetch(table: Any, row: Any) -> Any:
    """In compiled code, start a row on its way to the cache."""
    raise NotImplementedError


@overload(_dot, jit_options=INLINE)
def _dot_for(table: Any, row: Any, vector: Any) -> Any:
    def dense(table: Any, row: Any, vector: Any) -> Any:
        columns, sums = table.shape[1], splat(0.0, 16)
        whole = columns & -16
        for column in range(0, whole, 16):
            values = convert(load(table, row * columns + column, 16), np.float64)
            sums = multiply_add(values, load(vector, column, 16), sums)
        if whole < columns:
            values = convert(load_first(table, row * columns + whole, columns - whole, 16), np.float64)
            sums = multiply_add(values, load(vector, whole, 16), sums)
        return total(sums)

    def sparse(table: Any, row: Any, vector: Any) -> Any:
        start, stop, even, odd = get(table.starts, row), get(table.starts, row + 1), 0.0, 0.0
        for cell in range(start, stop - 1, 2):
            even += get(table.values, cell) * get(vector, get(table.indices, cell))
            odd += get(table.values, cell + 1) * get(vector, get(table.indices, cell + 1))
        if (stop - start) & 1:
            even += get(table.values, stop - 1) * get(vector, get(table.indices, stop - 1))
        return even + odd

    return dense if isinstance(table, types.Array) else sparse


@overload(_add, jit_options=INLINE)
def _add_for(table: Any, row: Any, factor: Any, squared: Any, vector: Any) -> Any:
    def dense(table: Any, row: Any, factor: Any, squared: Any, vector: Any) -> Any:
        columns = table.shape[1]
        for column in range(0, columns, 8):
            if column + 8 <= columns:
                values = convert(load(table, row * columns + column, 8), np.float64)
            else:
                values = convert(load_first(table, row * columns + column, columns - column, 8), np.float64)
            store(vector, column, multiply_add(values * values if squared else values, factor, load(vector, column, 8)))

    def sparse(table: Any, row: Any, factor: Any, squared: Any, vector: Any) -> Any:
        for cell in range(get(table.starts, row), get(table.starts, row + 1)):
            value = get(table.values, cell)
            add(vector, get(table.indices, cell), (value * value if squared else value) * factor)

    return dense if isinstance(table, types.Array) else sparse


@overload(add_weighted, jit_options=INLINE)
def _add_weighted_for(table: Any, row: Any, factor: Any, weights: Any, vector: Any) -> Any:
    def dense(table: Any, row: Any, factor: Any, weights: Any, vector: Any) -> Any:
        for column in range(table.shape[1]):
            add(vector, column, get(table, row * table.shape[1] + column) * factor * get(weights, column))

    def sparse(table: Any, row: Any, factor: Any, weights: Any, vector: Any) -> Any:
        for cell in range(get(table.starts, row), get(table.starts, row + 1)):
            column = get(table.indices, cell)
            add(vector, column, get(table.values, cell) * factor * get(weights, column))

    return dense if isinstance(table, types.Array) else sparse


@overload(fetch, jit_options=INLINE)
def _fetch_for(table: Any, row: Any) -> Any:
    def dense(table: Any, row: Any) -> Any:
        for column in range(0, min(table.shape[1] + 7, _FETCHED_CELLS), 8):
            prefetch(table, row * table.shape[1] + column)

    def sparse(table: Any, row: Any) -> Any:
        start = get(table.starts, row)
        for cell in range(start, min(get(table.starts, row + 1), start + _FETCHED_CELLS), 8):
            prefetch(table.values, cell)
            prefetch(table.indices, cell)

    return dense if isinstance(table, types.Array) else sparse


@kernel(inline=True)
def row_dot(table: Any, bias: float, row: int, vector: np.ndarray) -> float:
    return _dot(table, row, vector) + bias * get(vector, len(vector) - 1)


@kernel(inline=True)
def add_row(table: Any, bias: float, row: int, factor: float, vector: np.ndarray) -> None:
    _add(table, row, factor, False, vector)
    add(vector, len(vector) - 1, bias * factor)


@kernel
def score_rows(table: Any, bias: float, first: int, last: int, vector: np.ndarray, scores: np.ndarray) -> None:
    for row in range(first, last):
        scores[row] = row_dot(table, bias, row, vector)


@kernel
def sum_rows(table: Any, bias: float, rows: Any, factors: Any, squared: bool, vector: Any, sums: Any) -> None:
    """Add each of `rows` (or its squares) times its factor to `sums`; and times its product with `vector`, if given."""
    for place in range(len(rows)):
        fetch(table, get(rows, min(place + _ROWS_AHEAD, len(rows) - 1)))
        row, factor = get(rows, place), get(factors, place)
        if len(vector):
            factor *= row_dot(table, bias, row, vector)
        _add(table, row, factor, squared, sums)
        add(sums, len(sums) - 1, (bias * bias if squared else bias) * factor)
