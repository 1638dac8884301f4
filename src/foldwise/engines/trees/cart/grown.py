"""Fitted trees with the statistics of their nodes: weight, impurity and rows."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import FLAG_BITS, LEAF, record
from foldwise.runtime.kernels import as_input, kernel

NODE_STATS = record(weight="f8", impurity="f8", rows="i8")


@dataclass(frozen=True)
class GrownTrees:
    trees: TreeEnsemble  # a leaf holds its mean, or its classes' shares
    stored_stats: np.ndarray  # NODE_STATS for each node, perhaps in narrower types
    units: tuple[float, float] = (1.0, 1.0)  # of the stored weights and impurities
    # For AdaBoost, each tree's weight in the vote and its weighted error.
    estimator_weights: tuple[float, ...] = ()
    estimator_errors: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.trees.outputs)

    @property
    def stats(self) -> np.ndarray:
        if self.stored_stats.dtype == NODE_STATS:
            return self.stored_stats
        stats = self.stored_stats.astype(NODE_STATS)
        stats["weight"] *= self.units[0]
        stats["impurity"] *= self.units[1]
        return stats

    def tree(self, number: int) -> "GrownTrees":
        if len(self) == 1 and not self.estimator_weights:
            return self
        stats = self.stored_stats[self.trees.roots[number] : self.trees.roots[number + 1]]
        return GrownTrees(self.trees.select(np.array([number])), stats, self.units)

    def first(self, count: int) -> "GrownTrees":
        """Up to `count` trees, in the same memory."""
        if count >= len(self):
            return self
        trees, stop = self.trees, self.trees.roots[count]
        trees = replace(trees, roots=trees.roots[: count + 1], outputs=trees.outputs[:count], nodes=trees.nodes[:stop])
        weights, errors = self.estimator_weights[:count], self.estimator_errors[:count]
        return GrownTrees(trees, self.stored_stats[:stop], self.units, weights, errors)

    def feature_importances(self) -> np.ndarray:
        """Mean decrease in impurity: each column's share of a tree's gains, averaged over the trees."""
        shares = np.zeros(self.trees.columns)
        for number, (root, stop) in enumerate(pairwise(self.trees.roots)):
            columns, gains = split_gains(self.trees.nodes[root:stop], self.stored_stats[root:stop])
            weight = self.estimator_weights[number] if self.estimator_weights else 1.0
            shares += np.bincount(columns, gains, len(shares)) * (weight / (gains.sum() or 1.0))
        return shares / (shares.sum() or 1.0)

    def node_values(self) -> np.ndarray:
        """(nodes, width): the value that each node of a single tree would have as a leaf."""
        values = np.empty((len(self.stored_stats), self.trees.values.shape[1]))
        weights = as_input(self.stored_stats["weight"], np.float64)
        _average_upwards(as_input(self.trees.nodes), as_input(self.trees.values), weights, values)
        return values

    def preorder(self) -> tuple[np.ndarray, np.ndarray]:
        """For each node of a single tree, its number in a depth-first traversal, and its depth."""
        numbers, depths = np.zeros((2, len(self.stored_stats)), np.int64)
        _number_in_preorder(as_input(self.trees.nodes), np.ones(len(numbers), np.int64), numbers, depths)
        return numbers, depths

    def with_values(self, values: np.ndarray) -> TreeEnsemble:
        """The same trees with these values, a row for each node, in their leaves."""
        nodes = self.trees.nodes.copy()
        is_leaf = nodes["test"] == LEAF
        nodes["child"][is_leaf] = np.arange(is_leaf.sum())
        leaves = values[is_leaf].astype(np.float64)
        return replace(self.trees, start=np.zeros(values.shape[1]), nodes=nodes, values=leaves)


def split_gains(nodes: np.ndarray, stats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each split of one tree, its column and the decrease in impurity, weighted by shares of the root."""
    is_split, risks = nodes["test"] != LEAF, stats["weight"].astype(float) / stats["weight"][0] * stats["impurity"]
    left = nodes["child"][is_split]
    return nodes["test"][is_split] >> FLAG_BITS, np.maximum(risks[is_split] - risks[left] - risks[left + 1], 0)


@kernel
def _average_upwards(nodes: np.ndarray, leaves: np.ndarray, weights: np.ndarray, values: np.ndarray) -> None:
    for index in range(len(nodes) - 1, -1, -1):
        child = nodes[index].child
        for output in range(values.shape[1]):
            if nodes[index].test & LEAF:
                values[index, output] = leaves[child, output]
            else:
                share = weights[child] / (weights[child] + weights[child + 1])
                values[index, output] = share * values[child, output] + (1 - share) * values[child + 1, output]


@kernel
def _number_in_preorder(nodes: np.ndarray, sizes: np.ndarray, numbers: np.ndarray, depths: np.ndarray) -> None:
    for index in range(len(nodes) - 1, -1, -1):
        if not nodes[index].test & LEAF:
            sizes[index] += sizes[nodes[index].child] + sizes[nodes[index].child + 1]
    for index in range(len(nodes)):
        if not nodes[index].test & LEAF:
            child = nodes[index].child
            numbers[child], numbers[child + 1] = numbers[index] + 1, numbers[index] + 1 + sizes[child]
            depths[child] = depths[child + 1] = depths[index] + 1
