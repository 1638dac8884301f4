"""Path-dependent TreeSHAP (Lundberg, Erion and Lee, 2018) as an integral: one pass down a tree, and one back up.

On the way to a leaf of value v, let column j's splits pass a share p_j of the training weight, and let s_j be 1 if they
all pass the row, else 0: the paper's *zero fraction* and *one fraction*. With g_j(t) = t·s_j + (1 - t)·p_j, the leaf
adds to φ_i, the SHAP value of column i,

    ∫ v · Π_j g_j(t) · (s_i - p_i) / g_i(t) dt    over t from 0 to 1,

a polynomial, so Gauss-Legendre quadrature is exact. Going down an edge updates the *product* Π g_j at each point.
Coming back up, the *sum* of v · Π g_j over the leaves below is added to φ of the edge's column, less what the last
edge on that column will add for the same leaves.

Below, p is `before` above an edge and `share` under it, and `t` is one point or a vector of them. The two factors are
for a row that passes the edge, and for one that fails its column here first.

Usually a vector's lanes hold a block of rows, which take one depth-first pass over each tree. For a row or two they
hold the integral's points instead, and nothing branches on a tree's shape. Both ways make the same additions in the
same order, so a row's values do not depend on its batch.
"""

from typing import NamedTuple

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.shapley.forest import LANES, LEAF, LEVELS, MISSING_RIGHT, FlatForest, PreparedForest, TreePaths
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import lane, load, multiply_add, select, splat, store

# Rows that share a node's divisions. With more, a deep path's products leave the first-level cache.
_BLOCK = 32
# Nodes times blocks in a task, so that Ctrl-C is seen in time; and the most rows, which bounds a wide table's copies.
_TASK_VISITS, _TASK_ROWS = 1 << 20, 512
# Row by row is slower with more rows than these, or with more nodes times points, as a tree's edges leave the cache.
_MOST_ROWS, _MOST_CELLS = 2, 1 << 16


class _Block(NamedTuple):
    features: np.ndarray  # (columns, _BLOCK)
    directions: np.ndarray  # (outputs, _BLOCK)
    phi: np.ndarray  # (columns, _BLOCK)
    rows: int


class _Stack(NamedTuple):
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
    if len(features) <= _MOST_ROWS and trees.max_nodes * trees.paths.quadrature.shape[2] <= _MOST_CELLS:
        return _row_by_row(trees, features, directions)
    values = np.empty(features.shape)

    def work(span: tuple[int, int]) -> None:
        rows, depths, points = span[1] - span[0], trees.depth + 1, len(trees.paths.quadrature) - 1
        blocks, along = _in_blocks(features[slice(*span)]), _in_blocks(directions[slice(*span)])
        phi = aligned_zeros(blocks.shape, np.float64)
        shapes = (depths,), (depths, _BLOCK), (depths, points, _BLOCK), (depths, points, _BLOCK)
        stack = _Stack(np.zeros(depths, np.int64), *(aligned_zeros(shape, np.float64) for shape in shapes))
        stack.shares[0] = stack.passes[0] = stack.products[0] = 1
        _explain_blocks(trees.forest, trees.paths, _Block(blocks, along, phi, rows), stack)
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
def _product_factors(t: Vector, before: float, share: float) -> tuple[Vector, Vector]:
    inverse = 1 / (t + (1 - t) * before)
    return (t + (1 - t) * share) * inverse, (1 - t) * share * inverse


@kernel(inline=True)
def _phi_factors(t: Vector, weight: Vector, before: float, share: float) -> tuple[Vector, Vector]:
    earlier = (1 - before) / (t + (1 - t) * before)
    return weight * ((1 - share) / (t + (1 - t) * share) - earlier), weight * (1 / (t - 1) - earlier)


@kernel(inline=True)
def _level_goes_right(forest: FlatForest, split: int, value: float) -> bool:
    level_set, level = np.int64(get(forest.thresholds, split)) * forest.level_sets.shape[1], np.int64(value)
    return get(forest.level_sets, level_set + (level >> 3)) >> (level & 7) & 1 != 0


