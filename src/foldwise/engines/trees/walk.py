"""Prediction by walking: for large trees, and for a few rows.

Many walkers, one for each row and tree, take a step in turn. Their loads overlap, and no branch depends on the data.
"""

import numpy as np

from foldwise.engines.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT, SET_BYTES, Trees, count_below
from foldwise.engines.trees.search import Matrix
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks, spans

_WALKERS = 1024
_BLOCK_VALUES = 1 << 17


def predict(trees: Trees, matrix: Matrix, columns: int, scores: np.ndarray, threads: int) -> None:
    def walk(span: tuple[int, int]) -> None:
        block, walkers = np.empty((span[1] - span[0], columns)), np.empty((5, _WALKERS), np.int64)
        _predict_block(trees, matrix, span[0], block, walkers, scores)

    rows = len(scores)
    if rows == 1:
        walk((0, 1))
    elif rows:
        map_tasks(walk, spans(rows, max(16, min(_BLOCK_VALUES // columns, -(-rows // threads)))), threads)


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
def _step(trees: Trees, block: np.ndarray, walkers: np.ndarray, active: int, plain: bool) -> int:
    """Move each active walker down a level, keep those not yet at a leaf at the front, and count them."""
    kept = 0
    for walker in range(active):
        index, root = get(walkers, walker), get(walkers, _WALKERS + walker)
        row, place = get(walkers, 2 * _WALKERS + walker), get(walkers, 3 * _WALKERS + walker)
        node = get(trees.nodes, index)
        test = node.test
        value = get(block, row + (test >> FLAG_BITS))
        right = np.int64(value > node.threshold)
        if not plain:
            right |= np.int64(value != value) & test & MISSING_RIGHT
            if test & CATEGORY:
                level = np.int64(value)
                right = get(trees.level_sets, np.int64(node.threshold) * SET_BYTES + (level >> 3)) >> (level & 7) & 1
        put(walkers, 4 * _WALKERS + place, index)
        put(walkers, kept, root + node.child + right)
        put(walkers, _WALKERS + kept, root)
        put(walkers, 2 * _WALKERS + kept, row)
        put(walkers, 3 * _WALKERS + kept, place)
        kept += (test & LEAF) == 0
    return kept


@kernel
def _predict_block(
    trees: Trees, matrix: Matrix, first: int, block: np.ndarray, walkers: np.ndarray, scores: np.ndarray
) -> None:
    rows, columns = block.shape
    outputs, width = scores.shape[1], trees.values.shape[1]
    plain = _read_rows(trees, matrix, first, block)
    for row in range(first, first + rows):
        for output in range(outputs):
            scores[row, output] = trees.start[output]
    count, trees_at_once = len(trees.outputs), max(1, _WALKERS // rows)
    for first_tree in range(0, count, trees_at_once):
        last_tree = min(first_tree + trees_at_once, count)
        for first_row in range(0, rows, _WALKERS):
            last_row, active = min(first_row + _WALKERS, rows), 0
            for tree in range(first_tree, last_tree):
                for row in range(first_row, last_row):
                    put(walkers, active, get(trees.roots, tree))
                    put(walkers, _WALKERS + active, get(trees.roots, tree))
                    put(walkers, 2 * _WALKERS + active, row * columns)
                    put(walkers, 3 * _WALKERS + active, active)
                    active += 1
            while active:
                active = (
                    _step(trees, block, walkers, active, True) if plain else _step(trees, block, walkers, active, False)
                )
            place = 4 * _WALKERS
            for tree in range(first_tree, last_tree):
                for row in range(first + first_row, first + last_row):
                    leaf, cell = get(trees.nodes, get(walkers, place)).child, row * outputs + get(trees.outputs, tree)
                    for output in range(width):
                        add(scores, cell + output, get(trees.values, leaf * width + output))
                    place += 1
