"""Prediction by walking: for large trees, and for a few rows.

Many walkers go down a level together, eight to a vector, and those that reach a leaf drop out of the list. So their
loads overlap, and no branch depends on the data. They are a block's rows in one tree or, with few rows, one row in
each tree.
"""

import numpy as np

from foldwise.models.trees.compress import append
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT, SET_BYTES, Trees, count_below
from foldwise.models.trees.search import Matrix
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import (
    convert,
    gather,
    lane,
    load,
    load_indices,
    mask_bits,
    reinterpret,
    select,
    splat,
    store,
)

_WALKERS = 256
_LANE_INDICES = np.arange(8, dtype=np.int32)
# Lists with an int32 for each walker, and room for a vector's overrun; a threshold takes two.
_ROOM = _WALKERS + 16
_JOBS, _NODES, _ROOTS, _CHILDREN, _TESTS, _CELLS, _DONE_JOBS, _DONE_LEAVES, _LEAVES, _THRESHOLDS = range(
    0, 10 * _ROOM, _ROOM
)
_FEW_ROWS = 64
# A block of rows should stay in the cache while the trees pass, unless the trees are too large to fetch so often.
_CACHED_VALUES = 1 << 14
_MAX_VALUES = 1 << 21
# Rows times trees in a task: enough to repay waking a thread, and few enough for Ctrl-C.
_LEAST_WALKS, _MOST_WALKS = 1 << 13, 1 << 22


