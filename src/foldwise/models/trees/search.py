"""Turning a block of one column's values into bins, for training and prediction alike.

Bin 0 holds missing values. A number's bin is 1 + the count of edges below it, so `value <= edge` goes left. A
category's bin is 1 + its index among the sorted levels, and 0 if it is not one of them.
"""

from typing import NamedTuple

import numpy as np

from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.vectors import convert, count_bits, load, mask_bits, select, splat, store

BINS = 256
BLOCK = 256
_FAN = 16
_TABLE = BINS + _FAN
# Comparing with every edge takes fewer instructions than searching, up to about this many edges.
_FEW_EDGES = 28


class Matrix(NamedTuple):
    """A float32 or float64 table in either memory order, so that one kernel serves both orders."""

    values: np.ndarray
    row_step: int
    column_step: int


def as_matrix(features: np.ndarray) -> Matrix:
    dtype = np.float32 if features.dtype == np.float32 else np.float64
    rows, columns = features.shape
    if features.flags.f_contiguous and not features.flags.c_contiguous:
        return Matrix(as_input(features.T, dtype).reshape(-1), 1, rows)
    return Matrix(as_input(features, dtype).reshape(-1), columns, 1)


def search_tables(edges: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Each row of `edges` (columns, BINS; padded with NaN or infinity) in the features' type, then every 16th again.

    Edges are rounded down, since a float32 exceeds an edge exactly when it exceeds the float32 at or below it.
    """
    with np.errstate(over="ignore"):
        narrow = edges.astype(dtype)
        np.nextafter(narrow, -np.inf, out=narrow, where=narrow > edges)
    tables = aligned_zeros((len(edges), _TABLE), dtype)
    tables[:, :BINS] = narrow
    tables[:, BINS:] = narrow[:, _FAN - 1 :: _FAN]
    return tables


@kernel(inline=True)
def read_block(matrix: Matrix, column: int, first: int, count: int, values: np.ndarray) -> None:
    start, step = first * matrix.row_step + column * matrix.column_step, matrix.row_step
    per_line = 64 // values.itemsize
    if step > 4 * per_line:
        # The CPU does not fetch ahead down the columns of a wide table, so each column fetches its share of rows.
        share = BLOCK // per_line
        for row in range(column % per_line * share, (column % per_line + 1) * share):
            prefetch(matrix.values, start + row * step + 2 * per_line)
    for row in range(count):
        put(values, row, get(matrix.values, start + row * step))


@kernel(inner=True)
def bin_block(values: np.ndarray, tables: np.ndarray, table: int, edges: int, bins: np.ndarray, start: int) -> bool:
    """Write the bins of BLOCK `values` to `bins` (uint8) from `start`, and say whether any is missing."""
    base = table * _TABLE
    if edges <= _FEW_EDGES:
        for row in range(0, BLOCK, 32):
            block, passed = load(values, row, 32), splat(np.int32(1), 32)
            for edge in range(edges):
                passed += convert(block > get(tables, base + edge), np.int32)
            store(bins, start + row, convert(passed, np.uint8))
    else:
        pivots = load(tables, base + BINS, _FAN)
        for row in range(BLOCK):
            value = get(values, row)
            coarse = count_bits(mask_bits(pivots < value)) * _FAN
            put(bins, start + row, 1 + coarse + count_bits(mask_bits(load(tables, base + coarse, _FAN) < value)))
    any_missing = False
    for row in range(0, BLOCK, 32):
        block = load(values, row, 32)
        if mask_bits(block != block):
            any_missing = True
            store(bins, start + row, select(block != block, 0, load(bins, start + row, 32)))
    return any_missing


@kernel(inner=True)
def clear_unseen(values: np.ndarray, count: int, levels: np.ndarray, column: int, bins: np.ndarray, start: int) -> bool:
    """Move to bin 0 each value that is not its bin's level, and say whether there was one."""
    any_unseen = False
    for row in range(count):
        found = get(bins, start + row)
        if get(levels, column * BINS + (found - 1) % BINS) != get(values, row) and found:
            put(bins, start + row, 0)
            any_unseen = True
    return any_unseen
