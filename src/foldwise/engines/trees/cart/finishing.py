"""Write a grown tree out as fitted nodes."""

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.engines.trees.binning import midpoint
from foldwise.engines.trees.cart.keys import Keys, SparseKeys
from foldwise.engines.trees.cart.state import GrowingTree, TreeBuffers
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, SET_BYTES
from foldwise.models.trees.search import Matrix
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.vectors import reinterpret

# Nodes whose values are fetched together.
_BLOCK = 128


@kernel(inline=True)
def gain_too_small(gain: float, min_impurity_decrease: float, total_weight: float) -> bool:
    return gain < min_impurity_decrease * total_weight * (1 - 1e-7)


@kernel(inline=True)
def _is_leaf(trim: np.record, node: np.record, total_weight: float) -> bool:
    if not node.child or node.child >= trim.max_nodes or node.depth >= trim.max_depth:
        return True
    return node.stop - node.start < trim.min_samples_split or gain_too_small(
        node.gain, trim.min_impurity_decrease, total_weight
    )


@kernel(inline=True)
def _write_value(params: np.record, trim: np.record, tree: GrowingTree, node: np.record, values: np.ndarray) -> int:
    """Give the row of `values` that holds a leaf's."""
    if params.classes and node.impurity == 0:
        return int(node.value)
    leaf = values[trim.written_values]
    trim.written_values += 1
    for output in range(len(leaf)):
        leaf[output] = 0.0 if params.classes else node.value
    for row in tree.order[node.start : node.stop * (params.classes > 0)]:
        leaf[np.int64(tree.targets[row])] += tree.weights[row]
    for output in range(params.classes):
        leaf[output] /= node.weight
    return trim.written_values - 1


@kernel(inner=True)
def write_tree(
    params: np.record,
    trims: np.ndarray,
    index: int,
    keys: Keys | SparseKeys,
    by_class: np.ndarray,
    tree: GrowingTree,
    stack: np.ndarray,
    output: TreeBuffers,
) -> None:
    """Nodes are numbered as depth-first growth on one thread would have, or else in best-first order.

    A threshold is left as the two rows that it lies between; `set_thresholds` completes it.
    """
    trim, nodes, all_stats = trims[index], output.nodes[index], output.stats[index]
    root, values = trim.written_nodes, output.values[index]
    stack[0], stack[1], depth, count = 0, 0, 2, 1
    while depth:
        depth -= 2
        number, node = stack[depth], tree.nodes[stack[depth]]
        fitted, stats = nodes[root + stack[depth + 1]], all_stats[root + stack[depth + 1]]
        stats.weight, stats.impurity, stats.rows = node.weight, node.impurity, node.stop - node.start
        if _is_leaf(trim, node, tree.nodes[0].weight):
            fitted.threshold, fitted.test = node.weight, LEAF
            fitted.child = _write_value(params, trim, tree, node, values)
            continue
        fitted.child = node.child if params.best_first else count
        count += 2
        for side in (1, 0):
            stack[depth], stack[depth + 1] = node.child + side, fitted.child + side
            depth += 2
        if keys.categorical[node.column]:
            fitted.threshold, fitted.test = trim.written_sets, node.column << FLAG_BITS | CATEGORY
            for byte in range(SET_BYTES):
                output.level_sets[index, trim.written_sets, byte] = tree.level_sets[number, byte]
            trim.written_sets += 1
        else:
            fitted.threshold = reinterpret(get(by_class, node.low_row) << 32 | get(by_class, node.high_row), np.float64)
            fitted.test = node.column << FLAG_BITS | node.missing_right
    trim.written_nodes += count
    trim.written_trees += 1
    output.roots[index, trim.written_trees] = trim.written_nodes


@kernel(inline=True)
def _cells(matrix: Matrix, node: np.record) -> tuple[int, int]:
    rows, base = reinterpret(node.threshold, np.int64), (node.test >> FLAG_BITS) * matrix.column_step
    return base + (rows >> 32) * matrix.row_step, base + (rows & 0xFFFFFFFF) * matrix.row_step


def set_thresholds(
    features: Matrix | SparseMatrix, nodes: np.ndarray, roots: np.ndarray, first: int, at_random: bool, seed: np.uint64
) -> None:
    """Put each threshold midway between its two values, or anywhere between them. The trees start at number `first`."""
    if not isinstance(features, Matrix):
        # A sparse table's values are looked up first, and stand as one column in which each has a row of its own.
        splits = np.flatnonzero(nodes["test"] != LEAF)
        rows = nodes["threshold"][splits].view(np.int32)
        values = features[rows, (nodes["test"][splits] >> FLAG_BITS).repeat(2)] if len(splits) else ()
        features = Matrix(as_input(np.ravel(values), np.float64), 1, 0)
        nodes["threshold"][splits] = np.arange(len(rows), dtype=np.int32).view(np.float64)
    _set_thresholds(features, nodes, roots, first, at_random, seed, np.empty(_BLOCK, np.int64))


@kernel(inline=True)
def _set_threshold(matrix: Matrix, node: np.record, at_random: bool, key: np.uint64) -> None:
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
def _set_thresholds(
    matrix: Matrix,
    nodes: np.ndarray,
    roots: np.ndarray,
    first: int,
    at_random: bool,
    seed: np.uint64,
    splits: np.ndarray,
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
                _set_threshold(matrix, get(nodes, index), at_random, key)
