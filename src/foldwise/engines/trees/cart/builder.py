"""The kernel that builds trees, depth first or best first, and writes them out as fitted nodes.

Its position is in `progress`, so it can return to Python between any two nodes.
"""

import numpy as np

from foldwise.annotations import Kernel, SparseMatrix
from foldwise.engines.trees import heap
from foldwise.engines.trees.binning import midpoint
from foldwise.engines.trees.cart.criterion import compute_impurity, to_fixed_point
from foldwise.engines.trees.cart.keys import AnyKeys, Keys, SparseKeys
from foldwise.engines.trees.cart.masks import grow_on_masks
from foldwise.engines.trees.cart.partitioner import gather_strip, partition, split_pair, strip_start
from foldwise.engines.trees.cart.sampling import RowSampler, sample_rows
from foldwise.engines.trees.cart.splitter import find_best_split, find_sparse_split
from foldwise.engines.trees.cart.state import BITS, NO_GAIN, CartScratch, GrowingTree, TreeBuffers, start_node
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, SET_BYTES, Trees
from foldwise.models.trees.search import Matrix
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.vectors import reinterpret

# Rows times columns that pass before a return to Python, so that Ctrl-C is seen about every 100 ms.
_WORK_BETWEEN_RETURNS = 30_000_000
_WORK_OF_AN_ENTRY = 4
# Nodes whose values are fetched together.
_BLOCK = 128


@kernel(inline=True)
def _may_split(
    params: np.record, progress: np.record, keys: AnyKeys, tree: GrowingTree, node: np.record, scratch: CartScratch
) -> bool:
    """Compute a node's impurity, and reset `scratch.split` for it."""
    split, is_impure = scratch.split[0], compute_impurity(params, tree, node, scratch)
    if not node.depth:
        progress.total_weight = node.weight
    split.min_weight = params.min_weight_fraction_leaf * progress.total_weight
    split.min_gain = _min_gain(params, progress.total_weight)
    split.gain, split.priority, split.column = NO_GAIN, -1, 0
    if keys.has_categories and is_impure and not params.exact:
        split.ordering_class = below(derive(node.key, -2), split.present)
    return is_impure and split.rows >= params.min_samples_split and node.depth < params.max_depth


@kernel(inline=True)
def _split_dense(
    params: np.record, progress: np.record, keys: Keys, tree: GrowingTree, number: int, scratch: CartScratch
) -> bool:
    """Partition a node's rows if it has a split worth taking, and say whether it now waits for its children."""
    node, split = tree.nodes[number], scratch.split[0]
    order = tree.order[node.start :]
    # On masks, every cut that is tried takes a step for each class.
    fits_masks = params.by_masks and node.weight <= BITS
    if fits_masks and (params.random_thresholds or node.weight * split.present <= 2 * BITS):
        grow_on_masks(params, progress, keys, tree, number, scratch)
        return False
    if params.by_pairs and split.rows == 2:
        split_pair(keys, order, node, scratch)
        return node.gain >= split.min_gain
    to_fixed_point(split, scratch)
    find_best_split(params, keys, order, node.key, scratch)
    if split.gain < split.min_gain:
        return False
    if not split.in_strips:
        gather_strip(keys, order, split.rows, split.column, 1, 0, scratch)
    partition(params, keys, tree, number, strip_start(split.rows, split.best_lane * split.in_strips), scratch)
    return True


@kernel(inline=True)
def _split_sparse(
    params: np.record, progress: np.record, keys: SparseKeys, tree: GrowingTree, number: int, scratch: CartScratch
) -> bool:
    node, split = tree.nodes[number], scratch.split[0]
    to_fixed_point(split, scratch)
    progress.work += _WORK_OF_AN_ENTRY * find_sparse_split(params, keys, tree.order[node.start :], node.key, scratch)
    if split.gain < split.min_gain:
        return False
    partition(params, keys, tree, number, 0, scratch)
    return True


@kernel(inline=True)
def _queue(params: np.record, progress: np.record, node: np.record, number: int, frontier: np.ndarray) -> None:
    if node.stop - node.start < progress.defer_below:
        progress.deferred += 1
        frontier[len(frontier) - progress.deferred].item = number
        return
    if params.best_first:
        heap.push(frontier, progress.waiting, node.gain, number)
    else:
        frontier[progress.waiting].item = number
    progress.waiting += 1


