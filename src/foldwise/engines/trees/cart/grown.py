"""Fitted trees with what is known about each of their nodes."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import FLAG_BITS, LEAF, record
from foldwise.runtime.kernels import as_input, kernel

FACTS = record(weight="f8", impurity="f8", rows="i8")


@dataclass(frozen=True)
class GrownTrees:
    trees: TreeEnsemble  # a leaf holds its mean, or its classes' shares
    stored_facts: np.ndarray  # FACTS for each node, perhaps in narrower types
    units: tuple[float, float] = (1.0, 1.0)  # of the stored weights and impurities

    def __len__(self) -> int:
        return len(self.trees.outputs)

    @property
    def facts(self) -> np.ndarray:
        if self.stored_facts.dtype == FACTS:
            return self.stored_facts
        facts = self.stored_facts.astype(FACTS)
        facts["weight"] *= self.units[0]
        facts["impurity"] *= self.units[1]
        return facts

    def tree(self, number: int) -> "GrownTrees":
        facts = self.stored_facts[self.trees.roots[number] : self.trees.roots[number + 1]]
        return GrownTrees(self.trees.select(np.array([number])), facts, self.units)

    def first(self, count: int) -> "GrownTrees":
        """The first trees, in the same memory."""
        if count == len(self):
            return self
        trees, stop = self.trees, self.trees.roots[count]
        trees = replace(trees, roots=trees.roots[: count + 1], outputs=trees.outputs[:count], nodes=trees.nodes[:stop])
        return GrownTrees(trees, self.stored_facts[:stop], self.units)

    def shares_of_importance(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Each column's share of a tree's fall in weighted impurity, averaged over the trees."""
        shares = np.zeros(self.trees.columns)
        for number, (root, stop) in enumerate(pairwise(self.trees.roots)):
            columns, gains = split_gains(self.trees.nodes[root:stop], self.stored_facts[root:stop])
            weight = 1.0 if weights is None else weights[number]
            shares += np.bincount(columns, gains, len(shares)) * (weight / (gains.sum() or 1.0))
        return shares / (shares.sum() or 1.0)

    def node_values(self) -> np.ndarray:
        """(nodes, width): the value that each node of a single tree would have as a leaf."""
        values = np.empty((len(self.stored_facts), self.trees.values.shape[1]))
        _average_upwards(
            as_input(self.trees.nodes),
            as_input(self.trees.values),
            as_input(self.stored_facts["weight"], np.float64),
            values,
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


def split_gains(nodes: np.ndarray, facts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each split of one tree, its column and the fall in impurity, weighted by shares of the root."""
    is_split, risks = nodes["test"] != LEAF, facts["weight"].astype(float) / facts["weight"][0] * facts["impurity"]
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
