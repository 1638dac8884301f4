"""Apply a node's chosen split to its rows, keeping their order."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.draws import draw_columns, put_back_columns
from foldwise.engines.trees.cart.keys import LANES, MISSING, PLACES, TOP, Keys
from foldwise.engines.trees.cart.levels import KEYS, PRESENT, rank_levels
from foldwise.engines.trees.cart.state import NO_GAIN, Scratch, Tree
from foldwise.models.trees.compress import append
from foldwise.models.trees.nodes import SET_BYTES
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.vectors import (
    largest,
    load,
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
    order: np.ndarray, keys: np.ndarray, strip: int, count: int, cut: int, fill: int, spare: np.ndarray
) -> tuple[int, int, int, bool]:
    """Give the count of rows that go left, the rows nearest to the cut on each side, and whether a key is missing."""
    places, lefts, rights, missing = load(PLACES, 0, LANES), 0, count + LANES, np.uint64(0)
    # Keys on the right are inverted, so that the nearest is the largest on both sides.
    lows = highs = low_rows = high_rows = splat(np.int32(MISSING), LANES)
    for index in range(0, count, LANES):
        eight, own, inside = load(order, index, LANES), load(keys, strip + index, LANES), places < count - index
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
def partition(rules: Any, keys: Any, tree: Tree, number: int, strip: int, scratch: Scratch) -> None:
    """The rows' keys in the chosen column are in `scratch.block`, from `strip` on."""
    node, visit = tree.nodes[number], scratch.visit[0]
    order, rows, cut = tree.order[node.start :], visit.rows, visit.cut
    levels = rank_levels(rules, visit, scratch.block, strip, 1, scratch) if keys.categorical[visit.column] else 0
    fill = TOP - 1 if visit.missing_right else MISSING + 1
    lefts, node.low_row, node.high_row, missing = _divide(order, scratch.block, strip, rows, cut, fill, scratch.spare)
    node.gain, node.column, node.middle = visit.gain, visit.column, node.start + lefts
    # What the node never saw follows most of its rows.
    node.missing_right = visit.missing_right if missing else 2 * lefts <= rows
    if levels:
        bits = tree.level_sets[number]
        for byte in range(SET_BYTES):
            bits[byte] = 255 * node.missing_right
        for place in range(levels):
            level, right = np.int64(scratch.levels[PRESENT, place]), scratch.levels[KEYS, place] > cut
            bits[level >> 3] = bits[level >> 3] & ~(1 << (level & 7)) | right << (level & 7)


@kernel(inline=True)
def part_pair(keys: Keys, order: np.ndarray, node: Any, scratch: Scratch) -> None:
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
