"""Prediction by walking: for large trees, and for a few rows.

Many walkers take a step in turn, and one that reaches a leaf starts on the next job at once. So their loads overlap,
and no branch depends on the data. The jobs are a block's rows for one tree or, with few rows, one row's trees.
"""

import numpy as np

from foldwise.engines.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT, SET_BYTES, Trees, count_below
from foldwise.engines.trees.search import Matrix
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import load, select, store

_WALKERS = 32
_FEW_ROWS = 200
# A large tree's deep nodes come from memory once for each block, so blocks are large; Ctrl-C limits their steps.
_BLOCK_VALUES = 1 << 20
_BLOCK_WALKS = 1 << 22


def predict(trees: Trees, matrix: Matrix, columns: int, scores: np.ndarray, threads: int) -> None:
    rows, count = len(scores), len(trees.outputs)

    def walk(span: tuple[int, int]) -> None:
        size = span[1] - span[0]
        walkers = np.empty(2 * _WALKERS + max(size, count), np.int64)
        _predict_block(trees, matrix, span[0], np.empty((size, columns)), walkers, scores)

    if rows == 1:
        walk((0, 1))
    elif rows:
        blocks = -(-rows // max(_FEW_ROWS, min(_BLOCK_VALUES // columns, _BLOCK_WALKS // max(count, 1))))
        blocks += -blocks % threads * (rows * count > _BLOCK_WALKS >> 10)
        map_tasks(walk, spans(rows, -(-rows // blocks)), threads)


@kernel(inner=True)
def _read_rows(trees: Trees, matrix: Matrix, first: int, block: np.ndarray) -> bool:
    """Copy rows as float64, with bins in place of categories, and say whether all are plain numbers."""
    rows, columns = block.shape
    plain = len(trees.category_columns) == 0
    for row in range(rows):
        for column in range(columns):
            value = get(matrix.values, (first + row) * matrix.row_step + column * matrix.column_step)
            put(block, row * columns + column, value)
            plain &= value == value
    for place in range(len(trees.category_columns)):
        column, levels = trees.category_columns[place], trees.levels[place]
        for row in range(rows):
            found = count_below(levels, block[row, column])
            block[row, column] = found + 1 if levels[found] == block[row, column] else 0
    return plain


@kernel(inline=True)
def _walk(
    trees: Trees, block: np.ndarray, fixed: int, jobs: int, walkers: np.ndarray, by_rows: bool, plain: bool
) -> None:
    """Leave each job's leaf after the walkers' own entries. `fixed` is the tree, or without `by_rows` the row."""
    columns, active = block.shape[1], min(_WALKERS, jobs)
    nodes = trees.nodes[trees.roots[fixed] :] if by_rows else trees.nodes
    for walker in range(active):
        put(walkers, 2 * walker, walker)
        put(walkers, 2 * walker + 1, 0)
    following = active
    while active:
        for cell in range(0, 2 * active, 2):
            job = get(walkers, cell)
            node = get(nodes, get(walkers, cell + 1) + (0 if by_rows else get(trees.roots, job)))
            test, child = node.test, np.int64(node.child)
            value = get(block, (job if by_rows else fixed) * columns + (test >> FLAG_BITS))
            right = np.int64(value > node.threshold)
            if not plain:
                right |= np.int64(value != value) & test & MISSING_RIGHT
                if test & CATEGORY:
                    level = np.int64(value)
                    right = (
                        get(trees.level_sets, np.int64(node.threshold) * SET_BYTES + (level >> 3)) >> (level & 7) & 1
                    )
            put(walkers, 2 * _WALKERS + job, child)
            put(walkers, cell, select(test == LEAF, following, job))
            put(walkers, cell + 1, select(test == LEAF, 0, child + right))
            following += test == LEAF
        if following > jobs:
            # Walkers that were given no real job retire.
            kept = 0
            for cell in range(0, 2 * active, 2):
                job = get(walkers, cell)
                put(walkers, 2 * kept, job)
                put(walkers, 2 * kept + 1, get(walkers, cell + 1))
                kept += job < jobs
            active, following = kept, jobs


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
def _predict_block(
    trees: Trees, matrix: Matrix, first: int, block: np.ndarray, walkers: np.ndarray, scores: np.ndarray
) -> None:
    rows, count, outputs, leaves = len(block), len(trees.outputs), scores.shape[1], walkers[2 * _WALKERS :]
    plain = _read_rows(trees, matrix, first, block)
    for row in range(first, first + rows):
        for output in range(outputs):
            scores[row, output] = trees.start[output]
    for row in range(rows * (rows < _FEW_ROWS)):
        if plain:
            _walk(trees, block, row, count, walkers, False, True)
        else:
            _walk(trees, block, row, count, walkers, False, False)
        for tree in range(count):
            _add_leaf(trees.values, get(leaves, tree), scores, (first + row) * outputs + get(trees.outputs, tree))
    for tree in range(count * (rows >= _FEW_ROWS)):
        if plain:
            _walk(trees, block, tree, rows, walkers, True, True)
        else:
            _walk(trees, block, tree, rows, walkers, True, False)
        for row in range(rows):
            _add_leaf(trees.values, get(leaves, row), scores, (first + row) * outputs + get(trees.outputs, tree))
