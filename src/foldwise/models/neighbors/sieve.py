"""Search by matrix products, for rows that are sparse, or so wide that the integer grid is too coarse to part them.

A reduced distance is about own + own' - 2·product. Rounding moves that by less than a known share of own + own', which
bounds it on both sides. Only rows whose lower bound is within the k-th least upper bound are measured exactly.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import overload

from foldwise.models.neighbors.distance import extend
from foldwise.models.neighbors.grid import Grid
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.csr import rows_of
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get
from foldwise.runtime.shortlist import NO_ROW, push_if_smaller, sort_ascending
from foldwise.runtime.sparse_products import row_sums, sparse_products
from foldwise.runtime.threads import checkpoint, map_tasks, spans

_QUERIES_PER_TASK = 256
_ROWS_PER_BLOCK = 2048
_CACHED_CELLS = 32_768
_LARGEST_OWN = 1e36  # Beyond this, a float32 product could overflow.


class Rough(NamedTuple):
    """Rows as they are multiplied. An own term of NaN bounds nothing, so its row is always measured."""

    values: Any
    own: np.ndarray


def roughen(rows: Any, power: float, grid: Grid | None) -> Rough:
    """Dense rows are centred and scaled as on the grid, in float32. Sparse ones have no grid, and stay as they are."""
    with np.errstate(over="ignore", invalid="ignore"):
        if grid is None:
            return Rough(rows, row_sums(rows.indptr, np.abs(rows.data) ** power))
        values = np.empty(rows.shape, np.float32)
        for first, last in spans(len(rows), _CACHED_CELLS // rows.shape[1] + 1):
            np.multiply(rows[first:last] - grid.centre, grid.scale, out=values[first:last], casting="same_kind")
        own = np.einsum("ij,ij->i", values, values).astype(np.float64)
    return Rough(values, np.where(own < _LARGEST_OWN, own, np.nan))


def _reduced(power: float, rows: Any, row: int, queries: Any, query: int) -> float:
    """In compiled code, the exact reduced distance."""
    raise NotImplementedError


@overload(_reduced, jit_options={"_nrt": False, "no_cpython_wrapper": True})
def _reduced_for(power: Any, rows: Any, row: Any, queries: Any, query: Any) -> Any:
    def dense(power: Any, rows: Any, row: Any, queries: Any, query: Any) -> Any:
        columns, reduced = rows.shape[1], 0.0
        for column in range(columns):
            reduced = extend(2.0, reduced, get(rows, row * columns + column) - get(queries, query * columns + column))
        return reduced

    def sparse(power: Any, rows: Any, row: Any, queries: Any, query: Any) -> Any:
        own, own_end = rows.starts[row], rows.starts[row + 1]
        other, other_end, reduced = queries.starts[query], queries.starts[query + 1], 0.0
        while own < own_end or other < other_end:
            own_column = get(rows.indices, own) if own < own_end else NO_ROW
            other_column = get(queries.indices, other) if other < other_end else NO_ROW
            gap = get(rows.values, own) if own_column <= other_column else 0.0
            gap -= get(queries.values, other) if other_column <= own_column else 0.0
            reduced = extend(power, reduced, gap)
            own, other = own + (own_column <= other_column), other + (other_column <= own_column)
        return reduced

    return dense if isinstance(rows, types.Array) else sparse


@kernel
def _lower_bars(products: np.ndarray, own: np.ndarray, asked: np.ndarray, bars: np.ndarray, lists: Any) -> None:
    """`lists` is each query's shortlist of upper bounds, and its bar is the largest of them."""
    (uppers, places), count = lists, lists[0].shape[1]
    for row in range(len(own)):
        for query in range(len(asked)):
            upper = get(own, row) + get(asked, query) - 2 * get(products, row * len(asked) + query)
            if upper < get(bars, query):
                push_if_smaller(uppers, places, query * count, count, upper, row)
                bars[query] = get(uppers, query * count)


@kernel
def _measure(products: Any, own: Any, asked: Any, bars: Any, first: int, exact: Any, found: Any) -> None:
    (power, rows, queries), (distances, nearest), count = exact, found, found[0].shape[1]
    for row in range(len(own)):
        for query in range(len(asked)):
            lower = get(own, row) + get(asked, query) - 2 * get(products, row * len(asked) + query)
            # Rows come in order, so none can take the place of one at no distance.
            if not lower > get(bars, query) and get(distances, query * count) > 0:
                reduced = _reduced(power, rows, first + row, queries, query)
                push_if_smaller(distances, nearest, query * count, count, reduced, first + row)


@kernel
def _sort(distances: np.ndarray, nearest: np.ndarray) -> None:
    for query in range(len(distances)):
        sort_ascending(distances, nearest, query * distances.shape[1], distances.shape[1])


@one_blas_thread()
def search(rough: Rough, grid: Grid | None, power: float, rows: Any, queries: Any, count: int, threads: int) -> Any:
    """Reduced distances and rows of the nearest. The power is 2, or for sparse rows 1 or 2."""
    size, kind = queries.shape[0], np.finfo(rough.values.dtype)
    distances, nearest = np.full((size, count), np.inf), np.full((size, count), NO_ROW)
    slack, stored = float(kind.eps) * (rows.shape[1] + 8), rows_of if grid is None else as_input
    underflow = float(kind.tiny) * rows.shape[1]

    def answer(span: tuple[int, int]) -> None:
        part = slice(*span)
        asked, found = roughen(queries[part], power, grid), (distances[part], nearest[part])
        bars, lists = np.full(len(asked.own), np.inf), (found[0].copy(), found[1].copy())
        exact = power, stored(rows), stored(queries[part])
        for first, last in spans(rows.shape[0], _ROWS_PER_BLOCK):
            checkpoint()
            block, own = rough.values[first:last], rough.own[first:last]
            if grid is None:
                products = np.ascontiguousarray(sparse_products(block, asked.values, overlaps=power == 1))
            else:
                with np.errstate(over="ignore", invalid="ignore"):
                    products = block @ asked.values.T
            _lower_bars(products, own * (1 + slack), asked.own * (1 + slack) + underflow, bars, lists)
            _measure(products, own * (1 - slack), asked.own * (1 - slack) - underflow, bars, first, exact, found)
        _sort(*found)

    map_tasks(answer, spans(size, min(_QUERIES_PER_TASK, -(-size // threads))), threads)
    return distances, nearest
