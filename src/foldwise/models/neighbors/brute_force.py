"""Brute-force search by matrix products (GEMM), for rows that are sparse, or too wide for scalar quantisation to part.

A reduced distance is about norm + norm' - 2·product, with reduced norms. Rounding moves that by less than a known share
of the norms, which bounds it on both sides. Only rows whose lower bound is within the k-th least upper bound are
re-ranked by their exact distance.
"""

from collections.abc import Callable

import numpy as np
from numba.core import types
from numba.extending import overload

from foldwise.annotations import Kernel, MatrixLike
from foldwise.models.neighbors.distance import Heaps, extend
from foldwise.models.neighbors.quantizer import fit_quantizer
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.csr import CsrRows, rows_of
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get
from foldwise.runtime.shortlist import NO_ROW, push_if_smaller, sort_ascending
from foldwise.runtime.sparse_products import row_sums, sparse_products
from foldwise.runtime.threads import checkpoint, map_tasks, spans

_QUERIES_PER_TASK = 256
_ROWS_PER_BLOCK = 2048
_CACHED_CELLS = 32_768
_LARGEST_NORM = 1e36  # Beyond this, a float32 product could overflow.

type _Stored = np.ndarray | CsrRows
type _Block = tuple[np.ndarray, np.ndarray, np.ndarray]  # (rows, queries) products, and the norms of each side


def _reduced(power: types.Float, rows: types.Type, *_: types.Type) -> Callable[..., float]:
    """In compiled code, the exact reduced distance. Given Numba types, this chooses the code for them."""

    def dense(power: float, rows: np.ndarray, row: int, queries: np.ndarray, query: int) -> float:
        columns, reduced = rows.shape[1], 0.0
        for column in range(columns):
            reduced = extend(2.0, reduced, get(rows, row * columns + column) - get(queries, query * columns + column))
        return reduced

    def sparse(power: float, rows: CsrRows, row: int, queries: CsrRows, query: int) -> float:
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


_reduced_distance: Kernel = overload(_reduced, {"_nrt": False, "no_cpython_wrapper": True}, strict=False)(_reduced)


@kernel
def _tighten(block: _Block, thresholds: np.ndarray, heaps: Heaps) -> None:
    """`heaps` is each query's heap of upper bounds, and its threshold is the largest of them."""
    (products, norms, query_norms), (uppers, indices), count = block, heaps, heaps[0].shape[1]
    for row in range(len(norms)):
        for query in range(len(query_norms)):
            upper = get(norms, row) + get(query_norms, query) - 2 * get(products, row * len(query_norms) + query)
            if upper < get(thresholds, query):
                push_if_smaller(uppers, indices, query * count, count, upper, row)
                thresholds[query] = get(uppers, query * count)


@kernel
def _rerank(
    block: _Block, thresholds: np.ndarray, first: int, exact: tuple[float, _Stored, _Stored], found: Heaps
) -> None:
    products, norms, query_norms = block
    (power, rows, queries), (distances, nearest), count = exact, found, found[0].shape[1]
    for row in range(len(norms)):
        for query in range(len(query_norms)):
            lower = get(norms, row) + get(query_norms, query) - 2 * get(products, row * len(query_norms) + query)
            # Rows come in order, so none can displace one at no distance.
            if not lower > get(thresholds, query) and get(distances, query * count) > 0:
                reduced = _reduced_distance(power, rows, first + row, queries, query)
                push_if_smaller(distances, nearest, query * count, count, reduced, first + row)


@kernel
def _sort(distances: np.ndarray, nearest: np.ndarray) -> None:
    for query in range(len(distances)):
        sort_ascending(distances, nearest, query * distances.shape[1], distances.shape[1])


class BruteForce:
    """The power is 2, or for sparse rows 1 or 2."""

    def __init__(self, rows: MatrixLike, power: float) -> None:
        self._rows, self._power = rows, power
        self._quantizer = fit_quantizer(rows, power) if isinstance(rows, np.ndarray) else None
        self._values, self._norms = self._prepare(rows)

    def _prepare(self, rows: MatrixLike) -> tuple[MatrixLike, np.ndarray]:
        """Rows to multiply (if dense, centred and scaled in float32), and their norms. NaN bounds nothing."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self._quantizer is None:
                return rows, row_sums(rows.indptr, np.abs(rows.data) ** self._power)
            values, (centre, scale, *_) = np.empty(rows.shape, np.float32), self._quantizer
            for first, last in spans(len(rows), _CACHED_CELLS // rows.shape[1] + 1):
                np.multiply(rows[first:last] - centre, scale, out=values[first:last], casting="same_kind")
            norms = np.einsum("ij,ij->i", values, values).astype(np.float64)
        return values, np.where(norms < _LARGEST_NORM, norms, np.nan)

    @one_blas_thread()
    def search(self, queries: MatrixLike, count: int, threads: int) -> Heaps:
        """Reduced distances and rows of the nearest."""
        rows, size, kind = self._rows, queries.shape[0], np.finfo(self._values.dtype)
        distances, nearest = np.full((size, count), np.inf), np.full((size, count), NO_ROW)
        slack, underflow = float(kind.eps) * (rows.shape[1] + 8), float(kind.tiny) * rows.shape[1]
        stored = rows_of if self._quantizer is None else as_input

        def answer(span: tuple[int, int]) -> None:
            part = slice(*span)
            (values, query_norms), found = self._prepare(queries[part]), (distances[part], nearest[part])
            above, below = query_norms * (1 + slack) + underflow, query_norms * (1 - slack) - underflow
            thresholds, heaps = np.full(len(query_norms), np.inf), (found[0].copy(), found[1].copy())
            exact = self._power, stored(rows), stored(queries[part])
            for first, last in spans(rows.shape[0], _ROWS_PER_BLOCK):
                checkpoint()
                block, norms = self._values[first:last], self._norms[first:last]
                if self._quantizer is None:
                    products = np.ascontiguousarray(sparse_products(block, values, overlaps=self._power == 1))
                else:
                    with np.errstate(over="ignore", invalid="ignore"):
                        products = block @ values.T
                _tighten((products, norms * (1 + slack), above), thresholds, heaps)
                _rerank((products, norms * (1 - slack), below), thresholds, first, exact, found)
            _sort(*found)

        map_tasks(answer, spans(size, min(_QUERIES_PER_TASK, -(-size // threads))), threads)
        return distances, nearest
