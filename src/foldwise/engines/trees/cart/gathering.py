"""Fetch a node's keys into `scratch.block`, for a group of up to eight columns.

Usually a vector holds one row, with a column in each lane. But three columns would leave five lanes idle in every
pass, so a large node's few columns can instead be *strips*, one after another, with rows in the lanes. The chosen
column's strip also serves the partition.
"""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.keys import HALF, KEYS_IN_A_LINE, LANES, MISSING, PLACES, TOP, Keys, reads_by_column
from foldwise.engines.trees.cart.state import AHEAD, Scratch
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, prefetch
from foldwise.runtime.vectors import gather, largest, load, load_indices, maximum, minimum, select, splat, store, widen

# Rows of keys beyond this many bytes are likely to be out of the cache.
_CACHED_BYTES = 1 << 17


@kernel(inline=True)
def _gather_columns(
    source: np.ndarray,
    order: np.ndarray,
    rows: int,
    row_step: int,
    columns: Any,
    step: int,
    far: bool,
    block: np.ndarray,
) -> None:
    for index in range(rows):
        later = get(order, index + AHEAD) * row_step
        if far and row_step <= 2 * KEYS_IN_A_LINE:
            prefetch(source, later)
            prefetch(source, later + row_step - 1)
        elif far:
            for column in columns:
                prefetch(source, later + column)
        store(block, index * LANES, widen(gather(source, get(order, index) * row_step, columns, step), LANES))


@kernel(inline=True)
def gather_group(
    rules: Any, keys: Keys, order: np.ndarray, rows: int, first: int, width: int, scratch: Scratch
) -> None:
    block, padded = scratch.block, keys.by_row.shape[1]
    if rules.columns == len(keys.categorical):
        for index in range(rows):
            prefetch(keys.by_row, get(order, index + AHEAD) * padded + first)
            store(block, index * LANES, load(keys.by_row, get(order, index) * padded + first, LANES))
        return
    by_column = reads_by_column(keys, rows, rules.columns)
    source, row_step, column_step = (keys.by_column, 1, len(keys.by_row)) if by_column else (keys.by_row, padded, 1)
    far = not by_column and rows * padded * 4 > _CACHED_BYTES
    if width <= HALF:
        _gather_columns(
            source, order, rows, row_step, load_indices(scratch.drawn, first, HALF), column_step, far, block
        )
    else:
        _gather_columns(
            source, order, rows, row_step, load_indices(scratch.drawn, first, LANES), column_step, far, block
        )


@kernel(inline=True)
def extremes(block: np.ndarray, rows: int) -> tuple[Any, Any, Any]:
    """The least key, the least that is not missing, and the greatest."""
    least = below_number = splat(np.int32(TOP), LANES)
    highest = splat(np.int32(MISSING), LANES)
    for index in range(rows):
        row = load(block, index * LANES, LANES)
        # Less one, a missing key wraps round to the top.
        least, below_number, highest = minimum(least, row), minimum(below_number, row - 1), maximum(highest, row)
    return least, below_number + 1, highest


@kernel(inline=True)
def strip_start(rows: int, place: int) -> int:
    return place * (rows + LANES & -LANES)


@kernel(inline=True)
def _gather_rows(
    source: np.ndarray, base: int, step: int, order: np.ndarray, rows: int, block: np.ndarray, start: int
) -> tuple[int, int]:
    whole = rows & -LANES
    last = gather(source, base, load_indices(order, whole, LANES), step)
    store(block, start + whole, last)
    lowest = highest = select(load(PLACES, 0, LANES) < rows - whole, last, get(source, base + get(order, 0) * step))
    for index in range(0, whole, LANES):
        own = gather(source, base, load_indices(order, index, LANES), step)
        store(block, start + index, own)
        lowest, highest = minimum(lowest, own), maximum(highest, own)
    return ~largest(lowest ^ -1), largest(highest)


@kernel(inline=True)
def gather_strip(
    keys: Keys, order: np.ndarray, rows: int, column: int, of: int, place: int, scratch: Scratch
) -> tuple[int, int]:
    """Give the least and greatest key. The node reads `of` columns in all."""
    start = strip_start(rows, place)
    if reads_by_column(keys, rows, of):
        return _gather_rows(keys.by_column, column * len(keys.by_row), 1, order, rows, scratch.block, start)
    return _gather_rows(keys.by_row, column, keys.by_row.shape[1], order, rows, scratch.block, start)


@kernel(inline=True)
def gather_strips(
    keys: Keys, order: np.ndarray, rows: int, first: int, width: int, scratch: Scratch
) -> tuple[Any, Any]:
    """Those of `width` drawn columns. Give the least and greatest key of each, in its lane."""
    lowest = highest = splat(np.int32(MISSING + 1), LANES)
    for place in range(width):
        least, greatest = gather_strip(keys, order, rows, get(scratch.drawn, first + place), width, place, scratch)
        is_own = load(PLACES, 0, LANES) == place
        lowest, highest = select(is_own, least, lowest), select(is_own, greatest, highest)
    return lowest, highest
