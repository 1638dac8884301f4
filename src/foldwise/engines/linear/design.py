"""The design matrix X, dense or sparse, as the kernels read it, and the means and variances of its columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import batched

import numpy as np
import scipy.sparse

from foldwise.annotations import SparseMatrix
from foldwise.errors import InputError
from foldwise.runtime.csr import CsrRows, checked_rows, even_spans, rows_of
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import convert, load_first, splat, total

type Precision = type[np.float32] | type[np.float64]
type Rows = np.ndarray | range

# Costs throughout this engine are rough nanoseconds on one core. They choose methods and cut up work, and since
# they are never measured at run time, a result depends on neither the machine's load nor the thread count.
_TASK_COST = 150_000
_LONGEST_TASK_COST = 100_000_000
_MOST_SHORT_TASKS = 16
_TRANSPOSED_ROWS = 64
_SAMPLED_ROWS = 32
# A mean this many deviations from 0 is an offset. Sparse columns are squared uncentred, so they bear less.
_DENSE_OFFSET, _SPARSE_OFFSET = 1000, 30


def task_count(cost: float, overhead: float = 0) -> int:
    """Into how many tasks to cut work, if each adds `overhead`. Short work gets a power of two, to share evenly."""
    affordable = cost / (_TASK_COST + 8 * overhead)
    count = 1
    while count < _MOST_SHORT_TASKS and affordable >= 2 * count * count:
        count *= 2
    return max(count, int(cost / (_LONGEST_TASK_COST + 8 * overhead)))


def sum_tasks[Task](
    function: Callable[[Task], np.ndarray], tasks: Sequence[Task], wave: int, threads: int
) -> np.ndarray:
    """The float64 sum of the results, in order. Only `wave` of them are held at a time, which bounds the memory."""
    parts = (part for some in batched(tasks, wave) for part in map_tasks(function, some, threads))
    result = np.ascontiguousarray(next(parts), np.float64)
    for part in parts:
        with np.errstate(all="ignore"):
            result += part
    return result


@kernel
def _transpose(stored: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    rows, stride = stored.shape
    for first in range(0, rows, _TRANSPOSED_ROWS):
        for index in range(len(columns)):
            for row in range(first, min(first + _TRANSPOSED_ROWS, rows)):
                put(out, index * rows + row, get(stored, row * stride + get(columns, index)))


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
    rows: CsrRows, positions: np.ndarray, values: np.ndarray, indices: np.ndarray, starts: np.ndarray
) -> None:
    """Every cell is written, and counted only if it has a position, so there is no branch to mispredict."""
    count = 0
    for row in range(1, len(starts)):
        for cell in range(get(rows.starts, row - 1), get(rows.starts, row)):
            index = get(positions, get(rows.indices, cell))
            put(values, count, get(rows.values, cell))
            put(indices, count, index)
            count += index >= 0
        put(starts, row, count)


@dataclass(frozen=True)
class Sparse:
    rows: CsrRows
    shape: tuple[int, int]

    @cached_property
    def matrix(self) -> SparseMatrix:
        values, indices, starts = self.rows
        # SciPy would widen the indices to match the starts.
        starts = starts.astype(np.int32) if len(values) < 2**31 else starts
        return scipy.sparse.csr_array((values, indices, starts), shape=self.shape)

    @property
    def read_cost(self) -> float:
        return 1.2 * len(self.rows.values) + 8 * self.shape[0]

    def spans(self, parts: int) -> list[tuple[int, int]]:
        return even_spans(self.rows.starts, parts)

    def take_rows(self, rows: np.ndarray) -> "Sparse":
        return Sparse(rows_of(self.matrix[rows]), (len(rows), self.shape[1]))

    def take_columns(self, columns: np.ndarray) -> "Sparse":
        positions = np.full(self.shape[1], -1, np.int32)
        positions[columns] = np.arange(len(columns))
        cells = len(self.rows.values) + 1
        values, indices, starts = np.empty(cells), np.empty(cells, np.int32), np.zeros(self.shape[0] + 1, np.int64)
        _copy_columns(self.rows, positions, values, indices, starts)
        taken = CsrRows(as_input(values[: starts[-1]]), as_input(indices[: starts[-1]]), as_input(starts))
        return Sparse(taken, (self.shape[0], len(columns)))


type Design = Dense | Sparse


def _dense(matrix: np.ndarray) -> Dense:
    by_column = matrix.shape[1] > 1 and abs(matrix.strides[0]) < abs(matrix.strides[1])
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    return Dense(as_input(matrix.T if by_column else matrix, dtype), by_column, (len(matrix), matrix.shape[1]))


def design_of(matrix: np.ndarray | SparseMatrix, threads: int = 1) -> Design:
    """A view of a two-dimensional array or a SciPy matrix. The first pass of any solver finds NaN and infinity."""
    return _dense(matrix) if isinstance(matrix, np.ndarray) else Sparse(checked_rows(matrix, threads), matrix.shape)


def require_finite(sums: np.ndarray) -> np.ndarray:
    if not np.isfinite(sums).all():
        raise InputError("X contains NaN, infinity or numbers too large to square. Impute, drop or rescale them.")
    return sums


@kernel
def _sum_dense(
    stored: np.ndarray, by_column: bool, first: int, last: int, weight: np.ndarray, shift: np.ndarray, out: np.ndarray
) -> None:
    columns, stride = len(shift), stored.shape[1]
    if by_column:
        for column in range(columns):
            plain = squared = splat(0.0, 8)
            for row in range(first, last, 8):
                left = min(last - row, 8)
                values = convert(load_first(stored, column * stride + row, left, 8), np.float64) - get(shift, column)
                weighted = load_first(weight, row, left, 8) * values
                plain, squared = plain + weighted, squared + weighted * values
            out[0, column], out[1, column] = total(plain), total(squared)
        return
    for row in range(first, last):
        times = get(weight, row)
        for column in range(columns):
            value = get(stored, row * stride + column) - get(shift, column)
            add(out, column, times * value)
            add(out, columns + column, times * value * value)


@kernel
def _sum_sparse(rows: CsrRows, first: int, last: int, weight: np.ndarray, out: np.ndarray) -> None:
    for row in range(first, last):
        times = get(weight, row)
        for cell in range(get(rows.starts, row), get(rows.starts, row + 1)):
            column, value = get(rows.indices, cell), get(rows.values, cell)
            add(out, 2 * column, times * value)
            add(out, 2 * column + 1, times * value * value)


def rough_means(sample: np.ndarray) -> np.ndarray:
    """Roughly the means of the columns of a few rows, and exactly the value of a constant column."""
    with np.errstate(all="ignore"):
        return sample[0] + np.subtract(sample, sample[0], dtype=np.float64).sum(axis=0) / len(sample)


def sampled_rows(rows: int) -> slice:
    return slice(None, None, -(-rows // _SAMPLED_ROWS))


def usual_ranges(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The columns that vary in each of two small samples, and their lesser range, which one far row cannot move."""
    rows, columns = design.shape
    if isinstance(design, Dense):
        sample = design.matrix[sampled_rows(rows)]
        with np.errstate(all="ignore"):
            ranges = np.minimum(np.ptp(sample[::2], axis=0), np.ptp(sample[1::2], axis=0))
    else:
        (values, indices, starts), sizes = design.rows, np.zeros((2, columns))
        for index, row in enumerate(range(rows)[sampled_rows(rows)]):
            cells = slice(starts[row], starts[row + 1])
            np.maximum.at(sizes[index % 2], indices[cells], np.abs(values[cells]))
        ranges = np.minimum(*sizes)
    varying = np.flatnonzero(ranges > 0)
    return varying, ranges[varying]