def predict(trees: Trees, matrix: Matrix, columns: int, scores: np.ndarray, threads: int) -> None:
    rows, count = len(scores), max(len(trees.outputs), 1)
    size = 1
    if rows > 1:
        size = max(_CACHED_VALUES // columns, _WALKERS, 8 * len(trees.nodes) // count // max(columns // 8, 1))
        size = max(min(size, _MAX_VALUES // columns, _MOST_WALKS // count, rows), 1)

    def walk(span: tuple[int, int]) -> None:
        _predict_rows(trees, matrix, *span, np.empty((size, columns)), np.zeros(11 * _ROOM, np.int32), scores)

    if rows == 1:
        walk((0, 1))
    elif rows:
        tasks = max(-(-rows * count // _MOST_WALKS), min(threads, rows * count // _LEAST_WALKS))
        map_tasks(walk, spans(rows, -(-rows // (tasks + -tasks % threads * (tasks > 1)))), threads)


@kernel(inner=True)
def _read_rows(trees: Trees, matrix: Matrix, first: int, block: np.ndarray) -> None:
    """Copy rows as float64, with bins in place of categories."""
    rows, columns = block.shape
    for row in range(rows):
        for column in range(columns):
            value = get(matrix.values, (first + row) * matrix.row_step + column * matrix.column_step)
            put(block, row * columns + column, value)
    for position in range(len(trees.category_columns)):
        column, levels = trees.category_columns[position], trees.levels[position]
        for row in range(rows):
            found = count_below(levels, block[row, column])
            block[row, column] = found + 1 if levels[found] == block[row, column] else 0


@kernel(inline=True)
def _fetch_nodes(words: np.ndarray, root: int, row: int, step: int, active: int, lists: np.ndarray) -> None:
    """A loop of its own, because with the comparisons the chain of steps is too long for the CPU to overlap."""
    for walker in range(0, active, 8):
        eight = load_indices(lists, _NODES + walker, 8)
        fields = gather(words, 2 * root + 1, eight, 2)
        tests = convert(fields >> 32, np.int32)
        store(lists, _THRESHOLDS + 2 * walker, reinterpret(gather(words, 2 * root, eight, 2), np.int32))
        store(lists, _CHILDREN + walker, convert(fields, np.int32))
        store(lists, _TESTS + walker, tests)
        store(lists, _CELLS + walker, load(lists, _JOBS + walker, 8) * step + row + (tests >> FLAG_BITS))


@kernel(inline=True)
def _route_levels(trees: Trees, block: np.ndarray, active: int, lists: np.ndarray) -> None:
    """Move the walkers whose splits are on categories. They are listed first, where the leaves will go at the end."""
    listed = 0
    for walker in range(0, active, 8):
        chosen = np.int64(mask_bits(load(lists, _TESTS + walker, 8) & CATEGORY != 0))
        listed += append(lists, _LEAVES + listed, load(_LANE_INDICES, 0, 8) + walker, chosen)
    for index in range(listed):
        position = np.int64(get(lists, _LEAVES + index))
        level = np.int64(get(block, get(lists, _CELLS + position)))
        level_set = np.int64(lane(reinterpret(load(lists, _THRESHOLDS + 2 * position, 2), np.float64), 0))
        add(lists, _CHILDREN + position, get(trees.level_sets, level_set * SET_BYTES + (level >> 3)) >> (level & 7) & 1)


@kernel(inline=True)
def _walk(trees: Trees, tree: int, block: np.ndarray, row: int, jobs: int, lists: np.ndarray, by_rows: bool) -> None:
    """Find the leaves of `jobs` rows from `row` in one tree, or of one row in `jobs` trees from `tree`."""
    words, lane_indices, columns = trees.nodes.view(np.int64), load(_LANE_INDICES, 0, 8), block.shape[1]
    for walker in range(0, jobs, 8):
        store(lists, _JOBS + walker, lane_indices + walker)
        store(lists, _NODES + walker, splat(np.int32(0), 8))
    root, active, done = trees.roots[tree], jobs, 0
    for job in range(0 if by_rows else jobs):
        put(lists, _ROOTS + job, get(trees.roots, tree + job) - root)
        put(lists, _NODES + job, get(trees.roots, tree + job) - root)
    while active:
        # The last vector's spare lanes read the first job's root.
        store(lists, _JOBS + active, splat(np.int32(0), 8))
        store(lists, _NODES + active, splat(np.int32(0), 8))
        _fetch_nodes(words, root, row * columns, columns * by_rows, active, lists)
        _route_levels(trees, block, active * (len(trees.levels) > 0), lists)
        kept = 0
        for walker in range(0, active, 8):
            values, tests = (
                gather(block, 0, load_indices(lists, _CELLS + walker, 8), 1),
                load(lists, _TESTS + walker, 8),
            )
            above = values > reinterpret(load(lists, _THRESHOLDS + 2 * walker, 16), np.float64)
            right = select(above, np.int32(1), select(values != values, tests & MISSING_RIGHT, 0))
            own, children = load(lists, _JOBS + walker, 8), load(lists, _CHILDREN + walker, 8)
            inside = (1 << min(active - walker, 8)) - 1
            ended = np.int64(mask_bits(tests == LEAF)) & inside
            append(lists, _DONE_JOBS + done, own, ended)
            done += append(lists, _DONE_LEAVES + done, children, ended)
            append(lists, _JOBS + kept, own, inside ^ ended)
            if not by_rows:
                children += load(lists, _ROOTS + walker, 8)
                append(lists, _ROOTS + kept, load(lists, _ROOTS + walker, 8), inside ^ ended)
            kept += append(lists, _NODES + kept, children + select(tests & CATEGORY != 0, 0, right), inside ^ ended)
        active = kept
    for position in range(jobs):
        put(lists, _LEAVES + get(lists, _DONE_JOBS + position), get(lists, _DONE_LEAVES + position))


@kernel(inline=True)
def _add_leaf(values: np.ndarray, leaf: int, scores: np.ndarray, cell: int) -> None:
    width = values.shape[1]
    if width <= 2:
        add(scores, cell, get(values, leaf * width))
        if width == 2:
            add(scores, cell + 1, get(values, leaf * 2 + 1))
        return
    for output in range(0, width - 3, 4):
        store(scores, cell + output, load(scores, cell + output, 4) + load(values, leaf * width + output, 4))
    for output in range(width // 4 * 4, width):
        add(scores, cell + output, get(values, leaf * width + output))


@kernel
def _predict_rows(
    trees: Trees, matrix: Matrix, begin: int, end: int, room: np.ndarray, lists: np.ndarray, scores: np.ndarray
) -> None:
    count, outputs, values = len(trees.outputs), scores.shape[1], trees.values
    for first in range(begin, end, len(room)):
        block = room[: min(len(room), end - first)]
        _read_rows(trees, matrix, first, block)
        for row in range(first, first + len(block)):
            for output in range(outputs):
                scores[row, output] = trees.start[output]
        # Walkers in different trees count their nodes from the first tree's root, in 32 bits.
        if len(block) < _FEW_ROWS and len(trees.nodes) < 2**31:
            for row in range(len(block)):
                for tree in range(0, count, _WALKERS):
                    _walk(trees, tree, block, row, min(_WALKERS, count - tree), lists, False)
                    for job in range(min(_WALKERS, count - tree)):
                        cell = (first + row) * outputs + get(trees.outputs, tree + job)
                        _add_leaf(values, get(lists, _LEAVES + job), scores, cell)
            continue
        for tree in range(count):
            output = get(trees.outputs, tree)
            for row in range(0, len(block), _WALKERS):
                _walk(trees, tree, block, row, min(_WALKERS, len(block) - row), lists, True)
                for job in range(min(_WALKERS, len(block) - row)):
                    cell = (first + row + job) * outputs + output
                    _add_leaf(values, get(lists, _LEAVES + job), scores, cell)
