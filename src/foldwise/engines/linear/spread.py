"""Where the columns of X lie and how far they spread."""

import numpy as np

from foldwise.engines.linear.design import Dense, Design, Sparse, design_of, require_finite, task_count
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get
from foldwise.runtime.threads import map_tasks
from foldwise.runtime.vectors import convert, load_first, splat, total

_SAMPLED_ROWS = 32
# A mean this many deviations from 0 is an offset. Sparse columns are squared uncentred, so they bear less.
_DENSE_OFFSET, _SPARSE_OFFSET = 1000, 30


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


def middle(sample: np.ndarray) -> np.ndarray:
    """Roughly the means of the columns of a few rows, and exactly the value of a constant column."""
    with np.errstate(all="ignore"):
        return sample[0] + np.subtract(sample, sample[0], dtype=np.float64).sum(axis=0) / len(sample)


def few(rows: int) -> slice:
    return slice(None, None, -(-rows // _SAMPLED_ROWS))


def usual_ranges(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The columns that vary in each of two small samples, and their lesser range, which one far row cannot move."""
    rows, columns = design.shape
    if isinstance(design, Dense):
        sample = design.matrix[few(rows)]
        with np.errstate(all="ignore"):
            ranges = np.minimum(np.ptp(sample[::2], axis=0), np.ptp(sample[1::2], axis=0))
    else:
        (values, indices, starts), sizes = design.rows, np.zeros((2, columns))
        for place, row in enumerate(range(rows)[few(rows)]):
            cells = slice(starts[row], starts[row + 1])
            np.maximum.at(sizes[place % 2], indices[cells], np.abs(values[cells]))
        ranges = np.minimum(*sizes)
    varying = np.flatnonzero(ranges > 0)
    return varying, ranges[varying]


def spread(design: Design, weight: np.ndarray | None, centred: bool, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean (0 unless `centred`), and its weighted sum of squares about that."""
    rows, columns = design.shape
    weights = as_input(np.ones(rows) if weight is None else weight, np.float64)
    shift = middle(design.matrix[few(rows)]) if centred and isinstance(design, Dense) else np.zeros(columns)

    def add_up(span: tuple[int, int]) -> np.ndarray:
        if isinstance(design, Dense):
            _sum_dense(design.stored, design.by_column, *span, weights, shift, out := np.zeros((2, columns)))
            return out
        _sum_sparse(design.rows, *span, weights, out := np.zeros((columns, 2)))
        return out.T

    with np.errstate(all="ignore"):
        parts = map_tasks(add_up, design.spans(task_count(design.read_cost, columns)), threads)
        sums, squares = require_finite(sum(parts[1:], parts[0]))
    if not centred:
        return shift, squares
    means = sums / weights.sum()
    return shift + means, np.maximum(squares - means * sums, 0)


def without_offsets(design: Design, centred: bool, dense_offset: float = _DENSE_OFFSET) -> tuple[Design, np.ndarray]:
    """The design less an offset for each column, which is 0 unless products with the column would lose digits.

    X is copied only if there is an offset, and a sparse X stays as sparse.
    """
    rows, columns = design.shape
    offsets = np.zeros(columns)
    if not centred:
        return design, offsets
    with np.errstate(all="ignore"):
        if isinstance(design, Dense):
            sample = design.matrix[few(rows)]
            reach = np.abs(sample - sample[0]).max(axis=0)
            far = np.abs(sample[0]) > dense_offset * np.where(reach > 0, reach, 1)
            offsets[far] = sample[0, far]
            return design_of(design.matrix - offsets.astype(sample.dtype)) if far.any() else design, offsets
        values, indices, starts = design.rows
        # Only a column that every row stores can have an offset.
        candidates = indices[: starts[1]]
        for row in range(rows)[few(rows)]:
            if len(candidates):
                candidates = candidates[np.isin(candidates, indices[starts[row] : starts[row + 1]], assume_unique=True)]
        if len(candidates):
            means, squares = spread(design, None, True, 1)
            far = means**2 > _SPARSE_OFFSET**2 * squares / rows
            if far.any():
                far &= np.bincount(indices, minlength=columns) == rows
            offsets[indices[: starts[1]]] = values[: starts[1]]
            offsets *= far
    if not offsets.any():
        return design, offsets
    return Sparse(CsrRows(as_input(values - offsets[indices]), indices, starts), design.shape), offsets
