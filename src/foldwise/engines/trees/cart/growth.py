"""The kernel that grows trees. It keeps its place in `progress`, so it can return to Python between any two nodes."""

from typing import Any

import numpy as np

from foldwise.engines.trees import heap
from foldwise.engines.trees.cart.choice import choose_split
from foldwise.engines.trees.cart.finishing import falls_short, finish
from foldwise.engines.trees.cart.gathering import gather_strip, strip_start
from foldwise.engines.trees.cart.keys import Keys
from foldwise.engines.trees.cart.masks import grow_on_masks
from foldwise.engines.trees.cart.partition import part_pair, partition
from foldwise.engines.trees.cart.sampling import plant
from foldwise.engines.trees.cart.sparse_choice import choose_sparse_split
from foldwise.engines.trees.cart.sparse_keys import SparseKeys
from foldwise.engines.trees.cart.state import BITS, NO_GAIN, Output, Sample, Scratch, Tree, start_node
from foldwise.engines.trees.cart.summary import summarise, to_fixed_point
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import below, derive

# Rows times columns that pass before a return to Python, so that Ctrl-C is seen about every 100 ms.
_WORK_BETWEEN_RETURNS = 30_000_000
_WORK_OF_AN_ENTRY = 4


@kernel(inline=True)
def _may_split(rules: Any, progress: Any, keys: Any, tree: Tree, node: Any, scratch: Scratch) -> bool:
    """Summarise a node, and begin its visit."""
    visit, is_impure = scratch.visit[0], summarise(rules, tree, node, scratch)
    if not node.depth:
        progress.total_weight = node.weight
    visit.min_weight = rules.min_leaf_share * progress.total_weight
    visit.gain, visit.priority, visit.column = NO_GAIN, -1, 0
    if keys.has_categories and is_impure and not rules.exact:
        visit.ordering_class = below(derive(node.key, -2), visit.present)
    return is_impure and visit.rows >= rules.min_split_rows and node.depth < rules.max_depth


@kernel(inline=True)
def _split_dense(rules: Any, progress: Any, keys: Keys, tree: Tree, number: int, scratch: Scratch) -> bool:
    """Partition a node's rows if it has a split worth taking, and say whether it now waits for its children."""
    node, visit = tree.nodes[number], scratch.visit[0]
    order = tree.order[node.start :]
    # On masks, every cut that is tried takes a step for each class.
    if rules.by_masks and node.weight <= BITS and (rules.random_thresholds or node.weight * visit.present <= 2 * BITS):
        grow_on_masks(rules, progress, keys, tree, number, scratch)
        return False
    if rules.by_pairs and visit.rows == 2:
        part_pair(keys, order, node, scratch)
        return not falls_short(node.gain, rules.min_decrease, progress.total_weight)
    to_fixed_point(visit, scratch)
    choose_split(rules, keys, order, node.key, scratch)
    if falls_short(visit.gain, rules.min_decrease, progress.total_weight):
        return False
    if not visit.in_strips:
        gather_strip(keys, order, visit.rows, visit.column, 1, 0, scratch)
    partition(rules, keys, tree, number, strip_start(visit.rows, visit.place * visit.in_strips), scratch)
    return True


@kernel(inline=True)
def _split_sparse(rules: Any, progress: Any, keys: SparseKeys, tree: Tree, number: int, scratch: Scratch) -> bool:
    node, visit = tree.nodes[number], scratch.visit[0]
    to_fixed_point(visit, scratch)
    progress.work += _WORK_OF_AN_ENTRY * choose_sparse_split(rules, keys, tree.order[node.start :], node.key, scratch)
    if falls_short(visit.gain, rules.min_decrease, progress.total_weight):
        return False
    partition(rules, keys, tree, number, 0, scratch)
    return True


@kernel(inline=True)
def _queue(rules: Any, progress: Any, node: Any, number: int, frontier: np.ndarray) -> None:
    if node.stop - node.start < progress.defer_below:
        progress.deferred += 1
        frontier[len(frontier) - progress.deferred].item = number
        return
    if rules.best_first:
        heap.push(frontier, progress.waiting, node.gain, number)
    else:
        frontier[progress.waiting].item = number
    progress.waiting += 1


@kernel(inline=True)
def _expand(rules: Any, progress: Any, nodes: np.ndarray, frontier: np.ndarray) -> None:
    """Give the next waiting node its children."""
    node = nodes[heap.pop(frontier, progress.waiting) if rules.best_first else frontier[progress.waiting - 1].item]
    progress.waiting -= 1
    node.child = progress.nodes
    start_node(nodes[node.child], node, 0)
    start_node(nodes[node.child + 1], node, 1)
    progress.nodes += 2
    progress.visited, progress.expanded = node.child, progress.nodes


@kernel(inline=True)
def _start_tree(rules: Any, progress: Any, sample: Sample, tree: Tree, scratch: Scratch) -> None:
    root = tree.nodes[0]
    root.stop, root.key = plant(rules, progress.tree, sample, tree, scratch), derive(rules.seed, progress.tree)
    root.start = root.depth = root.child = progress.visited = progress.waiting = 0
    progress.growing, progress.nodes, progress.expanded = True, 1, 1


def _growth(split: Any) -> Any:
    """The kernel for one way to split, so that a dense table does not compile the sparse way."""

    @kernel
    def grow(
        all_rules: np.ndarray,
        all_progress: np.ndarray,
        trims: np.ndarray,
        keys: Any,
        sample: Sample,
        tree: Tree,
        scratch: Scratch,
        output: Output,
    ) -> bool:
        """Work up to `progress.stop_tree`, or without `progress.finishes` until no node waits; say if that is done."""
        rules, progress = all_rules[0], all_progress[0]
        progress.work = 0
        while progress.work < _WORK_BETWEEN_RETURNS:
            if progress.visited < progress.expanded:
                number, node = progress.visited, tree.nodes[progress.visited]
                progress.visited += 1
                may_split = _may_split(rules, progress, keys, tree, node, scratch)
                if may_split and split(rules, progress, keys, tree, number, scratch):
                    _queue(rules, progress, node, number, scratch.frontier)
                progress.work += (node.stop - node.start + 8) * (rules.columns + 8)
            elif progress.waiting and not (rules.best_first and progress.nodes >= 2 * rules.max_leaves - 1):
                _expand(rules, progress, tree.nodes, scratch.frontier)
            elif progress.growing:
                if not progress.finishes:
                    return True
                for place in range(len(trims)):
                    finish(rules, trims, place, keys, sample.by_class, tree, scratch.spare, output)
                progress.tree, progress.growing = progress.tree + 1, False
            elif progress.tree == progress.stop_tree:
                return True
            else:
                _start_tree(rules, progress, sample, tree, scratch)
        return False

    return grow


grow_dense, grow_sparse = _growth(_split_dense), _growth(_split_sparse)
