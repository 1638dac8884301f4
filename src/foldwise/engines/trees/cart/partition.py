"""Apply a node's chosen split to its rows, keeping their order."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.choice import reads_by_column
from foldwise.engines.trees.cart.keys import LANES, MISSING, PLACES, Keys
from foldwise.engines.trees.cart.levels import KEYS, PRESENT, rank_levels
from foldwise.engines.trees.cart.state import Scratch, Tree
from foldwise.engines.trees.compress import append
from foldwise.engines.trees.nodes import SET_BYTES
from foldwise.runtime.kernels import kernel
from foldwise.runtime.vectors import (
    gather,
    largest,
    load,
    load_indices,
    mask_bits,
    maximum,
    reinterpret,
    select,
    splat,
    store,
    store_where,
)


@kernel(inline=True)
def _row_of_largest(keys: Any, rows: Any) -> int:
    return largest(select(keys == largest(keys), rows, -1))


@kernel(inline=True)
def _divide(
    order: np.ndarray, keys: np.ndarray, count: int, cut: int, fill: int, spare: np.ndarray
) -> tuple[int, int, int, bool]:
    """Give the count of rows that go left, the rows nearest to the cut on each side, and whether a key is missing."""
    places, lefts, rights, missing = load(PLACES, 0, LANES), 0, count + LANES, np.uint64(0)
    # Keys on the right are inverted, so that the nearest is the largest on both sides.
    lows = highs = low_rows = high_rows = splat(np.int32(MISSING), LANES)
    for index in range(0, count, LANES):
        eight, own, inside = load(order, index, LANES), load(keys, index, LANES), places < count - index
        missing |= mask_bits((own == MISSING) & inside)
        own = select(own == MISSING, fill, own)
        left, right = (own <= cut) & inside, (own > cut) & inside
        lefts += append(spare, lefts, eight, mask_bits(left))
        rights += append(spare, rights, eight, mask_bits(right))
        low, high = select(left, own, MISSING), select(right, own ^ -1, MISSING)
        low_rows = select(low > lows, reinterpret(eight, np.int32), low_rows)
        high_rows = select(high > highs, reinterpret(eight, np.int32), high_rows)
        lows, highs = maximum(lows, low), maximum(highs, high)
    for index in range(0, count - lefts, LANES):
        store(spare, lefts + index, load(spare, count + LANES + index, LANES))
    # Nothing is written past the node, where another thread may be working.
    for index in range(0, count, LANES):
        if index + LANES <= count:
            store(order, index, load(spare, index, LANES))
        else:
            store_where(order, index, load(spare, index, LANES), places < count - index)
    return lefts, _row_of_largest(lows, low_rows), _row_of_largest(highs, high_rows), missing != 0


@kernel(inline=True)
def partition(rules: Any, keys: Keys, tree: Tree, number: int, scratch: Scratch) -> None:
    node, visit, own = tree.nodes[number], scratch.visit[0], scratch.block[0]
    order, rows, cut = tree.order[node.start :], visit.rows, visit.cut
    source, base, row_step = keys.by_row, visit.column, keys.by_row.shape[1]
    if reads_by_column(keys, rows, 1):
        source, base, row_step = keys.by_column, visit.column * len(keys.by_row), 1
    for index in range(0, rows, LANES):
        store(own, index, gather(source, base, load_indices(order, index, LANES), row_step))
    levels = rank_levels(rules, visit, own, 0, 1, scratch) if keys.categorical[visit.column] else 0
    fill = 2**31 - 2 if visit.missing_right else MISSING + 1
    lefts, node.low_row, node.high_row, missing = _divide(order, own, rows, cut, fill, scratch.spare)
    node.column, node.middle = visit.column, node.start + lefts
    # What the node never saw follows most of its rows.
    node.missing_right = visit.missing_right if missing else 2 * lefts <= rows
    if levels:
        bits = tree.level_sets[number]
        for byte in range(SET_BYTES):
            bits[byte] = 255 * node.missing_right
        for place in range(levels):
            level, right = np.int64(scratch.levels[PRESENT, place]), scratch.levels[KEYS, place] > cut
            bits[level >> 3] = bits[level >> 3] & ~(1 << (level & 7)) | right << (level & 7)
