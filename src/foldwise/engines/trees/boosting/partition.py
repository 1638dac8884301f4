"""The fourth step of growth: move a shard's rows to the children. Rows keep their order, so reads run forward."""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting.state import PADDING, TRAINING, Rows, Table
from foldwise.models.trees.compress import append
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import derive, scramble
from foldwise.runtime.vectors import load, mask_bits, store

_PLACES = np.arange(8, dtype=np.uint32)


@kernel(inline=True)
def _copy(order: np.ndarray, start: int, spare: np.ndarray, count: int) -> None:
    whole = count // 16 * 16
    for index in range(0, whole, 16):
        store(order, start + index, load(spare, index, 16))
    for index in range(whole, count):
        put(order, start + index, get(spare, index))


@kernel(inline=True)
def draw_rows(rules: Any, progress: Any, roles: np.ndarray, first: int) -> tuple[Any, Any]:
    """Of the eight rows from `first`, a bit for each that this round counts, and a bit for each passenger."""
    eight = load(roles, first, 8)
    counted = np.int64(mask_bits(eight == TRAINING))
    if rules.row_share < 1:
        bits = scramble(load(_PLACES, 0, 8) + (rules.first_row + first), derive(derive(rules.seed, progress.round), -1))
        counted &= np.int64(mask_bits(bits < np.int64(rules.row_share * 2**32)))
    return counted, np.int64(mask_bits(eight != PADDING)) ^ counted


@kernel(inner=True)
def plant(rules: Any, progress: Any, roles: np.ndarray, rows: Rows, shard: int) -> None:
    """Put a shard's rows in the root, as counted rows or passengers."""
    order, spare = rows.order[shard], rows.spare[shard]
    counted = passengers = 0
    for first in range(shard * rules.stripe, rules.rows, rules.shards * rules.stripe):
        for row in range(first, min(first + rules.stripe, rules.rows), 8):
            eight, (counts, rides) = load(_PLACES, 0, 8) + row, draw_rows(rules, progress, roles, row)
            counted += append(order, counted, eight, counts)
            passengers += append(spare, passengers, eight, rides)
    _copy(order, counted, spare, passengers)
    root = rows.ranges[shard, 0]
    root[0], root[1], root[2], root[3] = 0, counted, counted, counted + passengers


@kernel(inner=True)
def partition(table: Table, rows: Rows, shard: int, parent: int, node: Any, sides: np.ndarray) -> None:
    split, about = node.split, table.about[node.split.column]
    if about.categorical:
        for level in range(about.bins):
            put(sides, level, split.level_set[level >> 3] >> (level & 7) & 1)
    else:
        last = split.bin
        for level in range(about.bins):
            put(sides, level, level > last)
        sides[0] = split.missing_right
    order, spare, column = rows.order[shard], rows.spare[shard], table.columns[split.column]
    ranges, child = rows.ranges[shard], node.child
    for kind in range(0, 4, 2):
        start, stop = ranges[parent, kind], ranges[parent, kind + 1]
        moved, whole = 0, stop - (stop - start) % 8
        for index in range(start, whole, 8):
            rights = 0
            for lane in range(7, -1, -1):
                rights = 2 * rights + get(sides, get(column, get(order, index + lane)))
            eight = load(order, index, 8)
            append(order, index - moved, eight, 255 - rights)
            moved += append(spare, moved, eight, rights)
        for index in range(whole, stop):
            row = get(order, index)
            put(order, index - moved, row)
            put(spare, moved, row)
            moved += get(sides, get(column, row))
        _copy(order, stop - moved, spare, moved)
        ranges[child, kind], ranges[child, kind + 1] = start, stop - moved
        ranges[child + 1, kind], ranges[child + 1, kind + 1] = stop - moved, stop