@kernel(inline=True)
def _pass_rows(
    forest: FlatForest, split: int, is_right: bool, block: _Block, passes: np.ndarray, at: int, old: int
) -> None:
    """Of the rows that pass at offset `old`, those that also take this side of the split."""
    first, side = forest.columns[split] * _BLOCK, np.float64(is_right)
    if forest.kinds[split] == LEVELS:
        for row in range(block.rows):
            goes_right = _level_goes_right(forest, split, get(block.features, first + row))
            put(passes, at + row, get(passes, old + row) * (goes_right == is_right))
        return
    missing_side = np.float64(forest.kinds[split] == MISSING_RIGHT)
    for row in range(0, block.rows, LANES):
        values = load(block.features, first + row, LANES)
        sides = select(values > forest.thresholds[split], 1.0, select(values != values, missing_side, 0.0))
        store(passes, at + row, select(sides == side, load(passes, old + row, LANES), 0.0))


@kernel(inline=True)
def _descend(stack: _Stack, depth: int, earlier: int, ratio: float, rule: np.ndarray, points: int, rows: int) -> None:
    before, step = stack.shares[earlier], stack.products.shape[1] * _BLOCK
    share = stack.shares[depth] = before * ratio
    for point in range(points):
        passing, failing = _product_factors(rule[0, point], before, share)
        for row in range(0, rows, LANES):
            passed = load(stack.passes, earlier * _BLOCK + row, LANES) > 0.0
            passes = load(stack.passes, depth * _BLOCK + row, LANES) > 0.0
            factor, cell = select(passes, passing, select(passed, failing, ratio)), depth * step + point * _BLOCK + row
            store(stack.products, cell, load(stack.products, cell - step, LANES) * factor)


@kernel(inline=True)
def _value_leaf(values: np.ndarray, output: int, block: _Block, stack: _Stack, depth: int, points: int) -> None:
    for row in range(0, block.rows, LANES):
        value = splat(0.0, LANES)
        for index in range(len(values)):
            value = multiply_add(load(block.directions, (output + index) * _BLOCK + row, LANES), values[index], value)
        for point in range(points):
            cell = (depth * stack.products.shape[1] + point) * _BLOCK + row
            store(stack.sums, cell, load(stack.products, cell, LANES) * value)


@kernel(inline=True)
def _ascend(
    stack: _Stack, depth: int, earlier: int, is_right: bool, rule: np.ndarray, points: int, block: _Block, column: int
) -> None:
    before, share, step = stack.shares[earlier], stack.shares[depth], stack.sums.shape[1] * _BLOCK
    for point in range(points):
        passing, failing = _phi_factors(rule[0, point], rule[1, point], before, share)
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
def _explain_tree(forest: FlatForest, paths: TreePaths, tree: int, block: _Block, stack: _Stack) -> None:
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
def _explain_blocks(forest: FlatForest, paths: TreePaths, blocks: _Block, stack: _Stack) -> None:
    """The arrays of `blocks` have a further first axis."""
    for number in range(len(blocks.features)):
        rows = min(_BLOCK, blocks.rows - number * _BLOCK)
        block = _Block(blocks.features[number], blocks.directions[number], blocks.phi[number], rows)
        for tree in range(len(forest.outputs)):
            _explain_tree(forest, paths, tree, block, stack)


class _Edges(NamedTuple):
    """For each node of a tree, the edge that leads to it. The root stands for none."""

    shares: np.ndarray  # p, the zero fraction
    passes: np.ndarray  # s, the one fraction
    products: np.ndarray  # (nodes, points in whole vectors)
    sums: np.ndarray  # like `products`


def _row_by_row(trees: PreparedForest, features: np.ndarray, directions: np.ndarray) -> np.ndarray:
    values, nodes, cells = np.zeros(features.shape), trees.max_nodes, (trees.max_nodes, trees.paths.quadrature.shape[2])
    edges = _Edges(np.empty(nodes), np.empty(nodes), np.empty(cells), np.zeros(cells))
    edges.shares[:1] = edges.passes[:1] = edges.products[:1] = 1
    _explain_row_by_row(
        trees.forest, trees.paths, as_input(features, float), as_input(directions, float), edges, values
    )
    return values


