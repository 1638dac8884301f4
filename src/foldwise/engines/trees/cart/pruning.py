"""Minimal cost-complexity pruning: the subtree of least weighted impurity plus a cost (alpha) for each leaf."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.engines.trees import heap
from foldwise.engines.trees.cart.grown import GrownTrees, split_gains
from foldwise.models.trees.nodes import LEAF
from foldwise.runtime.kernels import kernel

# A cost copied from a pruning path must prune its step, although it may have been rounded on the way.
_SLACK = 1 + 1e-9


@dataclass(frozen=True)
class Pruner:
    """Every pruning of one tree."""

    grown: GrownTrees
    parents: np.ndarray  # the root is its own
    gains: np.ndarray  # each split's decrease in weighted impurity
    costs: np.ndarray  # the least cost that prunes each split; 0 for a leaf
    leaders: np.ndarray  # the highest of the splits that are pruned together with each
    values: np.ndarray

    def path(self) -> tuple[np.ndarray, np.ndarray]:
        """The costs at which the tree shrinks, after 0, and its leaves' weighted impurity from each on."""
        stats, is_leaf = self.grown.stats, self.grown.trees.nodes["test"] == LEAF
        steps = np.unique(self.leaders[~is_leaf])[::-1]
        steps = steps[np.argsort(self.costs[steps], kind="stable")]
        full = (stats["weight"] * stats["impurity"])[is_leaf].sum() / stats["weight"][0]
        return np.r_[0, self.costs[steps]], full + np.r_[0, np.cumsum(np.bincount(self.leaders, self.gains)[steps])]

    def at(self, cost: float, relative: bool = False) -> GrownTrees:
        """The tree pruned at a cost above 0, which if `relative` is in units of the root's impurity over its rows."""
        stats = self.grown.stats
        if relative:
            cost = cost * stats[0]["impurity"] / stats[0]["rows"]
        splits = self.costs > cost * _SLACK
        kept = splits[self.parents]
        kept[0] = True
        nodes, splits = self.grown.trees.nodes[kept], splits[kept]
        nodes["child"][splits] = (np.cumsum(kept) - 1)[nodes["child"][splits]]
        stats, values, leaves = stats[kept], self.values[kept], ~splits
        nodes["child"][leaves], nodes["test"][leaves] = np.arange(leaves.sum()), LEAF
        nodes["threshold"][leaves] = stats["weight"][leaves]
        trees = replace(self.grown.trees, roots=np.array([0, len(nodes)]), nodes=nodes, values=values[leaves])
        return GrownTrees(trees, stats)


def make_pruner(grown: GrownTrees) -> Pruner:
    nodes = grown.trees.nodes
    splits = np.flatnonzero(nodes["test"] != LEAF)
    left = nodes["child"][splits]
    parents, gains = np.zeros(len(nodes), np.int64), np.zeros(len(nodes))
    parents[left] = parents[left + 1] = splits
    gains[splits] = split_gains(nodes, grown.stats)[1]
    costs, leaders, sizes = np.full(len(nodes), -1.0), np.arange(len(nodes), dtype=np.int64), np.ones(len(nodes))
    _weakest_links(splits, parents, gains.copy(), sizes, leaders, costs, np.empty(len(nodes), heap.ENTRY))
    return Pruner(grown, parents, gains, np.maximum(costs, 0), leaders, grown.node_values())


@kernel(inline=True)
def _leader(leaders: np.ndarray, node: int) -> int:
    while leaders[node] != node:
        leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node


@kernel
def _weakest_links(
    splits: np.ndarray,
    parents: np.ndarray,
    gains: np.ndarray,
    sizes: np.ndarray,
    leaders: np.ndarray,
    costs: np.ndarray,
    queue: np.ndarray,
) -> None:
    """Horn's rule, in n log n: the block of splits with the best mean gain is worth that cost if the block above it
    is settled; otherwise it will stand or fall with that block, so it joins it. Among equals, children go first."""
    waiting = 0
    for node in splits:
        heap.push(queue, waiting, gains[node], -node)
        waiting += 1
    while waiting:
        node = -heap.pop(queue, waiting)
        waiting -= 1
        if leaders[node] != node or costs[node] >= 0:
            continue
        above = _leader(leaders, parents[node])
        if not node or costs[above] >= 0:
            costs[node] = min(gains[node] / sizes[node], costs[above]) if node else gains[node] / sizes[node]
            continue
        leaders[node] = above
        gains[above] += gains[node]
        sizes[above] += sizes[node]
        heap.push(queue, waiting, gains[above] / sizes[above], -above)
        waiting += 1
    for node in splits:
        leaders[node] = _leader(leaders, node)
        costs[node] = costs[leaders[node]]