def column_moments(
    design: Design, weight: np.ndarray | None, fit_intercept: bool, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean (0 unless `fit_intercept`), and its weighted sum of squares about that."""
    rows, columns = design.shape
    weights = as_input(np.ones(rows) if weight is None else weight, np.float64)
    shift = (
        rough_means(design.matrix[sampled_rows(rows)])
        if fit_intercept and isinstance(design, Dense)
        else np.zeros(columns)
    )

    def add_up(span: tuple[int, int]) -> np.ndarray:
        if isinstance(design, Dense):
            _sum_dense(design.stored, design.by_column, *span, weights, shift, out := np.zeros((2, columns)))
            return out
        _sum_sparse(design.rows, *span, weights, out := np.zeros((columns, 2)))
        return out.T

    with np.errstate(all="ignore"):
        parts = map_tasks(add_up, design.spans(task_count(design.read_cost, columns)), threads)
        sums, squares = require_finite(sum(parts[1:], parts[0]))
    if not fit_intercept:
        return shift, squares
    means = sums / weights.sum()
    return shift + means, np.maximum(squares - means * sums, 0)


def without_offsets(
    design: Design, fit_intercept: bool, dense_offset: float = _DENSE_OFFSET
) -> tuple[Design, np.ndarray]:
    """The design less an offset for each column, which is 0 unless products with the column would lose digits.

    X is copied only if there is an offset, and a sparse X stays as sparse.
    """
    rows, columns = design.shape
    offsets = np.zeros(columns)
    if not fit_intercept:
        return design, offsets
    with np.errstate(all="ignore"):
        if isinstance(design, Dense):
            sample = design.matrix[sampled_rows(rows)]
            reach = np.abs(sample - sample[0]).max(axis=0)
            far = np.abs(sample[0]) > dense_offset * np.where(reach > 0, reach, 1)
            offsets[far] = sample[0, far]
            return design_of(design.matrix - offsets.astype(sample.dtype)) if far.any() else design, offsets
        values, indices, starts = design.rows
        # Only a column that every row stores can have an offset.
        candidates = indices[: starts[1]]
        for row in range(rows)[sampled_rows(rows)]:
            if len(candidates):
                candidates = candidates[np.isin(candidates, indices[starts[row] : starts[row + 1]], assume_unique=True)]
        if len(candidates):
            means, squares = column_moments(design, None, True, 1)
            far = means**2 > _SPARSE_OFFSET**2 * squares / rows
            if far.any():
                far &= np.bincount(indices, minlength=columns) == rows
            offsets[indices[: starts[1]]] = values[: starts[1]]
            offsets *= far
    if not offsets.any():
        return design, offsets
    return Sparse(CsrRows(as_input(values - offsets[indices]), indices, starts), design.shape), offsets
