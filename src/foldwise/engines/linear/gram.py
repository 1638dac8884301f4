"""The Gram matrix ZᵀZ, where a row of Z is a row of X less a shift, then some extra values, once for each row factor.

Least squares takes the roots of its weights as factors, and ones and its targets as extras; logistic regression gets
its Hessian from the same product. Z is made a block at a time, and never whole.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from foldwise.annotations import Vector
from foldwise.engines.linear.design import Dense, Design, Precision, Rows, Sparse, sum_tasks, task_count
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import add, get, prefetch, put
from foldwise.runtime.threads import checkpoint, spans
from foldwise.runtime.vectors import VectorType, convert, load, load_first, multiply_add, store

# Up to this width our own tile is faster than BLAS, which spends more on packing than on multiplying.
_TILED_WIDTH = 160
_TILED_ROWS = 128
_BLAS_ROWS = 2048
_ROWS_AHEAD = 8
_LEAST_SINGLE_SUM = 1e-25


@intrinsic
def _load_line(_: Any, array: Any, offset: Any) -> Any:
    """The 64 bytes at `offset`, as a vector."""
    vector = VectorType(array.dtype, 512 // array.dtype.bitwidth)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        lanes = types.literal(vector.lanes)
        function = context.typing_context.resolve_value_type(load)
        signature = function.get_call_type(context.typing_context, (array, types.intp, lanes), {})
        return context.get_function(function, signature)(builder, (*values, values[1]))

    return vector(array, types.intp), lower


@kernel(inline=True)
def _add_line(out: np.ndarray, to: int, line: Vector) -> None:
    store(out, to, _load_line(out, to) + line)


@kernel(inner=True)
def _add_tiles(block: np.ndarray, count: int, width: int, out: np.ndarray) -> None:
    """out += blockᵀ·block on and above the diagonal, four rows by one cache line at a time."""
    stride, lanes = block.shape[1], 64 // block.itemsize
    for right in range(0, width, lanes):
        for left in range(0, min(right + lanes, width), 4):
            line = _load_line(block, right)
            a, b = line * get(block, left), line * get(block, left + 1)
            c, d = line * get(block, left + 2), line * get(block, left + 3)
            for row in range(1, count):
                line, at = _load_line(block, row * stride + right), row * stride + left
                a, b = multiply_add(line, get(block, at), a), multiply_add(line, get(block, at + 1), b)
                c, d = multiply_add(line, get(block, at + 2), c), multiply_add(line, get(block, at + 3), d)
            to = left * stride + right
            _add_line(out, to, a)
            _add_line(out, to + stride, b)
            _add_line(out, to + 2 * stride, c)
            _add_line(out, to + 3 * stride, d)


@kernel(inline=True)
def _pack_by_row(
    stored: np.ndarray, rows: np.ndarray, shift: np.ndarray, factors: np.ndarray, block: np.ndarray
) -> None:
    columns = stored.shape[1]
    for index in range(len(rows)):
        at, to = get(rows, index) * columns, index * block.shape[1]
        later = get(rows, min(index + _ROWS_AHEAD, len(rows) - 1)) * columns
        factor = get(factors, index) if factors.size == len(rows) else 1.0
        for column in range(0, columns, 8):
            prefetch(stored, later + column)
            values = convert(load_first(stored, at + column, columns - column, 8), np.float64)
            store(block, to + column, convert((values - load(shift, column, 8)) * factor, block.dtype.type))


@kernel(inline=True)
def _pack_by_column(
    stored: np.ndarray, rows: np.ndarray, shift: np.ndarray, factors: np.ndarray, block: np.ndarray
) -> None:
    columns, length = stored.shape
    for first in range(0, len(rows), _TILED_ROWS):
        for column in range(columns):
            centre, at = get(shift, column), column * length
            for index in range(first, min(first + _TILED_ROWS, len(rows))):
                prefetch(stored, at + get(rows, index) + _TILED_ROWS)
                factor = get(factors, index) if factors.size == len(rows) else 1.0
                put(block, index * block.shape[1] + column, (get(stored, at + get(rows, index)) - centre) * factor)


@kernel(inline=True)
def _complete(columns: int, extras: np.ndarray, factors: np.ndarray, block: np.ndarray) -> None:
    """Add the extras to rows that are packed. With several factors, those rows are still to be multiplied."""
    count, copies = factors.shape
    width = columns + extras.shape[1]
    for index in range(len(extras)):
        to = index * block.shape[1]
        factor = get(factors, index) if count and copies == 1 else 1.0
        for extra in range(extras.shape[1]):
            put(block, to + columns + extra, get(extras, index * extras.shape[1] + extra) * factor)
        for copy in range(copies - 1 if copies > 1 else -1, -1, -1):
            factor = get(factors, index * copies + copy)
            for column in range(width):
                put(block, to + copy * width + column, get(block, to + column) * factor)


@kernel
def _multiply_dense(
    stored: np.ndarray,
    by_column: bool,
    rows: np.ndarray,
    shift: np.ndarray,
    extras: np.ndarray,
    factors: np.ndarray,
    block: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add ZᵀZ to `out`, a block at a time. If `out` is empty, only fill `block` with Z."""
    columns = stored.shape[0] if by_column else stored.shape[1]
    for first in range(0, len(rows), len(block)):
        last = min(first + len(block), len(rows))
        if by_column:
            _pack_by_column(stored, rows[first:last], shift, factors[first:last], block)
        else:
            _pack_by_row(stored, rows[first:last], shift, factors[first:last], block)
        _complete(columns, extras[first:last], factors[first:last], block)
        if out.size:
            _add_tiles(block, last - first, (columns + extras.shape[1]) * factors.shape[1], out)


