"""SHAP values for a block of rows at a time, in one depth-first pass over each tree. `forest.py` has the method."""

from typing import NamedTuple

import numpy as np

from foldwise.engines.shapley import single
from foldwise.engines.shapley.forest import (
    LANES,
    LEAF,
    LEVELS,
    MISSING_RIGHT,
    FlatForest,
    PreparedForest,
    TreePaths,
    level_goes_right,
    phi_factors,
    product_factors,
)
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import load, multiply_add, select, splat, store

# Rows that share a node's divisions. With more, a deep path's products leave the first-level cache.
_BLOCK = 32
# Nodes times blocks in a task, so that Ctrl-C is seen in time; and the most rows, which bounds a wide table's copies.
_TASK_VISITS, _TASK_ROWS = 1 << 20, 512


class _RowBlock(NamedTuple):
    features: np.ndarray  # (columns, _BLOCK)
    directions: np.ndarray  # (outputs, _BLOCK)
    phi: np.ndarray  # (columns, _BLOCK)
    rows: int


class _PathStack(NamedTuple):
    """For each depth: the node, and the state of the column that was split to reach it. Depth 0 stands for none."""

    nodes: np.ndarray
    shares: np.ndarray  # p, the zero fraction
    passes: np.ndarray  # (depths, _BLOCK): s, the one fraction
    products: np.ndarray  # (depths, points, _BLOCK)
    sums: np.ndarray  # (depths, points, _BLOCK)