@kernel(inline=True)
def _expand(params: np.record, progress: np.record, nodes: np.ndarray, frontier: np.ndarray) -> None:
    """Give the next waiting node its children."""
    node = nodes[heap.pop(frontier, progress.waiting) if params.best_first else frontier[progress.waiting - 1].item]
    progress.waiting -= 1
    node.child = progress.nodes
    start_node(nodes[node.child], node, 0)
    start_node(nodes[node.child + 1], node, 1)
    progress.nodes += 2
    progress.visited, progress.expanded = node.child, progress.nodes


@kernel(inline=True)
def _start_tree(
    params: np.record, progress: np.record, sampler: RowSampler, tree: GrowingTree, scratch: CartScratch
) -> None:
    root = tree.nodes[0]
    root.stop, root.key = sample_rows(params, progress.tree, sampler, tree, scratch), derive(params.seed, progress.tree)
    root.start = root.depth = root.child = progress.visited = progress.waiting = 0
    progress.growing, progress.nodes, progress.expanded = True, 1, 1


def _builder(split_node: Kernel) -> Kernel:
    """The kernel for one way to split, so that a dense table does not compile the sparse way."""

    @kernel
    def build(
        all_params: np.ndarray,
        all_progress: np.ndarray,
        trims: np.ndarray,
        keys: AnyKeys,
        sampler: RowSampler,
        tree: GrowingTree,
        scratch: CartScratch,
        output: TreeBuffers,
    ) -> bool:
        """Work up to `progress.stop_tree`, or without `progress.finishes` until no node waits; say if that is done."""
        params, progress = all_params[0], all_progress[0]
        progress.work = 0
        while progress.work < _WORK_BETWEEN_RETURNS:
            if progress.visited < progress.expanded:
                number, node = progress.visited, tree.nodes[progress.visited]
                progress.visited += 1
                may_split = _may_split(params, progress, keys, tree, node, scratch)
                if may_split and split_node(params, progress, keys, tree, number, scratch):
                    _queue(params, progress, node, number, scratch.frontier)
                progress.work += (node.stop - node.start + 8) * (params.max_features + 8)
            elif progress.waiting and not (params.best_first and progress.nodes >= 2 * params.max_leaf_nodes - 1):
                _expand(params, progress, tree.nodes, scratch.frontier)
            elif progress.growing:
                if not progress.finishes:
                    return True
                for index in range(len(trims)):
                    write_tree(params, trims, index, keys, sampler.by_class, tree, scratch.buffer, output)
                progress.tree, progress.growing = progress.tree + 1, False
            elif progress.tree == progress.stop_tree:
                return True
            else:
                _start_tree(params, progress, sampler, tree, scratch)
        return False

    return build


build_dense, build_sparse = _builder(_split_dense), _builder(_split_sparse)


@kernel(inline=True)
def _min_gain(limits: np.record, total_weight: float) -> float:
    return limits.min_impurity_decrease * total_weight * (1 - 1e-7)


@kernel(inline=True)
def _is_leaf(trim: np.record, node: np.record, total_weight: float) -> bool:
    if not node.child or node.child >= trim.max_nodes or node.depth >= trim.max_depth:
        return True
    return node.stop - node.start < trim.min_samples_split or node.gain < _min_gain(trim, total_weight)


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
    keys: AnyKeys,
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


def set_thresholds(features: Matrix | SparseMatrix, trees: Trees, first: int, params: np.ndarray) -> None:
    """Put each threshold midway between its two values, or anywhere between them. The trees start at number `first`."""
    nodes = trees.nodes
    if not isinstance(features, Matrix):
        # A sparse table's values are looked up first, and stand as one column in which each has a row of its own.
        splits = np.flatnonzero(nodes["test"] != LEAF)
        rows = nodes["threshold"][splits].view(np.int32)
        values = features[rows, (nodes["test"][splits] >> FLAG_BITS).repeat(2)] if len(splits) else ()
        features = Matrix(as_input(np.ravel(values), np.float64), 1, 0)
        nodes["threshold"][splits] = np.arange(len(rows), dtype=np.int32).view(np.float64)
    _set_thresholds(features, nodes, trees.roots, first, params, np.empty(_BLOCK, np.int64))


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
    matrix: Matrix, nodes: np.ndarray, roots: np.ndarray, first: int, params: np.ndarray, splits: np.ndarray
) -> None:
    for tree in range(len(roots) - 1):
        key = derive(params[0].seed, first + tree)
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
                _set_threshold(matrix, get(nodes, index), params[0].random_thresholds, key)
