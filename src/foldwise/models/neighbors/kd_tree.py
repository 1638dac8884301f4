"""A k-d tree with bounding boxes, searched depth first with the nearest box first (Friedman, Bentley and Finkel, 1977).

A node has up to eight children, so that one SIMD vector holds a column of all their boxes.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from foldwise.annotations import Vector
from foldwise.models.neighbors.distance import Heaps, extend
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.shortlist import NO_ROW, push_if_smaller, sort_ascending
from foldwise.runtime.threads import checkpoint, map_tasks, spans
from foldwise.runtime.vectors import (
    greatest,
    least,
    load,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    select,
    splat,
    store,
)

FAN = 8
LEAF_LANES = 16
# A link's fields: the child's node (0 for a leaf), its range in `order`, and the earliest row beneath it.
NODE, START, STOP, EARLIEST = range(4)
_LEAF_ROWS_PER_COLUMN = 8
_MAX_LEAF_ROWS = 64
_ROWS_PER_TASK = 20_000
_CELLS_PER_CALL = 100_000_000
_QUERIES_PER_TASK = 512
# Near queries in turn find their leaves in the cache, which repays sorting them once the tree outgrows it.
_SORT_FROM_CELLS = 60_000
_SORTED_TOGETHER = 16
_CHILDREN = np.arange(FAN, dtype=np.int64)


class KDTree(NamedTuple):
    boxes: np.ndarray  # (nodes, columns, 2, FAN) float64: each child's lowest and highest value
    links: np.ndarray  # (nodes, FAN, 4) int64
    leaves: np.ndarray  # float64: a leaf is a (columns, its rows) block at START * columns
    order: np.ndarray  # (rows,) int64: the rows, leaf by leaf
    depth: int


@kernel(inline=True)
def _split_plane(rows: np.ndarray, order: np.ndarray, start: int, stop: int) -> tuple[int, float]:
    """The column of most variance in a sample of these rows, and its mean there."""
    columns, size = rows.shape[1], stop - start
    samples = min(size, 8 + (size >> 5), 128)
    step = size // samples
    best, best_spread, best_mean = 0, -1.0, 0.0
    for column in range(columns):
        origin = np.float64(get(rows, get(order, start) * columns + column))
        total = squares = 0.0
        for sample in range(1, samples):
            gap = get(rows, get(order, start + sample * step) * columns + column) - origin
            total, squares = total + gap, squares + gap * gap
        spread = squares * samples - total * total
        is_wider = spread > best_spread
        best, best_spread = select(is_wider, column, best), select(is_wider, spread, best_spread)
        best_mean = select(is_wider, origin + total / samples, best_mean)
    return best, best_mean


@kernel(inline=True)
def _split_rows(rows: np.ndarray, order: np.ndarray, scratch: np.ndarray, start: int, stop: int) -> int:
    """Partition stably, and give the index between the parts. Rows that look alike are cut in the middle."""
    column, pivot = _split_plane(rows, order, start, stop)
    low = high = start
    for index in range(start, stop):
        row = get(order, index)
        is_low = get(rows, row * rows.shape[1] + column) <= pivot
        put(order, low, row)
        put(scratch, high, row)
        low, high = low + is_low, high + 1 - is_low
    for moved in range(high - start):
        put(order, low + moved, get(scratch, start + moved))
    return low if start < low < stop else (start + stop) // 2


@kernel
def _split_nodes(rows: np.ndarray, order: np.ndarray, scratch: np.ndarray, links: np.ndarray, leaf_rows: int) -> None:
    """Share each node's rows, which its first link holds, among its links, always halving the largest part."""
    for node in range(len(links)):
        for parts in range(1, FAN):
            largest, size = 0, 0
            for part in range(parts):
                found = links[node, part, STOP] - links[node, part, START]
                largest, size = select(found > size, part, largest), max(found, size)
            if size <= leaf_rows:
                break
            stop = links[node, largest, STOP]
            middle = _split_rows(rows, order, scratch, stop - size, stop)
            links[node, largest, STOP], links[node, parts, START], links[node, parts, STOP] = middle, middle, stop


@kernel(inline=True)
def _fill_leaf(rows: np.ndarray, tree: KDTree, node: int, child: int) -> None:
    columns, start = rows.shape[1], tree.links[node, child, START]
    size, earliest = tree.links[node, child, STOP] - start, len(rows)
    for index in range(size):
        row = get(tree.order, start + index)
        earliest = min(earliest, row)
        for column in range(columns):
            put(tree.leaves, start * columns + column * size + index, get(rows, row * columns + column))
    tree.links[node, child, EARLIEST] = earliest
    for column in range(columns):
        first, low, high = start * columns + column * size, np.inf, -np.inf
        if size >= 4:
            lows = highs = load(tree.leaves, first + size - 4, 4)
            for index in range(first, first + size - 4, 4):
                values = load(tree.leaves, index, 4)
                lows, highs = minimum(lows, values), maximum(highs, values)
            low, high = least(lows), greatest(highs)
        else:
            for index in range(first, first + size):
                low, high = minimum(low, get(tree.leaves, index)), maximum(high, get(tree.leaves, index))
        tree.boxes[node, column, 0, child], tree.boxes[node, column, 1, child] = low, high


