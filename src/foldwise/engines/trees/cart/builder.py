"""The kernel that builds trees, depth first or best first.

Its position is in `progress`, so it can return to Python between any two nodes.
"""

import numpy as np

from foldwise.annotations import Kernel
from foldwise.engines.trees import heap
from foldwise.engines.trees.cart.criterion import compute_impurity, to_fixed_point
from foldwise.engines.trees.cart.finishing import gain_too_small, write_tree
from foldwise.engines.trees.cart.gathering import gather_strip, strip_start
from foldwise.engines.trees.cart.keys import Keys, SparseKeys
from foldwise.engines.trees.cart.masks import grow_on_masks
from foldwise.engines.trees.cart.partition import partition, split_pair
from foldwise.engines.trees.cart.sampling import sample_rows
from foldwise.engines.trees.cart.sparse_splitter import find_sparse_split
from foldwise.engines.trees.cart.splitter import find_best_split
from foldwise.engines.trees.cart.state import (
    BITS,
    NO_GAIN,
    CartScratch,
    GrowingTree,
    RowSampler,
    TreeBuffers,
    start_node,
)
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import below, derive

# Rows times columns that pass before a return to Python, so that Ctrl-C is seen about every 100 ms.
_WORK_BETWEEN_RETURNS = 30_000_000
_WORK_OF_AN_ENTRY = 4


@kernel(inline=True)
def _may_split(
    params: np.record,
    progress: np.record,
    keys: Keys | SparseKeys,
    tree: GrowingTree,
    node: np.record,
    scratch: CartScratch,
) -> bool:
    """Compute a node's impurity, and reset `scratch.split` for it."""
    split, is_impure = scratch.split[0], compute_impurity(params, tree, node, scratch)
    if not node.depth:
        progress.total_weight = node.weight
    split.min_weight = params.min_weight_fraction_leaf * progress.total_weight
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
        return not gain_too_small(node.gain, params.min_impurity_decrease, progress.total_weight)
    to_fixed_point(split, scratch)
    find_best_split(params, keys, order, node.key, scratch)
    if gain_too_small(split.gain, params.min_impurity_decrease, progress.total_weight):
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
    if gain_too_small(split.gain, params.min_impurity_decrease, progress.total_weight):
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
        keys: Keys | SparseKeys,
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
