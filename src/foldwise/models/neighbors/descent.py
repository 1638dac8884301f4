"""Search a tree, nearest box first."""

from typing import Any

import numpy as np

from foldwise.models.neighbors.distance import extend
from foldwise.models.neighbors.tree import EARLIEST, FAN, LEAF_LANES, NODE, START, STOP, Tree, arrange
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.shortlist import NO_ROW, push_if_smaller, sort_ascending
from foldwise.runtime.threads import checkpoint, map_tasks, spans
from foldwise.runtime.vectors import least, load, lowest_bit, mask_bits, maximum, select, splat, store

_CELLS_PER_CALL = 100_000_000
_QUERIES_PER_TASK = 512
# Near queries in turn find their leaves in the cache, which repays sorting them once the tree outgrows it.
_SORT_FROM_CELLS = 60_000
_SORTED_TOGETHER = 16
_CHILDREN = np.arange(FAN, dtype=np.int64)


@kernel(inline=True)
def _box_distances(tree: Tree, power: float, node: int, queries: np.ndarray, query: int) -> Any:
    columns, reduced = queries.shape[1], splat(0.0, FAN)
    for column in range(columns):
        value, box = get(queries, query * columns + column), (node * columns + column) * 2 * FAN
        gap = maximum(load(tree.boxes, box, FAN) - value, value - load(tree.boxes, box + FAN, FAN))
        reduced = extend(power, reduced, maximum(gap, 0.0))
    return reduced


@kernel(inline=True)
def _search_leaf(tree: Tree, power: float, link: int, queries: np.ndarray, query: int, found: Any, work: Any) -> None:
    distances, rows = found
    columns, count, start = queries.shape[1], distances.shape[1], get(tree.links, link + START)
    size, base = get(tree.links, link + STOP) - start, query * count
    for first in range(0, size, LEAF_LANES):
        reduced = splat(0.0, LEAF_LANES)
        for column in range(columns):
            values = load(tree.leaves, start * columns + column * size + first, LEAF_LANES)
            reduced = extend(power, reduced, values - get(queries, query * columns + column))
        in_leaf = (np.uint64(1) << np.uint64(min(size - first, LEAF_LANES))) - np.uint64(1)
        near = mask_bits(reduced <= get(distances, base)) & in_leaf
        store(work, 0, reduced)
        while near:
            place = lowest_bit(near)
            near &= near - np.uint64(1)
            push_if_smaller(distances, rows, base, count, get(work, place), get(tree.order, start + first + place))


@kernel
def _descend(
    tree: Tree, power: float, queries: np.ndarray, turns: np.ndarray, found: Any, work: np.ndarray, path: np.ndarray
) -> tuple[int, int]:
    """Answer the queries in `turns` until a call's work is done; give how many, and the rows and boxes measured.

    `work` holds a leaf's distances, then for each node on the `path` the distances to its unvisited children.
    """
    distances, rows = found
    count, measured = distances.shape[1], 0
    for turn in range(len(turns)):
        if measured * queries.shape[1] > _CELLS_PER_CALL:
            return turn, measured
        query = turns[turn]
        base, level, node = query * count, -1, 0
        for place in range(base, base + count):
            put(distances, place, np.inf)
            put(rows, place, NO_ROW)
        while True:
            if node or level < 0:
                level, measured = level + 1, measured + 2 * FAN
                put(path, level, node)
                store(work, LEAF_LANES + level * FAN, _box_distances(tree, power, node, queries, query))
            pending, node = load(work, LEAF_LANES + level * FAN, FAN), 0
            nearest, worst = least(pending), get(distances, base)
            if nearest > worst or nearest == np.inf:
                if not level:
                    break
                level -= 1
                continue
            child = lowest_bit(mask_bits(pending == nearest))
            store(work, LEAF_LANES + level * FAN, select(load(_CHILDREN, 0, FAN) == child, np.inf, pending))
            link = (get(path, level) * FAN + child) * 4
            if nearest == worst and get(tree.links, link + EARLIEST) > get(rows, base):
                continue
            node = get(tree.links, link + NODE)
            if not node:
                measured += get(tree.links, link + STOP) - get(tree.links, link + START)
                _search_leaf(tree, power, link, queries, query, found, work)
        sort_ascending(distances, rows, base, count)
    return len(turns), measured


def search(tree: Tree, power: float, queries: np.ndarray, count: int, threads: int) -> tuple[Any, Any, int]:
    """Reduced distances and rows of the nearest, and how many rows and boxes were measured to find them."""
    found = np.empty((len(queries), count)), np.empty((len(queries), count), np.int64)
    sorts = tree.leaves.size >= _SORT_FROM_CELLS and len(queries) > _QUERIES_PER_TASK
    turns = arrange(queries, _SORTED_TOGETHER, threads)[0] if sorts else np.arange(len(queries), dtype=np.int64)

    def answer(span: tuple[int, int]) -> int:
        (first, last), total = span, 0
        work, path = np.empty(LEAF_LANES + tree.depth * FAN), np.empty(tree.depth, np.int64)
        while first < last:
            checkpoint()
            done, measured = _descend(tree, power, queries, turns[first:last], found, work, path)
            first, total = first + done, total + measured
        return total

    size = min(_QUERIES_PER_TASK, max(16, len(queries) // (4 * threads)))
    return *found, sum(map_tasks(answer, spans(len(queries), size), threads))