@kernel
def _fill_nodes(rows: np.ndarray, tree: KDTree, first: int, last: int) -> None:
    """The leaves and boxes of some nodes, whose child nodes are filled already."""
    columns = rows.shape[1]
    for node in range(first, last):
        for column in range(columns):
            store(tree.boxes, (node * columns + column) * 2 * FAN, splat(np.inf, FAN))
            store(tree.boxes, (node * columns + column) * 2 * FAN + FAN, splat(-np.inf, FAN))
        for child in range(FAN):
            below = tree.links[node, child, NODE]
            if below:
                for column in range(columns):
                    box = (below * columns + column) * 2 * FAN
                    tree.boxes[node, column, 0, child] = least(load(tree.boxes, box, FAN))
                    tree.boxes[node, column, 1, child] = greatest(load(tree.boxes, box + FAN, FAN))
                earliest = len(rows)
                for link in range(FAN):
                    if tree.links[below, link, STOP]:
                        earliest = min(earliest, tree.links[below, link, EARLIEST])
                tree.links[node, child, EARLIEST] = earliest
            elif tree.links[node, child, STOP]:
                _fill_leaf(rows, tree, node, child)


def _tasks(links: np.ndarray) -> list[tuple[int, int]]:
    rows = int((links[:, :, STOP] - links[:, :, START]).sum())
    return spans(len(links), max(1, len(links) * _ROWS_PER_TASK // rows))


def partition(rows: np.ndarray, leaf_rows: int, threads: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """An order in which near rows are close together, and the links of each level of the tree."""
    order, scratch = np.arange(len(rows), dtype=np.int64), np.empty(len(rows), np.int64)
    levels: list[np.ndarray] = []
    parts, nodes = np.array([[0, len(rows)]]), 1

    def split(links: np.ndarray) -> None:
        _split_nodes(rows, order, scratch, links, leaf_rows)

    while len(parts):
        links = np.zeros((len(parts), FAN, 4), np.int64)
        links[:, 0, START : STOP + 1] = parts
        map_tasks(split, (links[first:last] for first, last in _tasks(links)), threads)
        flat = links.reshape(-1, 4)
        large = np.flatnonzero(flat[:, STOP] - flat[:, START] > leaf_rows)
        flat[large, NODE] = np.arange(nodes, nodes + len(large))
        parts, nodes = flat[large, START : STOP + 1], nodes + len(large)
        levels.append(links)
    return order, levels


def build(rows: np.ndarray, threads: int) -> KDTree:
    """`rows` is read-only, C-ordered, float32 or float64."""
    columns = rows.shape[1]
    order, levels = partition(rows, min(_LEAF_ROWS_PER_COLUMN * max(columns, 3), _MAX_LEAF_ROWS), threads)
    links = np.concatenate(levels)
    boxes = aligned_zeros((len(links), columns, 2, FAN), np.float64)
    tree = KDTree(boxes, links, np.zeros(rows.size + LEAF_LANES), order, len(levels))
    fill, end = partial(_fill_nodes, rows, tree), len(links)
    for level in reversed(levels):
        end -= len(level)
        map_tasks(lambda span: fill(*span), [(end + first, end + last) for first, last in _tasks(level)], threads)
    return tree


@kernel(inline=True)
def _box_distances(tree: KDTree, power: float, node: int, queries: np.ndarray, query: int) -> Vector:
    columns, reduced = queries.shape[1], splat(0.0, FAN)
    for column in range(columns):
        value, box = get(queries, query * columns + column), (node * columns + column) * 2 * FAN
        gap = maximum(load(tree.boxes, box, FAN) - value, value - load(tree.boxes, box + FAN, FAN))
        reduced = extend(power, reduced, maximum(gap, 0.0))
    return reduced


@kernel(inline=True)
def _search_leaf(
    tree: KDTree, power: float, link: int, queries: np.ndarray, query: int, found: Heaps, work: np.ndarray
) -> None:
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
            index = lowest_bit(near)
            near &= near - np.uint64(1)
            push_if_smaller(distances, rows, base, count, get(work, index), get(tree.order, start + first + index))


@kernel
def _search_queries(
    tree: KDTree, power: float, queries: np.ndarray, order: np.ndarray, found: Heaps, work: np.ndarray, path: np.ndarray
) -> tuple[int, int]:
    """Answer the queries in `order` until a call's work is done; give how many, and the rows and boxes measured.

    `work` holds a leaf's distances, then for each node on the `path` the distances to its unvisited children.
    """
    distances, rows = found
    count, measured = distances.shape[1], 0
    for position in range(len(order)):
        if measured * queries.shape[1] > _CELLS_PER_CALL:
            return position, measured
        query = order[position]
        base, level, node = query * count, -1, 0
        for index in range(base, base + count):
            put(distances, index, np.inf)
            put(rows, index, NO_ROW)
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
    return len(order), measured


def search(
    tree: KDTree, power: float, queries: np.ndarray, count: int, threads: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Reduced distances and rows of the nearest, and how many rows and boxes were measured to find them."""
    found = np.empty((len(queries), count)), np.empty((len(queries), count), np.int64)
    sorts = tree.leaves.size >= _SORT_FROM_CELLS and len(queries) > _QUERIES_PER_TASK
    order = partition(queries, _SORTED_TOGETHER, threads)[0] if sorts else np.arange(len(queries), dtype=np.int64)

    def answer(span: tuple[int, int]) -> int:
        (first, last), total = span, 0
        work, path = np.empty(LEAF_LANES + tree.depth * FAN), np.empty(tree.depth, np.int64)
        while first < last:
            checkpoint()
            done, measured = _search_queries(tree, power, queries, order[first:last], found, work, path)
            first, total = first + done, total + measured
        return total

    size = min(_QUERIES_PER_TASK, max(16, len(queries) // (4 * threads)))
    return *found, sum(map_tasks(answer, spans(len(queries), size), threads))
