"""The matrix X of a linear model, dense or sparse, as its kernels read it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from foldwise.errors import InputError
from foldwise.runtime.csr import CsrRows, checked_rows, even_spans, rows_of
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import spans

# Costs throughout this engine are rough nanoseconds on one core. They choose methods and cut up work, and since
# they are never measured at run time, a result depends on neither the machine's load nor the thread count.
_TASK_COST = 150_000
_LONGEST_TASK_COST = 100_000_000
_MOST_SHORT_TASKS = 16
_TRANSPOSED_ROWS = 64


def task_count(cost: float, overhead: float = 0) -> int:
    """Into how many tasks to cut work, if each adds `overhead`. Short work gets a power of two, to share evenly."""
    affordable = cost / (_TASK_COST + 8 * overhead)
    count = 1
    while count < _MOST_SHORT_TASKS and affordable >= 2 * count * count:
        count *= 2
    return max(count, int(cost / (_LONGEST_TASK_COST + 8 * overhead)))


@kernel
def _transpose(stored: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    rows, stride = stored.shape
    for first in range(0, rows, _TRANSPOSED_ROWS):
        for place in range(len(columns)):
            for row in range(first, min(first + _TRANSPOSED_ROWS, rows)):
                put(out, place * rows + row, get(stored, row * stride + get(columns, place)))


@dataclass(frozen=True)
class Dense:
    """`stored` is X, or its transpose if `by_column`: float32 or float64, C-ordered and read-only."""

    stored: np.ndarray
    by_column: bool
    shape: tuple[int, int]

    @property
    def matrix(self) -> np.ndarray:
        return self.stored.T if self.by_column else self.stored

    @property
    def read_cost(self) -> float:
        return 0.3 * self.stored.size

    def spans(self, parts: int) -> list[tuple[int, int]]:
        return spans(self.shape[0], -(-self.shape[0] // (8 * parts)) * 8)

    def take_rows(self, rows: np.ndarray) -> "Dense":
        return _dense(self.stored.take(rows, 1).T if self.by_column else self.stored.take(rows, 0))

    def rounded(self) -> "Dense":
        """In float32, unless a value is out of its range."""
        with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            return _dense(self.matrix.astype(np.float32, copy=False))
        return self

    def take_columns(self, columns: np.ndarray) -> "Dense":
        """The result is stored by column."""
        if self.by_column:
            return _dense(self.stored.take(columns, 0).T)
        taken = np.empty((len(columns), self.shape[0]), self.stored.dtype)
        _transpose(self.stored, as_input(columns, np.intp), taken)
        return _dense(taken.T)


@kernel
def _copy_columns(
    rows: CsrRows, places: np.ndarray, values: np.ndarray, indices: np.ndarray, starts: np.ndarray
) -> None:
    """Every cell is written, and counted only if it has a place, so there is no branch to mispredict."""
    count = 0
    for row in range(1, len(starts)):
        for cell in range(get(rows.starts, row - 1), get(rows.starts, row)):
            place = get(places, get(rows.indices, cell))
            put(values, count, get(rows.values, cell))
            put(indices, count, place)
            count += place >= 0
        put(starts, row, count)


@dataclass(frozen=True)
class Sparse:
    rows: CsrRows
    shape: tuple[int, int]

    @cached_property
    def matrix(self) -> Any:
        values, indices, starts = self.rows
        # SciPy would widen the indices to match the starts.
        return scipy.sparse.csr_array(
            (values, indices, starts.astype(np.int32) if len(values) < 2**31 else starts), shape=self.shape
        )

    @property
    def read_cost(self) -> float:
        return 1.2 * len(self.rows.values) + 8 * self.shape[0]

    def spans(self, parts: int) -> list[tuple[int, int]]:
        return even_spans(self.rows.starts, parts)

    def take_rows(self, rows: np.ndarray) -> "Sparse":
        return Sparse(rows_of(self.matrix[rows]), (len(rows), self.shape[1]))

    def take_columns(self, columns: np.ndarray) -> "Sparse":
        places = np.full(self.shape[1], -1, np.int32)
        places[columns] = np.arange(len(columns))
        cells = len(self.rows.values) + 1
        values, indices, starts = np.empty(cells), np.empty(cells, np.int32), np.zeros(self.shape[0] + 1, np.int64)
        _copy_columns(self.rows, places, values, indices, starts)
        taken = CsrRows(as_input(values[: starts[-1]]), as_input(indices[: starts[-1]]), as_input(starts))
        return Sparse(taken, (self.shape[0], len(columns)))


Design = Dense | Sparse


def _dense(matrix: np.ndarray) -> Dense:
    by_column = matrix.shape[1] > 1 and abs(matrix.strides[0]) < abs(matrix.strides[1])
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    return Dense(as_input(matrix.T if by_column else matrix, dtype), by_column, (len(matrix), matrix.shape[1]))


def design_of(matrix: Any, threads: int = 1) -> Design:
    """A view of a two-dimensional array or a SciPy matrix. The first pass of any solver finds NaN and infinity."""
    return _dense(matrix) if isinstance(matrix, np.ndarray) else Sparse(checked_rows(matrix, threads), matrix.shape)


def require_finite(sums: np.ndarray) -> np.ndarray:
    if not np.isfinite(sums).all():
        raise InputError("X contains NaN, infinity or numbers too large to square. Impute, drop or rescale them.")
    return sums