def shapley_values(trees: PreparedForest, features: np.ndarray, directions: np.ndarray, threads: int = 1) -> np.ndarray:
    """(rows, columns): the Shapley values of each row's outputs, weighted by its (rows, outputs) `directions`.

    They add up to `directions · (the trees' sum - trees.expected)`. Columns that LEVELS tests read must hold whole
    numbers that the level sets have a bit for.
    """
    if single.is_faster(trees, len(features)):
        return single.row_by_row(trees, features, directions)
    values = np.empty(features.shape)

    def work(span: tuple[int, int]) -> None:
        rows, depths, points = span[1] - span[0], trees.depth + 1, len(trees.paths.quadrature) - 1
        blocks, along = _in_blocks(features[slice(*span)]), _in_blocks(directions[slice(*span)])
        phi = aligned_zeros(blocks.shape, np.float64)
        shapes = (depths,), (depths, _BLOCK), (depths, points, _BLOCK), (depths, points, _BLOCK)
        stack = _PathStack(np.zeros(depths, np.int64), *(aligned_zeros(shape, np.float64) for shape in shapes))
        stack.shares[0] = stack.passes[0] = stack.products[0] = 1
        _explain_rows(trees.forest, trees.paths, blocks, along, rows, stack, phi)
        values[slice(*span)] = phi.transpose(0, 2, 1).reshape(-1, features.shape[1])[:rows]

    affordable = _BLOCK * max(1, _TASK_VISITS // max(len(trees.forest.kinds), 1))
    even = LANES * max(1, -(-len(features) // (LANES * threads)))
    map_tasks(work, spans(len(features), min(affordable, even, _TASK_ROWS)), threads)
    return values


def _in_blocks(matrix: np.ndarray) -> np.ndarray:
    """(blocks, columns, _BLOCK), padded with zeros."""
    blocks = aligned_zeros((-(-len(matrix) // _BLOCK), matrix.shape[1], _BLOCK), np.float64)
    for block, (start, stop) in zip(blocks, spans(len(matrix), _BLOCK), strict=True):
        block[:, : stop - start] = matrix[start:stop].T
    return blocks


@kernel(inline=True)
def _pass_rows(
    forest: FlatForest, split: int, is_right: bool, block: _RowBlock, passes: np.ndarray, at: int, old: int
) -> None:
    """Of the rows that pass at offset `old`, those that also take this side of the split."""
    first, side = forest.columns[split] * _BLOCK, np.float64(is_right)
    if forest.kinds[split] == LEVELS:
        for row in range(block.rows):
            goes_right = level_goes_right(forest, split, get(block.features, first + row))
            put(passes, at + row, get(passes, old + row) * (goes_right == is_right))
        return
    missing_side = np.float64(forest.kinds[split] == MISSING_RIGHT)
    for row in range(0, block.rows, LANES):
        values = load(block.features, first + row, LANES)
        sides = select(values > forest.thresholds[split], 1.0, select(values != values, missing_side, 0.0))
        store(passes, at + row, select(sides == side, load(passes, old + row, LANES), 0.0))


@kernel(inline=True)
def _descend(
    stack: _PathStack, depth: int, earlier: int, ratio: float, rule: np.ndarray, points: int, rows: int
) -> None:
    before, step = stack.shares[earlier], stack.products.shape[1] * _BLOCK
    share = stack.shares[depth] = before * ratio
    for point in range(points):
        passing, failing = product_factors(rule[0, point], before, share)
        for row in range(0, rows, LANES):
            passed = load(stack.passes, earlier * _BLOCK + row, LANES) > 0.0
            passes = load(stack.passes, depth * _BLOCK + row, LANES) > 0.0
            factor, cell = select(passes, passing, select(passed, failing, ratio)), depth * step + point * _BLOCK + row
            store(stack.products, cell, load(stack.products, cell - step, LANES) * factor)


@kernel(inline=True)
def _value_leaf(values: np.ndarray, output: int, block: _RowBlock, stack: _PathStack, depth: int, points: int) -> None:
    for row in range(0, block.rows, LANES):
        value = splat(0.0, LANES)
        for index in range(len(values)):
            value = multiply_add(load(block.directions, (output + index) * _BLOCK + row, LANES), values[index], value)
        for point in range(points):
            cell = (depth * stack.products.shape[1] + point) * _BLOCK + row
            store(stack.sums, cell, load(stack.products, cell, LANES) * value)


@kernel(inline=True)
def _ascend(
    stack: _PathStack,
    depth: int,
    earlier: int,
    is_right: bool,
    rule: np.ndarray,
    points: int,
    block: _RowBlock,
    column: int,
) -> None:
    before, share, step = stack.shares[earlier], stack.shares[depth], stack.sums.shape[1] * _BLOCK
    for point in range(points):
        passing, failing = phi_factors(rule[0, point], rule[1, point], before, share)
        for row in range(0, block.rows, LANES):
            passed = load(stack.passes, earlier * _BLOCK + row, LANES) > 0.0
            passes = load(stack.passes, depth * _BLOCK + row, LANES) > 0.0
            factor, cell = select(passes, passing, select(passed, failing, 0.0)), depth * step + point * _BLOCK + row
            sums, at = load(stack.sums, cell, LANES), column * _BLOCK + row
            store(block.phi, at, multiply_add(sums, factor, load(block.phi, at, LANES)))
            store(stack.sums, cell - step, sums + load(stack.sums, cell - step, LANES) if is_right else sums)


@kernel(inline=True)
def _earlier_depth(paths: TreePaths, root: int, split: int) -> np.int64:
    return np.int64(get(paths.depths, root + get(paths.repeats, split)))


@kernel(inline=True)
def _explain_tree(forest: FlatForest, paths: TreePaths, tree: int, block: _RowBlock, stack: _PathStack) -> None:
    root, points = forest.roots[tree], paths.points[tree]
    rule, node, depth = paths.quadrature[points], root + forest.children[root], np.int64(forest.kinds[root] != LEAF)
    stack.nodes[0] = root
    while depth:
        split = stack.nodes[depth - 1]
        earlier, is_right = _earlier_depth(paths, root, split), node > root + forest.children[split]
        _pass_rows(forest, split, is_right, block, stack.passes, depth * _BLOCK, earlier * _BLOCK)
        _descend(stack, depth, earlier, paths.covers[node] / paths.covers[split], rule, points, block.rows)
        if forest.kinds[node] != LEAF:
            stack.nodes[depth] = node
            node, depth = root + forest.children[node], depth + 1
            continue
        _value_leaf(forest.values[forest.children[node]], forest.outputs[tree], block, stack, depth, points)
        while depth:
            split = stack.nodes[depth - 1]
            earlier, is_right = _earlier_depth(paths, root, split), node > root + forest.children[split]
            _ascend(stack, depth, earlier, is_right, rule, points, block, forest.columns[split])
            if not is_right:
                node += 1
                break
            node, depth = split, depth - 1


@kernel
def _explain_rows(
    forest: FlatForest,
    paths: TreePaths,
    features: np.ndarray,
    directions: np.ndarray,
    rows: int,
    stack: _PathStack,
    phi: np.ndarray,
) -> None:
    for number in range(len(features)):
        block = _RowBlock(features[number], directions[number], phi[number], min(_BLOCK, rows - number * _BLOCK))
        for tree in range(len(forest.outputs)):
            _explain_tree(forest, paths, tree, block, stack)
