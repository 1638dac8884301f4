"""The fourth step of growth: move a shard's rows to the children. Rows keep their order, so reads run forward."""

import numpy as np

from foldwise.engines.trees.boosting.state import PADDING, TRAINING, DataPartition, GroupedTable, Node, Params, Progress
from foldwise.models.trees.compress import append
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import derive, scramble
from foldwise.runtime.vectors import load, mask_bits, store

_LANE_INDICES = np.arange(8, dtype=np.uint32)


@kernel(inline=True)
def _copy(order: np.ndarray, start: int, spare: np.ndarray, count: int) -> None:
    whole = count // 16 * 16
    for index in range(0, whole, 16):
        store(order, start + index, load(spare, index, 16))
    for index in range(whole, count):
        put(order, start + index, get(spare, index))


@kernel(inline=True)
def bag_rows(params: Params, progress: Progress, roles: np.ndarray, first: int) -> tuple[np.int64, np.int64]:
    """Of the eight rows from `first`, a bit for each that is in the bag this round, and a bit for each that is out."""
    eight = load(roles, first, 8)
    in_bag = np.int64(mask_bits(eight == TRAINING))
    if params.row_share < 1:
        bits = scramble(
            load(_LANE_INDICES, 0, 8) + (params.first_row + first), derive(derive(params.seed, progress.iteration), -1)
        )
        in_bag &= np.int64(mask_bits(bits < np.int64(params.row_share * 2**32)))
    return in_bag, np.int64(mask_bits(eight != PADDING)) ^ in_bag


@kernel(inner=True)
def init_root(params: Params, progress: Progress, roles: np.ndarray, rows: DataPartition, shard: int) -> None:
    """Put a shard's rows in the root, those in the bag first."""
    order, spare = rows.order[shard], rows.spare[shard]
    in_bag = out_of_bag = 0
    for first in range(shard * params.stripe, params.rows, params.shards * params.stripe):
        for row in range(first, min(first + params.stripe, params.rows), 8):
            eight, (inside, outside) = load(_LANE_INDICES, 0, 8) + row, bag_rows(params, progress, roles, row)
            in_bag += append(order, in_bag, eight, inside)
            out_of_bag += append(spare, out_of_bag, eight, outside)
    _copy(order, in_bag, spare, out_of_bag)
    root = rows.ranges[shard, 0]
    root[0], root[1], root[2], root[3] = 0, in_bag, in_bag, in_bag + out_of_bag


@kernel(inner=True)
def partition(table: GroupedTable, rows: DataPartition, shard: int, parent: int, node: Node, sides: np.ndarray) -> None:
    """Split a shard's rows of `node`, whose index is `parent`. `sides` is scratch: whether each bin goes right."""
    split, info = node.split, table.column_info[node.split.column]
    if info.categorical:
        for level in range(info.bins):
            put(sides, level, split.level_set[level >> 3] >> (level & 7) & 1)
    else:
        last = split.bin
        for level in range(info.bins):
            put(sides, level, level > last)
        sides[0] = split.missing_right
    order, spare, column = rows.order[shard], rows.spare[shard], table.columns[split.column]
    ranges, child = rows.ranges[shard], node.child
    for kind in range(0, 4, 2):  # the rows in the bag, and then those out of it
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
