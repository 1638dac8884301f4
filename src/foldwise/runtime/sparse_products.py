"""The products of every sparse row with every sparse query.

Queries are spread over the lanes of a small dense table, with a line for each column that any of them uses. One pass
over the rows' cells then serves them all, with no branch.
"""

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.runtime.csr import CsrRows, rows_of
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import checkpoint, spans
from foldwise.runtime.vectors import absolute, load, maximum, minimum, multiply_add, splat, store

LANES = 32


@kernel
def _multiply(
    rows: CsrRows, queries: CsrRows, first: int, overlaps: bool, lines: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """Fill the lanes of `out` from `first`. `lines`, each column's line of `table`, is all 0 before and after."""
    last, used = min(first + LANES, len(queries.starts) - 1), 0
    for query in range(first, last):
        for cell in range(queries.starts[query], queries.starts[query + 1]):
            column = get(queries.indices, cell)
            if not get(lines, column):
                used += 1
                put(lines, column, used)
                store(table, used * LANES, splat(0.0, LANES))
            put(table, get(lines, column) * LANES + query - first, get(queries.values, cell))
    for row in range(len(out)):
        sums = splat(0.0, LANES)
        for cell in range(get(rows.starts, row), get(rows.starts, row + 1)):
            value, line = get(rows.values, cell), load(table, get(lines, get(rows.indices, cell)) * LANES, LANES)
            if overlaps:
                sums += absolute(minimum(maximum(line, minimum(value, 0.0)), maximum(value, 0.0)))
            else:
                sums = multiply_add(line, value, sums)
        store(out, row * out.shape[1] + first, sums)
    for cell in range(queries.starts[first], queries.starts[last]):
        put(lines, get(queries.indices, cell), 0)


def sparse_products(rows: SparseMatrix, queries: SparseMatrix, overlaps: bool = False) -> np.ndarray:
    """(rows, queries), from two sound CSR matrices with the same columns.

    With `overlaps`, two cells give the smaller size if their signs agree, and otherwise 0. As a product gives
    (x - q)² = x² + q² - 2·x·q, that gives |x - q| = |x| + |q| - 2·overlap.
    """
    stored, asked, groups = rows_of(rows), rows_of(queries), spans(queries.shape[0], LANES)
    most_lines = min(rows.shape[1], max(asked.starts[last] - asked.starts[first] for first, last in groups))
    lines, table = np.zeros(rows.shape[1], np.int32), aligned_zeros((most_lines + 1, LANES), np.float64)
    out = np.empty((rows.shape[0], len(groups) * LANES))
    for first, _ in groups:
        checkpoint()
        _multiply(stored, asked, first, overlaps, lines, table, out)
    return out[:, : queries.shape[0]]


def row_sums(starts: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each row's sum, of a value for each stored cell."""
    return np.add.reduceat(np.append(cells, 0), starts[:-1]) * (starts[1:] > starts[:-1])
