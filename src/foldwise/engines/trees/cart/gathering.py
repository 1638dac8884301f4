"""Fetch a node's keys into `scratch.block`, for a group of up to eight columns.

Usually a vector holds one row, with a column in each lane. But three columns would leave five lanes idle in every
pass, so a large node's few columns can instead be *strips*, one after another, with rows in the lanes. The chosen
column's strip also serves the partition.

A category's key is its level's rank, at this node, by mean target or by the share of one class. For regression and two
classes the best of all divisions of the levels is a cut in that order (Fisher, 1958; Breiman et al., 1984).
"""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.cart.keys import HALF, KEYS_IN_A_LINE, LANE_IDS, LANES, MISSING, TOP, Keys, reads_by_column
from foldwise.engines.trees.cart.state import CENTRED, PREFETCH_AHEAD, CartScratch
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, prefetch, put
from foldwise.runtime.vectors import (
    gather,
    largest,
    load,
    load_indices,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
    widen,
)

# Rows of keys beyond this many bytes are likely to be out of the cache.
_CACHED_BYTES = 1 << 17


@kernel(inline=True)
def _gather_columns(
    source: np.ndarray,
    order: np.ndarray,
    rows: int,
    row_step: int,
    columns: Vector,
    step: int,
    far: bool,
    block: np.ndarray,
) -> None:
    for index in range(rows):
        later = get(order, index + PREFETCH_AHEAD) * row_step
        if far and row_step <= 2 * KEYS_IN_A_LINE:
            prefetch(source, later)
            prefetch(source, later + row_step - 1)
        elif far:
            for column in columns:
                prefetch(source, later + column)
        store(block, index * LANES, widen(gather(source, get(order, index) * row_step, columns, step), LANES))


@kernel(inline=True)
def gather_group(
    params: np.record, keys: Keys, order: np.ndarray, rows: int, first: int, width: int, scratch: CartScratch
) -> None:
    block, padded = scratch.block, keys.by_row.shape[1]
    if params.max_features == len(keys.categorical):
        for index in range(rows):
            prefetch(keys.by_row, get(order, index + PREFETCH_AHEAD) * padded + first)
            store(block, index * LANES, load(keys.by_row, get(order, index) * padded + first, LANES))
        return
    by_column = reads_by_column(keys, rows, params.max_features)
    source, row_step, column_step = (keys.by_column, 1, len(keys.by_row)) if by_column else (keys.by_row, padded, 1)
    far = not by_column and rows * padded * 4 > _CACHED_BYTES
    if width <= HALF:
        half = load_indices(scratch.drawn, first, HALF)
        _gather_columns(source, order, rows, row_step, half, column_step, far, block)
    else:
        whole = load_indices(scratch.drawn, first, LANES)
        _gather_columns(source, order, rows, row_step, whole, column_step, far, block)


@kernel(inline=True)
def extremes(block: np.ndarray, rows: int) -> tuple[Vector, Vector, Vector]:
    """The least key, the least that is not missing, and the greatest."""
    least = below_number = splat(np.int32(TOP), LANES)
    highest = splat(np.int32(MISSING), LANES)
    for index in range(rows):
        row = load(block, index * LANES, LANES)
        # Less one, a missing key wraps round to the top.
        least, below_number, highest = minimum(least, row), minimum(below_number, row - 1), maximum(highest, row)
    return least, below_number + 1, highest


@kernel(inline=True)
def strip_start(rows: int, index: int) -> int:
    return index * (rows + LANES & -LANES)


@kernel(inline=True)
def _gather_rows(
    source: np.ndarray, base: int, step: int, order: np.ndarray, rows: int, block: np.ndarray, start: int
) -> tuple[int, int]:
    whole = rows & -LANES
    last = gather(source, base, load_indices(order, whole, LANES), step)
    store(block, start + whole, last)
    lowest = highest = select(load(LANE_IDS, 0, LANES) < rows - whole, last, get(source, base + get(order, 0) * step))
    for index in range(0, whole, LANES):
        keys = gather(source, base, load_indices(order, index, LANES), step)
        store(block, start + index, keys)
        lowest, highest = minimum(lowest, keys), maximum(highest, keys)
    return ~largest(lowest ^ -1), largest(highest)


@kernel(inline=True)
def gather_strip(
    keys: Keys, order: np.ndarray, rows: int, column: int, of: int, index: int, scratch: CartScratch
) -> tuple[int, int]:
    """Give the least and greatest key. The node reads `of` columns in all."""
    start = strip_start(rows, index)
    if reads_by_column(keys, rows, of):
        return _gather_rows(keys.by_column, column * len(keys.by_row), 1, order, rows, scratch.block, start)
    return _gather_rows(keys.by_row, column, keys.by_row.shape[1], order, rows, scratch.block, start)


@kernel(inline=True)
def gather_strips(
    keys: Keys, order: np.ndarray, rows: int, first: int, width: int, scratch: CartScratch
) -> tuple[Vector, Vector]:
    """Those of `width` drawn columns. Give the least and greatest key of each, in its lane."""
    lowest = highest = splat(np.int32(MISSING + 1), LANES)
    for index in range(width):
        least, greatest = gather_strip(keys, order, rows, get(scratch.drawn, first + index), width, index, scratch)
        is_own = load(LANE_IDS, 0, LANES) == index
        lowest, highest = select(is_own, least, lowest), select(is_own, greatest, highest)
    return lowest, highest


# Rows of `scratch.levels`. `_WEIGHTS` is all zeros between calls.
_WEIGHTS, _MEANS, LEVELS_PRESENT, LEVEL_KEYS = range(4)


@kernel(inner=True)
def rank_levels(
    params: np.record, split: np.record, bins: np.ndarray, first: int, step: int, scratch: CartScratch
) -> int:
    """Replace the node's bins, `step` apart from `first`, by keys. List and count the levels present."""
    levels = scratch.levels
    weights, means, present, keys = levels[_WEIGHTS], levels[_MEANS], levels[LEVELS_PRESENT], levels[LEVEL_KEYS]
    start, stop = scratch.segments[split.ordering_class], scratch.segments[split.ordering_class + 1]
    count = 0
    for index in range(split.rows):
        level, weight = get(bins, first + index * step), get(scratch.weights, index)
        if get(weights, level) == 0:
            present[count], means[level] = level, 0.0
            count += 1
        add(weights, level, weight)
        add(
            means, level, get(scratch.values, index) if split.criterion == CENTRED else weight * (start <= index < stop)
        )
    for position in range(count):
        level = np.int64(present[position])
        keys[position], weights[level] = means[level] / weights[level], 0.0
    for position in range(count):
        rank = 1
        for other in range(count):
            rank += (get(keys, other) < keys[position]) | ((get(keys, other) == keys[position]) & (other < position))
        means[np.int64(present[position])] = (
            reinterpret(np.float32(rank), np.int32) if params.random_thresholds else rank
        )
    for position in range(count):
        keys[position] = means[np.int64(present[position])]
    for index in range(split.rows):
        put(bins, first + index * step, np.int32(get(means, get(bins, first + index * step))))
    return count
