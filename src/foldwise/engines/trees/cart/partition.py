"""Apply a node's chosen split to its rows, keeping their order."""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.cart.gathering import LEVEL_KEYS, LEVELS_PRESENT, rank_levels
from foldwise.engines.trees.cart.keys import LANE_IDS, LANES, MISSING, TOP, Keys, SparseKeys
from foldwise.engines.trees.cart.sampling import draw_columns, put_back_columns
from foldwise.engines.trees.cart.state import NO_GAIN, CartScratch, GrowingTree
from foldwise.models.trees.compress import append
from foldwise.models.trees.nodes import SET_BYTES
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.vectors import largest, load, mask_bits, maximum, reinterpret, select, splat, store, store_where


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
    params: np.record, keys: Keys | SparseKeys, tree: GrowingTree, number: int, strip: int, scratch: CartScratch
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