@kernel
def _multiply_sparse(
    source: CsrRows,
    rows: np.ndarray,
    extras: np.ndarray,
    factors: np.ndarray,
    positions: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` a matrix whose sum with its transpose is ZᵀZ, unshifted. `positions`, `values` hold a row of Z."""
    copies, width = factors.shape[1], len(out) // factors.shape[1]
    for index in range(len(rows)):
        row, count = get(rows, index), 0
        for copy in range(copies):
            factor = get(factors, index * copies + copy) if len(factors) else 1.0
            for cell in range(get(source.starts, row), get(source.starts, row + 1)):
                put(positions, count, copy * width + get(source.indices, cell))
                put(values, count, factor * get(source.values, cell))
                count += 1
            for extra in range(extras.shape[1]):
                put(positions, count, (copy + 1) * width - extras.shape[1] + extra)
                put(values, count, factor * get(extras, index * extras.shape[1] + extra))
                count += 1
        for left in range(count):
            to, value = get(positions, left) * len(out), get(values, left)
            add(out, to + get(positions, left), 0.5 * value * value)
            for right in range(left + 1, count):
                add(out, to + get(positions, right), value * get(values, right))


def _dense_part(
    design: Dense, rows: np.ndarray, shift: np.ndarray, extras: np.ndarray, factors: np.ndarray, dtype: Precision
) -> np.ndarray:
    width = (design.shape[1] + extras.shape[1]) * factors.shape[1]
    # An odd number of cache lines, so that a block's rows spread over the cache's sets.
    lanes = 64 // np.dtype(dtype).itemsize
    stride = (-(-width // lanes) | 1) * lanes
    source = design.stored, design.by_column
    if width <= _TILED_WIDTH:
        block, out = aligned_zeros((_TILED_ROWS, stride), dtype), aligned_zeros((stride, stride), dtype)
        _multiply_dense(*source, rows, shift, extras, factors, block, out)
        _mirror(out, width)
        return out[:width, :width]
    block, result = np.empty((min(_BLAS_ROWS, len(rows)), stride), dtype), None
    for first, last in spans(len(rows), _BLAS_ROWS):
        checkpoint()
        _multiply_dense(*source, rows[first:last], shift, extras[first:last], factors[first:last], block, block[:0])
        packed = block[: last - first, :width]
        result = packed.T @ packed if result is None else np.add(result, packed.T @ packed, out=result)
    assert result is not None
    return result


@kernel
def _mirror(matrix: np.ndarray, width: int) -> None:
    for row in range(width):
        for column in range(row):
            put(matrix, row * len(matrix) + column, get(matrix, column * len(matrix) + row))


def fits_single(squares: np.ndarray) -> np.ndarray:
    """Whether sums of squares that were made in float32 have neither overflowed nor underflowed."""
    return np.isfinite(squares) & (squares > _LEAST_SINGLE_SUM)


def gram_cost(design: Design, rows: int, copies: int = 1, dtype: Precision = np.float64) -> float:
    width = (design.shape[1] + 1) * copies
    if isinstance(design, Sparse):
        return rows * (20 + 0.6 * ((len(design.rows.values) / design.shape[0] + 1) * copies) ** 2) + 4 * width**2
    return rows * (4 + width * (0.5 + width * np.dtype(dtype).itemsize / 320)) + width**2


def gram(
    design: Design,
    rows: Rows,
    shift: np.ndarray,
    extras: Callable[[slice], np.ndarray],
    factors: np.ndarray | None,
    threads: int,
    dtype: Precision = np.float64,
) -> np.ndarray:
    """ZᵀZ over `rows`, as float64. `dtype` is the precision of dense products, if they fit it.

    `extras(span)` gives the (rows, extras) values for a slice of `rows`; the first must be 1 unless `shift` is 0.
    `factors` is (rows, copies).
    """
    columns, copies = design.shape[1], 1 if factors is None else factors.shape[1]
    long_shift = np.concatenate([shift, np.zeros(8)])

    def multiply(span: slice) -> np.ndarray:
        some = rows[span]
        chosen = as_input(np.arange(some.start, some.stop) if isinstance(some, range) else some, np.intp)
        given = as_input(extras(span), np.float64), as_input(np.empty((0, 1)) if factors is None else factors[span])
        if isinstance(design, Dense):
            with np.errstate(all="ignore"):
                return _dense_part(design, chosen, long_shift, *given, dtype)
        width = (columns + given[0].shape[1]) * copies
        out = np.zeros((width, width))
        _multiply_sparse(design.rows, chosen, *given, np.empty(width, np.intp), np.empty(width), out)
        return out

    parts = task_count(gram_cost(design, len(rows), copies, dtype), (columns * copies) ** 2)
    tasks = [slice(*span) for span in spans(len(rows), -(-len(rows) // parts))]
    result = sum_tasks(multiply, tasks, threads if columns * copies > _TILED_WIDTH else len(tasks), threads)
    if isinstance(design, Sparse):
        with np.errstate(all="ignore"):
            return _shifted(result + result.T, shift, copies)
    unfit = np.flatnonzero(~fits_single(result.diagonal())) if dtype is np.float32 else np.empty(0, np.intp)
    # A constant column is rightly 0.
    if len(unfit) and (unfit.max() >= columns or (design.matrix[:, unfit] != shift[unfit]).any()):
        return gram(design, rows, shift, extras, factors, threads)
    return result


def _shifted(product: np.ndarray, shift: np.ndarray, copies: int) -> np.ndarray:
    """Take `shift` times the column of ones from each column of Z, after the event."""
    if shift.any():
        columns = len(shift)
        for side in (product, product.T):
            for start in range(0, len(product), len(product) // copies):
                side[start : start + columns] -= np.multiply.outer(shift, side[start + columns])
    return product
