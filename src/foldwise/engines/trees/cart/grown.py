"""Fitted trees with what is known about each of their nodes."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.engines.trees.ensemble import TreeEnsemble
from foldwise.engines.trees.nodes import LEAF
from foldwise.runtime.kernels import as_input, kernel


@dataclass(frozen=True)
class GrownTrees:
    trees: TreeEnsemble  # a leaf holds its mean, or its classes' shares
    facts: np.ndarray  # for each node: weight, impurity, rows
    importances: np.ndarray  # (trees, columns): the fall in impurity times weight

    def tree(self, number: int) -> "GrownTrees":
        facts = self.facts[self.trees.roots[number] : self.trees.roots[number + 1]]
        return GrownTrees(self.trees.select(np.array([number])), facts, self.importances[number : number + 1])

    def shares_of_importance(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Each tree's importances as shares, averaged over the trees."""
        totals = self.importances.sum(axis=1, keepdims=True)
        mean = np.average(self.importances / np.where(totals > 0, totals, 1), axis=0, weights=weights)
        return mean / (mean.sum() or 1.0)

    def node_values(self) -> np.ndarray:
        """(nodes, width): the value that each node of a single tree would have as a leaf."""
        values = np.empty((len(self.facts), self.trees.values.shape[1]))
        _average_upwards(
            as_input(self.trees.nodes), as_input(self.trees.values), as_input(self.facts["weight"], np.float64), values
        )
        return values

    def with_values(self, values: np.ndarray) -> TreeEnsemble:
        """The same trees with these values, a row for each node, in their leaves."""
        nodes = self.trees.nodes.copy()
        is_leaf = nodes["test"] == LEAF
        nodes["child"][is_leaf] = np.arange(is_leaf.sum())
        return replace(
            self.trees, start=np.zeros(values.shape[1]), nodes=nodes, values=values[is_leaf].astype(np.float64)
        )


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