@kernel(inline=True)
def _goes_right(forest: FlatForest, split: int, row: np.ndarray) -> bool:
    value, kind = get(row, get(forest.columns, split)), get(forest.kinds, split)
    if kind == LEVELS:
        return _level_goes_right(forest, split, value)
    return (value > get(forest.thresholds, split)) | ((value != value) & (kind == MISSING_RIGHT))


@kernel(inline=True)
def _choose(passes: float, passed: float, factors: tuple[Vector, Vector], failed_before: float) -> Vector:
    """Masks, since a choice between whole vectors would be a branch."""
    return select(splat(passes, LANES) > 0.0, factors[0], select(splat(passed, LANES) > 0.0, factors[1], failed_before))


@kernel(inline=True)
def _leaf_value(forest: FlatForest, node: int, output: int, directions: np.ndarray) -> float:
    """0 for a split."""
    is_leaf, width, value = get(forest.kinds, node) == LEAF, forest.values.shape[1], 0.0
    first = np.int64(get(forest.children, node)) * is_leaf * width
    for index in range(width):
        value = multiply_add(get(directions, output + index), get(forest.values, first + index), value)
    return value * is_leaf


@kernel(inline=True)
def _descend_tree(
    forest: FlatForest, paths: TreePaths, tree: int, row: np.ndarray, directions: np.ndarray, edges: _Edges
) -> None:
    root, output, points = forest.roots[tree], forest.outputs[tree], paths.points[tree]
    rule, step = paths.quadrature[points], paths.quadrature.shape[2]
    for node in range(1, (forest.roots[tree + 1] - root) * (forest.kinds[root] != LEAF)):
        parent = np.int64(get(paths.parents, root + node))
        split = root + parent
        earlier = np.int64(get(paths.repeats, split))
        ratio, before = get(paths.covers, root + node) / get(paths.covers, split), get(edges.shares, earlier)
        passed, value = get(edges.passes, earlier), _leaf_value(forest, root + node, output, directions)
        passes = passed * (_goes_right(forest, split, row) == (node > get(forest.children, split)))
        put(edges.shares, node, before * ratio)
        put(edges.passes, node, passes)
        for first in range(0, points, LANES):
            factor = _choose(passes, passed, _product_factors(load(rule, first, LANES), before, before * ratio), ratio)
            product = load(edges.products, parent * step + first, LANES) * factor
            store(edges.products, node * step + first, product)
            store(edges.sums, node * step + first, product * value)


@kernel(inline=True)
def _ascend_tree(forest: FlatForest, paths: TreePaths, tree: int, edges: _Edges, phi: np.ndarray) -> None:
    root, points = forest.roots[tree], paths.points[tree]
    rule, step = paths.quadrature[points], paths.quadrature.shape[2]
    node = np.int64(paths.successors[root])
    while node:
        parent = np.int64(get(paths.parents, root + node))
        earlier, column = np.int64(get(paths.repeats, root + parent)), get(forest.columns, root + parent)
        column_phi = get(phi, column)
        for first in range(0, points, LANES):
            t, weight = load(rule, first, LANES), load(rule, step + first, LANES)
            factors = _phi_factors(t, weight, get(edges.shares, earlier), get(edges.shares, node))
            factor = _choose(get(edges.passes, node), get(edges.passes, earlier), factors, 0.0)
            sums = load(edges.sums, node * step + first, LANES)
            store(edges.sums, parent * step + first, sums + load(edges.sums, parent * step + first, LANES))
            for point in range(LANES):
                column_phi = multiply_add(lane(sums, point), lane(factor, point), column_phi)
                if first + point + 1 == points:
                    break
        put(phi, column, column_phi)
        node = np.int64(get(paths.successors, root + node))


@kernel
def _explain_row_by_row(
    forest: FlatForest, paths: TreePaths, features: np.ndarray, directions: np.ndarray, edges: _Edges, phi: np.ndarray
) -> None:
    for row in range(len(features)):
        for tree in range(len(forest.outputs)):
            _descend_tree(forest, paths, tree, features[row], directions[row], edges)
            _ascend_tree(forest, paths, tree, edges, phi[row])
