"""A row at a time, with the integral's points in a vector's lanes, and no branch on a tree's shape.

It makes the additions of `trees.py` in the same order, so a row's values do not depend on its batch.
"""

from typing import NamedTuple

import numpy as np

from foldwise.annotations import Vector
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
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.vectors import lane, load, multiply_add, select, splat, store

# With more rows a vector of them is faster, and with more nodes times points a tree's edges leave the cache.
_MOST_ROWS, _MOST_CELLS = 2, 1 << 16


class _Edges(NamedTuple):
    """For each node of a tree, the edge that leads to it. The root stands for none."""

    shares: np.ndarray  # p, the zero fraction
    passes: np.ndarray  # s, the one fraction
    products: np.ndarray  # (nodes, points in whole vectors)
    sums: np.ndarray  # like `products`


def is_faster(trees: PreparedForest, rows: int) -> bool:
    return rows <= _MOST_ROWS and trees.max_nodes * trees.paths.quadrature.shape[2] <= _MOST_CELLS


def row_by_row(trees: PreparedForest, features: np.ndarray, directions: np.ndarray) -> np.ndarray:
    values, nodes, cells = np.zeros(features.shape), trees.max_nodes, (trees.max_nodes, trees.paths.quadrature.shape[2])
    edges = _Edges(np.empty(nodes), np.empty(nodes), np.empty(cells), np.zeros(cells))
    edges.shares[:1] = edges.passes[:1] = edges.products[:1] = 1
    _explain_rows(trees.forest, trees.paths, as_input(features, float), as_input(directions, float), edges, values)
    return values


@kernel(inline=True)
def _goes_right(forest: FlatForest, split: int, row: np.ndarray) -> bool:
    value, kind = get(row, get(forest.columns, split)), get(forest.kinds, split)
    if kind == LEVELS:
        return level_goes_right(forest, split, value)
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
def _descend(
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
            factor = _choose(passes, passed, product_factors(load(rule, first, LANES), before, before * ratio), ratio)
            product = load(edges.products, parent * step + first, LANES) * factor
            store(edges.products, node * step + first, product)
            store(edges.sums, node * step + first, product * value)


@kernel(inline=True)
def _ascend(forest: FlatForest, paths: TreePaths, tree: int, edges: _Edges, phi: np.ndarray) -> None:
    root, points = forest.roots[tree], paths.points[tree]
    rule, step = paths.quadrature[points], paths.quadrature.shape[2]
    node = np.int64(paths.successors[root])
    while node:
        parent = np.int64(get(paths.parents, root + node))
        earlier, column = np.int64(get(paths.repeats, root + parent)), get(forest.columns, root + parent)
        column_phi = get(phi, column)
        for first in range(0, points, LANES):
            t, weight = load(rule, first, LANES), load(rule, step + first, LANES)
            factors = phi_factors(t, weight, get(edges.shares, earlier), get(edges.shares, node))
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
def _explain_rows(
    forest: FlatForest, paths: TreePaths, features: np.ndarray, directions: np.ndarray, edges: _Edges, phi: np.ndarray
) -> None:
    for row in range(len(features)):
        for tree in range(len(forest.outputs)):
            _descend(forest, paths, tree, features[row], directions[row], edges)
            _ascend(forest, paths, tree, edges, phi[row])
