"""The kernel that grows trees. It keeps its place in `progress`, so it can return to Python between any two nodes."""

from typing import Any

import numpy as np

from foldwise.engines.trees import heap
from foldwise.engines.trees.cart.choice import choose_split
from foldwise.engines.trees.cart.finishing import falls_short, finish
from foldwise.engines.trees.cart.keys import Keys
from foldwise.engines.trees.cart.partition import partition
from foldwise.engines.trees.cart.sampling import plant
from foldwise.engines.trees.cart.state import Output, Sample, Scratch, Tree
from foldwise.engines.trees.cart.summary import summarise, to_fixed_point
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import below, derive

# Rows times columns that pass before a return to Python, so that Ctrl-C is seen about every 100 ms.
_WORK_BETWEEN_RETURNS = 30_000_000


@kernel(inline=True)
def _start_node(node: Any, start: int, stop: int, depth: int, key: Any) -> None:
    node.start, node.stop, node.depth, node.key, node.child = start, stop, depth, key, 0


@kernel(inline=True)
def _visit(rules: Any, progress: Any, keys: Keys, tree: Tree, number: int, scratch: Scratch) -> float:
    """Summarise a node and, if it has a split worth taking, partition its rows. Give the gain, or else -1."""
    node, visit = tree.nodes[number], scratch.visit[0]
    is_impure = summarise(rules, tree, node, scratch)
    if not node.depth:
        progress.total_weight = node.weight
    visit.min_weight = rules.min_leaf_share * progress.total_weight
    if not is_impure or visit.rows < rules.min_split_rows or node.depth >= rules.max_depth:
        return -1.0
    if keys.has_categories and not rules.exact:
        visit.ordering_class = below(derive(node.key, -2), visit.present)
    to_fixed_point(visit, scratch)
    choose_split(rules, keys, tree.order[node.start :], node.key, scratch)
    if falls_short(visit.gain, rules.min_decrease, progress.total_weight):
        return -1.0
    node.gain = visit.gain
    partition(rules, keys, tree, number, scratch)
    return visit.gain


@kernel(inline=True)
def _queue(rules: Any, progress: Any, node: Any, number: int, gain: float, frontier: np.ndarray) -> None:
    if node.stop - node.start < progress.defer_below:
        progress.deferred += 1
        frontier[len(frontier) - progress.deferred].item = number
        return
    if rules.best_first:
        heap.push(frontier, progress.waiting, gain, number)
    else:
        frontier[progress.waiting].item = number
    progress.waiting += 1


@kernel(inline=True)
def _expand(rules: Any, progress: Any, nodes: np.ndarray, frontier: np.ndarray) -> None:
    """Give the next waiting node its children."""
    node = nodes[heap.pop(frontier, progress.waiting) if rules.best_first else frontier[progress.waiting - 1].item]
    progress.waiting -= 1
    node.child = progress.nodes
    _start_node(nodes[node.child], node.start, node.middle, node.depth + 1, derive(node.key, 0))
    _start_node(nodes[node.child + 1], node.middle, node.stop, node.depth + 1, derive(node.key, 1))
    progress.nodes += 2


@kernel
def grow(
    all_rules: np.ndarray,
    all_progress: np.ndarray,
    trims: np.ndarray,
    keys: Keys,
    sample: Sample,
    tree: Tree,
    scratch: Scratch,
    output: Output,
) -> bool:
    """Work up to `progress.stop_tree`, or without `progress.finishes` until no node waits; say if that is done."""
    rules, progress, work = all_rules[0], all_progress[0], 0
    while work < _WORK_BETWEEN_RETURNS:
        if progress.visited < progress.nodes:
            number, node = progress.visited, tree.nodes[progress.visited]
            progress.visited += 1
            gain = _visit(rules, progress, keys, tree, number, scratch)
            work += (node.stop - node.start + 8) * (rules.columns + 8)
            if gain >= 0:
                _queue(rules, progress, node, number, gain, scratch.frontier)
        elif progress.waiting and not (rules.best_first and progress.nodes >= 2 * rules.max_leaves - 1):
            _expand(rules, progress, tree.nodes, scratch.frontier)
        elif progress.growing:
            if not progress.finishes:
                return True
            for place in range(len(trims)):
                finish(rules, trims, place, keys, tree, scratch.spare, output)
            progress.tree, progress.growing = progress.tree + 1, False
        elif progress.tree == progress.stop_tree:
            return True
        else:
            rows = plant(rules, progress.tree, sample, tree, scratch)
            _start_node(tree.nodes[0], 0, rows, 0, derive(rules.seed, progress.tree))
            progress.growing, progress.nodes, progress.visited, progress.waiting = True, 1, 0, 0
    return False
