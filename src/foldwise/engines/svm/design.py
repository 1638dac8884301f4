"""The design matrix of a linear SVM, and its products with coefficients, for dense and sparse rows alike.

Its `data` is a read-only, C-ordered float32 or float64 array, or `CsrRows`. As in LIBLINEAR, every row has one more
column, the constant `bias`, whose coefficient is the last element of a `coef`. Before that lie `PADDING` zeros.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numba.core import types

from foldwise.annotations import Kernel, MatrixLike
from foldwise.errors import InputError
from foldwise.models.svm.tiles import overloaded
from foldwise.runtime.csr import CsrRows, checked_rows, rows_of
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, prefetch
from foldwise.runtime.sparse_products import row_sums
from foldwise.runtime.threads import checkpoint, map_tasks, spans
from foldwise.runtime.vectors import convert, load, load_first, multiply_add, splat, store, total

PADDING = 16
_FETCHED_CELLS = 128
_ROWS_AHEAD = 4
# Work is cut by its size alone, so that sums do not depend on the thread count.
_CELLS_PER_TASK = 600_000
_MAX_SHORT_TASKS = 16
_MAX_CELLS_PER_TASK = 100_000_000
_GRAM_CELLS = 400_000
_TRANSPOSED_ROWS = 256
_NO_COEF = np.empty(0)

type RowData = np.ndarray | CsrRows


def _by_layout(dense: Callable[..., object], sparse: Callable[..., object]) -> Kernel:
    """In compiled code, one of these two, by the type of the first argument."""
    return overloaded(lambda data, *_: dense if isinstance(data, types.Array) else sparse)


def _dot_dense(data: np.ndarray, row: int, coef: np.ndarray) -> float:
    columns, sums = data.shape[1], splat(0.0, 16)
    whole = columns & -16
    for column in range(0, whole, 16):
        values = convert(load(data, row * columns + column, 16), np.float64)
        sums = multiply_add(values, load(coef, column, 16), sums)
    if whole < columns:
        values = convert(load_first(data, row * columns + whole, columns - whole, 16), np.float64)
        sums = multiply_add(values, load(coef, whole, 16), sums)
    return total(sums)


def _dot_sparse(data: CsrRows, row: int, coef: np.ndarray) -> float:
    start, stop, even, odd = get(data.starts, row), get(data.starts, row + 1), 0.0, 0.0
    for cell in range(start, stop - 1, 2):
        even += get(data.values, cell) * get(coef, get(data.indices, cell))
        odd += get(data.values, cell + 1) * get(coef, get(data.indices, cell + 1))
    if (stop - start) & 1:
        even += get(data.values, stop - 1) * get(coef, get(data.indices, stop - 1))
    return even + odd


def _add_dense(data: np.ndarray, row: int, factor: float, squared: bool, coef: np.ndarray) -> None:
    columns = data.shape[1]
    for column in range(0, columns, 8):
        if column + 8 <= columns:
            values = convert(load(data, row * columns + column, 8), np.float64)
        else:
            values = convert(load_first(data, row * columns + column, columns - column, 8), np.float64)
        store(coef, column, multiply_add(values * values if squared else values, factor, load(coef, column, 8)))


def _add_sparse(data: CsrRows, row: int, factor: float, squared: bool, coef: np.ndarray) -> None:
    for cell in range(get(data.starts, row), get(data.starts, row + 1)):
        value = get(data.values, cell)
        add(coef, get(data.indices, cell), (value * value if squared else value) * factor)


def _add_weighted_dense(data: np.ndarray, row: int, factor: float, weights: np.ndarray, coef: np.ndarray) -> None:
    """Add a row's cells to `coef`, each times `factor` and its column's weight."""
    for column in range(data.shape[1]):
        add(coef, column, get(data, row * data.shape[1] + column) * factor * get(weights, column))


def _add_weighted_sparse(data: CsrRows, row: int, factor: float, weights: np.ndarray, coef: np.ndarray) -> None:
    for cell in range(get(data.starts, row), get(data.starts, row + 1)):
        column = get(data.indices, cell)
        add(coef, column, get(data.values, cell) * factor * get(weights, column))


def _prefetch_dense(data: np.ndarray, row: int) -> None:
    for column in range(0, min(data.shape[1] + 7, _FETCHED_CELLS), 8):
        prefetch(data, row * data.shape[1] + column)


def _prefetch_sparse(data: CsrRows, row: int) -> None:
    start = get(data.starts, row)
    for cell in range(start, min(get(data.starts, row + 1), start + _FETCHED_CELLS), 8):
        prefetch(data.values, cell)
        prefetch(data.indices, cell)


_dot = _by_layout(_dot_dense, _dot_sparse)
_add = _by_layout(_add_dense, _add_sparse)
add_weighted = _by_layout(_add_weighted_dense, _add_weighted_sparse)
prefetch_row = _by_layout(_prefetch_dense, _prefetch_sparse)


@kernel(inline=True)
def row_dot(data: RowData, bias: float, row: int, coef: np.ndarray) -> float:
    return _dot(data, row, coef) + bias * get(coef, len(coef) - 1)


@kernel(inline=True)
def add_row(data: RowData, bias: float, row: int, factor: float, coef: np.ndarray) -> None:
    _add(data, row, factor, False, coef)
    add(coef, len(coef) - 1, bias * factor)


@kernel
def _score_rows(data: RowData, bias: float, coef: np.ndarray, scores: np.ndarray, span: tuple[int, int]) -> None:
    for row in range(*span):
        scores[row] = row_dot(data, bias, row, coef)


@kernel
def _sum_rows(
    data: RowData, bias: float, rows: np.ndarray, factors: np.ndarray, squared: bool, coef: np.ndarray, sums: np.ndarray
) -> None:
    """Add each of `rows` (or its squares) times its factor to `sums`; and times its product with `coef`, if given."""
    for index in range(len(rows)):
        prefetch_row(data, get(rows, min(index + _ROWS_AHEAD, len(rows) - 1)))
        row, factor = get(rows, index), get(factors, index)
        if len(coef):
            factor *= row_dot(data, bias, row, coef)
        _add(data, row, factor, squared, sums)
        add(sums, len(sums) - 1, (bias * bias if squared else bias) * factor)


@dataclass(frozen=True)
class DesignMatrix:
    """The rows of a linear SVM, and their products on several threads."""

    data: RowData
    rows: int
    columns: int
    bias: float

    @cached_property
    def cells(self) -> int:
        return len(self.data.values) if isinstance(self.data, CsrRows) else self.data.size

    def zeros(self) -> np.ndarray:
        return np.zeros(self.columns + PADDING + 1)

    @cached_property
    def squared_norms(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            if isinstance(self.data, CsrRows):
                lengths = row_sums(self.data.starts, self.data.values**2)
            else:
                lengths = np.einsum("ij,ij->i", self.data, self.data, dtype=np.float64)
        return require_finite(lengths + self.bias**2)

    @cached_property
    def transposed(self) -> RowData:
        """The transpose, with a last row for the bias."""
        if isinstance(self.data, CsrRows):
            from scipy import sparse

            columns = sparse.csr_array(self.data, shape=(self.rows, self.columns)).T.tocsr()
            return rows_of(sparse.vstack([columns, sparse.csr_array(np.full((1, self.rows), self.bias))], "csr"))
        # float32 would round the bias.
        transposed = np.full((self.columns + 1, self.rows), self.bias)
        for first, last in spans(self.rows, _TRANSPOSED_ROWS):
            transposed[:-1, first:last] = self.data[first:last].T
        return as_input(transposed)

    def _spans(self, rows: int, overhead: int) -> list[tuple[int, int]]:
        cells = self.cells * rows // self.rows + 8 * rows
        short = min(_MAX_SHORT_TASKS, cells // (_CELLS_PER_TASK + overhead))
        tasks = max(1, short & -2, cells // _MAX_CELLS_PER_TASK)
        return spans(rows, rows // tasks + 1)

    def scores(self, coef: np.ndarray, threads: int) -> np.ndarray:
        scores = np.empty(self.rows)
        score = partial(_score_rows, self.data, self.bias, coef, scores)
        if self.cells < _CELLS_PER_TASK:
            checkpoint()
            score((0, self.rows))
        else:
            map_tasks(score, self._spans(self.rows, 0), threads)
        return scores

    def sum_rows(
        self, rows: np.ndarray, factors: np.ndarray, threads: int, squared: bool = False, times: np.ndarray = _NO_COEF
    ) -> np.ndarray:
        """See `_sum_rows`."""

        def sum_span(span: tuple[int, int]) -> np.ndarray:
            sums, part = self.zeros(), slice(*span)
            _sum_rows(self.data, self.bias, rows[part], factors[part], squared, times, sums)
            return sums

        if self.cells < _CELLS_PER_TASK:
            return sum_span((0, len(rows)))
        return sum(map_tasks(sum_span, self._spans(len(rows), 8 * self.columns), threads), self.zeros())

    def gram(self, rows: np.ndarray, factors: np.ndarray, threads: int) -> np.ndarray:
        """Σ factor·x·xᵀ over some rows of a dense matrix, the bias last and with no padding. No factor is negative."""
        data, size = np.asarray(self.data), self.columns + 1

        def multiply(span: tuple[int, int]) -> np.ndarray:
            roots, block = np.sqrt(factors[slice(*span)]), np.empty((span[1] - span[0], size))
            np.multiply(data.take(rows[slice(*span)], axis=0), roots[:, None], out=block[:, :-1])
            block[:, -1] = roots * self.bias
            with np.errstate(over="ignore", invalid="ignore"):
                return block.T @ block

        gram, tasks = np.zeros((size, size)), spans(len(rows), max(_GRAM_CELLS // size, 2 * size) // 2)
        for first, last in spans(len(tasks), _MAX_SHORT_TASKS):
            gram = sum(map_tasks(multiply, tasks[first:last], threads), gram)
        return require_finite(gram)


def require_finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError("X has numbers too large to square. Scale its columns down.")
    return values


def design_of(matrix: MatrixLike, bias: float, threads: int) -> DesignMatrix:
    data = as_input(matrix) if isinstance(matrix, np.ndarray) else checked_rows(matrix, threads)
    return DesignMatrix(data, matrix.shape[0], matrix.shape[1], float(bias))
