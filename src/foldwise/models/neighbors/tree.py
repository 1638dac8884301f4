"""Build a k-d tree whose nodes have up to eight children, so that one vector holds a column of all their boxes."""

from functools import partial
from typing import NamedTuple

import numpy as np

from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import greatest, least, load, maximum, minimum, select, splat, store

FAN = 8
LEAF_LANES = 16
# A link's fields: the child's node (0 for a leaf), its places in `order`, and the earliest row beneath it.
NODE, START, STOP, EARLIEST = range(4)
_LEAF_ROWS_PER_COLUMN = 8
_MAX_LEAF_ROWS = 64
_ROWS_PER_TASK = 20_000


class Tree(NamedTuple):
    boxes: np.ndarray  # (nodes, columns, 2, FAN) float64: each child's lowest and highest value
    links: np.ndarray  # (nodes, FAN, 4) int64
    leaves: np.ndarray  # float64: a leaf is a (columns, its rows) block at START * columns
    order: np.ndarray  # (rows,) int64: the row in each place
    depth: int


@kernel(inline=True)
def _widest(rows: np.ndarray, order: np.ndarray, start: int, stop: int) -> tuple[int, float]:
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
def _halve(rows: np.ndarray, order: np.ndarray, spare: np.ndarray, start: int, stop: int) -> int:
    """Partition stably, and give the place between the parts. Rows that look alike are cut in the middle."""
    column, pivot = _widest(rows, order, start, stop)
    low = high = start
    for place in range(start, stop):
        row = get(order, place)
        is_low = get(rows, row * rows.shape[1] + column) <= pivot
        put(order, low, row)
        put(spare, high, row)
        low, high = low + is_low, high + 1 - is_low
    for moved in range(high - start):
        put(order, low + moved, get(spare, start + moved))
    return low if start < low < stop else (start + stop) // 2


@kernel
def _split(rows: np.ndarray, order: np.ndarray, spare: np.ndarray, links: np.ndarray, leaf_rows: int) -> None:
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
            middle = _halve(rows, order, spare, stop - size, stop)
            links[node, largest, STOP], links[node, parts, START], links[node, parts, STOP] = middle, middle, stop


@kernel(inline=True)
def _fill_leaf(rows: np.ndarray, tree: Tree, node: int, child: int) -> None:
    columns, start = rows.shape[1], tree.links[node, child, START]
    size, earliest = tree.links[node, child, STOP] - start, len(rows)
    for place in range(size):
        row = get(tree.order, start + place)
        earliest = min(earliest, row)
        for column in range(columns):
            put(tree.leaves, start * columns + column * size + place, get(rows, row * columns + column))
    tree.links[node, child, EARLIEST] = earliest
    for column in range(columns):
        first, low, high = start * columns + column * size, np.inf, -np.inf
        if size >= 4:
            lows = highs = load(tree.leaves, first + size - 4, 4)
            for place in range(first, first + size - 4, 4):
                values = load(tree.leaves, place, 4)
                lows, highs = minimum(lows, values), maximum(highs, values)
            low, high = least(lows), greatest(highs)
        else:
            for place in range(first, first + size):
                low, high = minimum(low, get(tree.leaves, place)), maximum(high, get(tree.leaves, place))
        tree.boxes[node, column, 0, child], tree.boxes[node, column, 1, child] = low, high


@kernel
def _fill(rows: np.ndarray, tree: Tree, first: int, last: int) -> None:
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


def arrange(rows: np.ndarray, leaf_rows: int, threads: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """An order in which near rows are close together, and the links of each level of the tree."""
    order, spare = np.arange(len(rows), dtype=np.int64), np.empty(len(rows), np.int64)
    levels: list[np.ndarray] = []
    parts, nodes = np.array([[0, len(rows)]]), 1

    def split(links: np.ndarray) -> None:
        _split(rows, order, spare, links, leaf_rows)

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


def build(rows: np.ndarray, threads: int) -> Tree:
    """`rows` is read-only, C-ordered, float32 or float64."""
    columns = rows.shape[1]
    order, levels = arrange(rows, min(_LEAF_ROWS_PER_COLUMN * max(columns, 3), _MAX_LEAF_ROWS), threads)
    links = np.concatenate(levels)
    boxes = aligned_zeros((len(links), columns, 2, FAN), np.float64)
    tree = Tree(boxes, links, np.zeros(rows.size + LEAF_LANES), order, len(levels))
    fill, end = partial(_fill, rows, tree), len(links)
    for level in reversed(levels):
        end -= len(level)
        map_tasks(lambda span: fill(*span), [(end + first, end + last) for first, last in _tasks(level)], threads)
    return tree
