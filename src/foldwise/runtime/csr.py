"""Sparse rows that a kernel can trust: every index is in range, and no cell is stored twice."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.errors import InputError
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks

_SOUND, _REPEATED, _BROKEN = range(3)
_CELLS_PER_TASK = 1 << 20


class CsrRows(NamedTuple):
    """Row i holds `values[starts[i]:starts[i + 1]]`, in the columns that `indices` gives, in any order."""

    values: np.ndarray  # float64
    indices: np.ndarray  # int32
    starts: np.ndarray  # int64


def rows_of(matrix: SparseMatrix) -> CsrRows:
    """The arrays of a SciPy CSR matrix that is known to be sound."""
    return CsrRows(
        as_input(matrix.data, np.float64), as_input(matrix.indices, np.int32), as_input(matrix.indptr, np.int64)
    )


def even_spans(starts: np.ndarray, parts: int) -> list[tuple[int, int]]:
    """Up to `parts` runs of rows that hold about as many cells each, and begin at multiples of 8."""
    rows = len(starts) - 1
    if parts <= 1:
        return [(0, rows)]
    cuts = np.searchsorted(starts, starts[-1] * np.arange(1, parts) // parts) // 8 * 8
    edges = sorted({0, *cuts.tolist(), rows})
    return list(pairwise(edges))


@kernel
def _inspect(indices: np.ndarray, starts: np.ndarray, first: int, last: int, seen_in: np.ndarray) -> int:
    verdict = _SOUND
    for row in range(first, last):
        start, stop = get(starts, row), get(starts, row + 1)
        if start == stop:
            continue
        disorder = np.int32(0)
        for cell in range(start + 1, stop):
            disorder = np.int32(disorder | (get(indices, cell) <= get(indices, cell - 1)))
        if not disorder and get(indices, start) >= 0 and get(indices, stop - 1) < len(seen_in):
            continue
        for cell in range(start, stop):
            column = get(indices, cell)
            if not 0 <= column < len(seen_in):
                return _BROKEN
            if get(seen_in, column) == row + 1:
                verdict = _REPEATED
            put(seen_in, column, row + 1)
    return verdict


def checked_rows(matrix: SparseMatrix, threads: int = 1) -> CsrRows:
    """The rows of any SciPy sparse matrix, which is left as it is."""
    count, columns = matrix.shape
    if columns >= 2**31:
        raise InputError(f"X has {columns:,} columns, and the limit is {2**31 - 1:,}. Hash or drop some.")
    matrix = matrix.tocsr()
    _, indices, starts = rows = rows_of(matrix)
    verdict = _BROKEN
    is_whole = len(starts) == count + 1 and starts[0] == 0 and starts[-1] <= min(len(indices), len(rows.values))
    if is_whole and not (starts[1:] < starts[:-1]).any():
        tasks = even_spans(starts, min(threads, 1 + len(indices) // _CELLS_PER_TASK))
        verdict = max(map_tasks(lambda span: _inspect(indices, starts, *span, np.zeros(columns, int)), tasks, threads))
    if verdict == _BROKEN:
        raise InputError("The sparse matrix X has an index out of range. Build it again.")
    if verdict == _REPEATED:
        matrix = type(matrix)(tuple(part.copy() for part in rows), shape=matrix.shape)
        matrix.sum_duplicates()
        return rows_of(matrix)
    return CsrRows(rows.values[: starts[-1]], indices[: starts[-1]], starts)
