"""Fetch a node's keys into `scratch.block`, and move its rows to its children, keeping their order.

Keys come in groups of up to eight columns. Usually a vector holds one row, with a column in each lane. But three
columns would leave five lanes idle in every pass, so a large node's few columns can instead be *strips*, one after
another, with rows in the lanes. The chosen column's strip also serves the partition.

A category's key is its level's rank, at this node, by mean target or by the share of one class. For regression and two
classes the best of all divisions of the levels is a cut in that order (Fisher, 1958; Breiman et al., 1984).
"""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.cart.keys import HALF, LANE_IDS, LANES, MISSING, TOP, AnyKeys, Keys
from foldwise.engines.trees.cart.sampling import draw_columns, put_back_columns
from foldwise.engines.trees.cart.state import CENTRED, NO_GAIN, PREFETCH_AHEAD, CartScratch, GrowingTree
from foldwise.models.trees.compress import append
from foldwise.models.trees.nodes import SET_BYTES
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, prefetch, put
from foldwise.runtime.vectors import (
    gather,
    largest,
    load,
    load_indices,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
    store_where,
    widen,
)

# Rows of keys beyond this many bytes are likely to be out of the cache.
_CACHED_BYTES = 1 << 17
_KEYS_IN_A_LINE = 16
# Rows of `scratch.levels`. `_WEIGHTS` is all zeros between calls.
_WEIGHTS, _MEANS, LEVELS_PRESENT, LEVEL_KEYS = range(4)


type _Steps = tuple[int, int]  # between the keys of two rows, and of two columns


@kernel(inline=True)
def _reads_by_column(keys: Keys, rows: int, columns: int) -> bool:
    """Whether these many rows and columns touch fewer cache lines in that copy of the keys."""
    all_rows, padded = keys.by_row.shape
    return columns * min(rows, all_rows // _KEYS_IN_A_LINE) < rows * min(columns, -(-padded // _KEYS_IN_A_LINE))


@kernel(inline=True)
def _gather_columns(
    source: np.ndarray, order: np.ndarray, rows: int, columns: Vector, steps: _Steps, far: bool, out: np.ndarray
) -> None:
    row_step, step = steps
    for index in range(rows):
        later = get(order, index + PREFETCH_AHEAD) * row_step
        if far and row_step <= 2 * _KEYS_IN_A_LINE:
            prefetch(source, later)
            prefetch(source, later + row_step - 1)
        elif far:
            for column in columns:
                prefetch(source, later + column)
        store(out, index * LANES, widen(gather(source, get(order, index) * row_step, columns, step), LANES))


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
    by_column, one = _reads_by_column(keys, rows, params.max_features), np.int64(1)
    source, steps = (keys.by_column, (one, len(keys.by_row))) if by_column else (keys.by_row, (padded, one))
    far = not by_column and rows * padded * 4 > _CACHED_BYTES
    if width <= HALF:
        _gather_columns(source, order, rows, load_indices(scratch.drawn, first, HALF), steps, far, block)
    else:
        _gather_columns(source, order, rows, load_indices(scratch.drawn, first, LANES), steps, far, block)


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
    if _reads_by_column(keys, rows, of):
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


@kernel(inline=True)
def _row_of_largest(keys: Vector, rows: Vector) -> int:
    return largest(select(keys == largest(keys), rows, -1))


@kernel(inline=True)
def _partition_rows(
    order: np.ndarray, keys: np.ndarray, strip: int, count: int, cut: int, fill: int, buffer: np.ndarray
) -> tuple[int, int, int, bool]:
    """Give the count of rows that go left, the rows nearest to the cut on each side, and whether a key is missing."""
    lanes, lefts, rights, missing = load(LANE_IDS, 0, LANES), 0, count + LANES, np.uint64(0)
    # Keys on the right are inverted, so that the nearest is the largest on both sides.
    lows = highs = low_rows = high_rows = splat(np.int32(MISSING), LANES)
    for index in range(0, count, LANES):
        row_ids, key, inside = load(order, index, LANES), load(keys, strip + index, LANES), lanes < count - index
        missing |= mask_bits((key == MISSING) & inside)
        key = select(key == MISSING, fill, key)
        left, right = (key <= cut) & inside, (key > cut) & inside
        lefts += append(buffer, lefts, row_ids, mask_bits(left))
        rights += append(buffer, rights, row_ids, mask_bits(right))
        low, high = select(left, key, MISSING), select(right, key ^ -1, MISSING)
        low_rows = select(low > lows, reinterpret(row_ids, np.int32), low_rows)
        high_rows = select(high > highs, reinterpret(row_ids, np.int32), high_rows)
        lows, highs = maximum(lows, low), maximum(highs, high)
    for index in range(0, count - lefts, LANES):
        store(buffer, lefts + index, load(buffer, count + LANES + index, LANES))
    # Nothing is written past the node, where another thread may be working.
    for index in range(0, count, LANES):
        if index + LANES <= count:
            store(order, index, load(buffer, index, LANES))
        else:
            store_where(order, index, load(buffer, index, LANES), lanes < count - index)
    return lefts, _row_of_largest(lows, low_rows), _row_of_largest(highs, high_rows), missing != 0


@kernel(inline=True)
def partition(
    params: np.record, keys: AnyKeys, tree: GrowingTree, number: int, strip: int, scratch: CartScratch
) -> None:
    """The rows' keys in the chosen column are in `scratch.block`, from `strip` on."""
    node, split = tree.nodes[number], scratch.split[0]
    order, rows, cut = tree.order[node.start :], split.rows, split.cut
    levels = rank_levels(params, split, scratch.block, strip, 1, scratch) if keys.categorical[split.column] else 0
    fill = TOP - 1 if split.missing_right else MISSING + 1
    lefts, node.low_row, node.high_row, missing = _partition_rows(
        order, scratch.block, strip, rows, cut, fill, scratch.buffer
    )
    node.gain, node.column, node.middle = split.gain, split.column, node.start + lefts
    # What the node never saw follows most of its rows.
    node.missing_right = split.missing_right if missing else 2 * lefts <= rows
    if levels:
        bits = tree.level_sets[number]
        for byte in range(SET_BYTES):
            bits[byte] = 255 * node.missing_right
        for index in range(levels):
            level, right = np.int64(scratch.levels[LEVELS_PRESENT, index]), scratch.levels[LEVEL_KEYS, index] > cut
            bits[level >> 3] = bits[level >> 3] & ~(1 << (level & 7)) | right << (level & 7)


@kernel(inline=True)
def split_pair(keys: Keys, order: np.ndarray, node: np.record, scratch: CartScratch) -> None:
    """Split a node of two rows, as a third of a regression tree's are. Any column where they differ is as good."""
    available, padded, first, second = len(keys.categorical), keys.by_row.shape[1], get(order, 0), get(order, 1)
    drawn = difference = 0
    while not difference and drawn < available:
        draw_columns(node.key, drawn, drawn + 1, available, scratch)
        node.column, drawn = get(scratch.drawn, drawn), drawn + 1
        difference = get(keys.by_row, first * padded + node.column) - get(keys.by_row, second * padded + node.column)
    put_back_columns(drawn, scratch)
    node.low_row, node.high_row = select(difference > 0, second, first), select(difference > 0, first, second)
    put(order, 0, node.low_row)
    put(order, 1, node.high_row)
    node.middle, node.missing_right = node.start + 1, True
    node.gain = node.weight * node.impurity if difference else NO_GAIN
