"""Write a grown tree out as fitted nodes."""

from typing import Any

import numpy as np

from foldwise.engines.trees.binning import midpoint
from foldwise.engines.trees.cart.state import Output, Tree
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, SET_BYTES
from foldwise.models.trees.search import Matrix
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.vectors import reinterpret

# Nodes whose values are fetched together.
_BLOCK = 128


@kernel(inline=True)
def falls_short(gain: float, min_decrease: float, total_weight: float) -> bool:
    return gain < min_decrease * total_weight * (1 - 1e-7)


@kernel(inline=True)
def _is_leaf(trim: Any, node: Any, total_weight: float) -> bool:
    if not node.child or node.child >= trim.max_nodes or node.depth >= trim.max_depth:
        return True
    return node.stop - node.start < trim.min_split_rows or falls_short(node.gain, trim.min_decrease, total_weight)


@kernel(inline=True)
def _write_value(rules: Any, trim: Any, tree: Tree, node: Any, values: np.ndarray) -> int:
    """Give the row of `values` that holds a leaf's."""
    if rules.classes and node.impurity == 0:
        return int(node.value)
    own = values[trim.written_values]
    trim.written_values += 1
    for output in range(len(own)):
        own[output] = 0.0 if rules.classes else node.value
    for row in tree.order[node.start : node.stop * (rules.classes > 0)]:
        own[np.int64(tree.targets[row])] += tree.weights[row]
    for output in range(rules.classes):
        own[output] /= node.weight
    return trim.written_values - 1


@kernel(inner=True)
def finish(
    rules: Any,
    trims: np.ndarray,
    place: int,
    keys: Any,
    by_class: np.ndarray,
    tree: Tree,
    stack: np.ndarray,
    output: Output,
) -> None:
    """Nodes are numbered as depth-first growth on one thread would have, or else in best-first order.

    A threshold is left as the two rows that it lies between; `place_thresholds` completes it.
    """
    trim, nodes, all_facts = trims[place], output.nodes[place], output.facts[place]
    root, values = trim.written_nodes, output.values[place]
    stack[0], stack[1], depth, count = 0, 0, 2, 1
    while depth:
        depth -= 2
        number, node = stack[depth], tree.nodes[stack[depth]]
        fitted, facts = nodes[root + stack[depth + 1]], all_facts[root + stack[depth + 1]]
        facts.weight, facts.impurity, facts.rows = node.weight, node.impurity, node.stop - node.start
        if _is_leaf(trim, node, tree.nodes[0].weight):
            fitted.threshold, fitted.child, fitted.test = (
                node.weight,
                _write_value(rules, trim, tree, node, values),
                LEAF,
            )
            continue
        fitted.child = node.child if rules.best_first else count
        count += 2
        for side in (1, 0):
            stack[depth], stack[depth + 1] = node.child + side, fitted.child + side
            depth += 2
        if keys.categorical[node.column]:
            fitted.threshold, fitted.test = trim.written_sets, node.column << FLAG_BITS | CATEGORY
            for byte in range(SET_BYTES):
                output.level_sets[place, trim.written_sets, byte] = tree.level_sets[number, byte]
            trim.written_sets += 1
        else:
            fitted.threshold = reinterpret(get(by_class, node.low_row) << 32 | get(by_class, node.high_row), np.float64)
            fitted.test = node.column << FLAG_BITS | node.missing_right
    trim.written_nodes += count
    trim.written_trees += 1
    output.roots[place, trim.written_trees] = trim.written_nodes


@kernel(inline=True)
def _cells(matrix: Matrix, node: Any) -> tuple[int, int]:
    rows, base = reinterpret(node.threshold, np.int64), (node.test >> FLAG_BITS) * matrix.column_step
    return base + (rows >> 32) * matrix.row_step, base + (rows & 0xFFFFFFFF) * matrix.row_step


def place_thresholds(
    features: Any, nodes: np.ndarray, roots: np.ndarray, first: int, at_random: bool, seed: Any
) -> None:
    """Put each threshold midway between its two values, or anywhere between them. The trees start at number `first`."""
    if not isinstance(features, Matrix):
        # A sparse table's values are looked up first, and stand as one column in which each has a row of its own.
        splits = np.flatnonzero(nodes["test"] != LEAF)
        rows = nodes["threshold"][splits].view(np.int32)
        values = features[rows, (nodes["test"][splits] >> FLAG_BITS).repeat(2)] if len(splits) else ()
        features = Matrix(as_input(np.ravel(values), np.float64), 1, 0)
        nodes["threshold"][splits] = np.arange(len(rows), dtype=np.int32).view(np.float64)
    _place(features, nodes, roots, first, at_random, seed, np.empty(_BLOCK, np.int64))


@kernel(inline=True)
def _place_one(matrix: Matrix, node: Any, at_random: bool, key: Any) -> None:
    low_cell, high_cell = _cells(matrix, node)
    low, high = np.float64(get(matrix.values, low_cell)), np.float64(get(matrix.values, high_cell))
    # Where only missing values went right, every number goes left.
    threshold = np.inf if high != high else midpoint(low, high)
    if at_random:
        # Not keyed by the node's number, which would differ between trims.
        bits = derive(key ^ reinterpret(threshold, np.uint64), node.test >> FLAG_BITS)
        drawn = low + (high - low) * (below(bits, 2**32) * 2.0**-32)
        threshold = drawn if low <= drawn < high else threshold
    node.threshold = threshold


@kernel
def _place(
    matrix: Matrix, nodes: np.ndarray, roots: np.ndarray, first: int, at_random: bool, seed: Any, splits: np.ndarray
) -> None:
    for tree in range(len(roots) - 1):
        key = derive(seed, first + tree)
        for start in range(roots[tree], roots[tree + 1], _BLOCK):
            # Listed first, since a branch on the kind of node would be mispredicted half the time.
            count = 0
            for index in range(start, min(start + _BLOCK, roots[tree + 1])):
                put(splits, count, index)
                count += not get(nodes, index).test & (LEAF | CATEGORY)
            for index in splits[:count]:
                for cell in _cells(matrix, get(nodes, index)):
                    prefetch(matrix.values, cell)
            for index in splits[:count]:
                _place_one(matrix, get(nodes, index), at_random, key)
