"""Fitted trees with the statistics of their nodes, and how they are collected from the threads that grow them."""

import threading
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import FLAG_BITS, LEAF, Trees, copy_nodes, record
from foldwise.runtime.kernels import as_input, kernel

NODE_STATS = record(weight="f8", impurity="f8", rows="i8")
# A forest's node statistics are only shown, and in float32 they keep it under half of scikit-learn's size.
_COMPACT_STATS = record(weight="f4", impurity="f4", rows="i4")
_HEADROOM = 1.1
# AdaBoost may be allowed far more rounds than it will use.
_LEAST_SHARE = 1e-3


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


class TreeBatch(NamedTuple):
    """Some trees, not yet checked. The arrays may be a workspace's, which the next tree overwrites."""

    trees: Trees
    stats: np.ndarray
    columns: int
    source: GrownTrees | None = None  # the same trees, if they have been checked already

    def copy(self) -> "TreeBatch":
        return TreeBatch(Trees(*map(_copy, self.trees)), _copy(self.stats), self.columns)


def as_batch(grown: GrownTrees) -> TreeBatch:
    return TreeBatch(grown.trees.arrays, grown.stats, grown.trees.columns, grown)


def _copy(array: np.ndarray) -> np.ndarray:
    """NumPy copies records field by field, and bytes all at once."""
    return array.view(np.uint8).copy().view(array.dtype) if array.dtype.names else array.copy()


class TreeCollector:
    """Copying each batch once, straight to its final position, keeps the peak memory near the forest's own size."""

    def __init__(self, count: int, *, compact: bool = False) -> None:
        """`count` is the most trees that will come."""
        self._count, self._compact, self._units, self._lock = count, compact, (1.0, 1.0), threading.Lock()
        self._early: dict[int, TreeBatch] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._sizes = dict.fromkeys(("roots", "nodes", "stats", "values", "level_sets"), 0)

    def add(self, first: int, batch: TreeBatch) -> None:
        """`first` is the number of the batch's first tree."""
        with self._lock:
            if first != self._sizes["roots"]:
                self._early[first] = batch.copy()
                return
            self._append(batch)
            while self._sizes["roots"] in self._early:
                self._append(self._early.pop(self._sizes["roots"]))

    def _append(self, batch: TreeBatch) -> None:
        trees, nodes, leaves, sets = batch.trees, self._sizes["nodes"], self._sizes["values"], self._sizes["level_sets"]
        self._latest, share = batch, (self._sizes["roots"] + len(trees.outputs)) / self._count
        self._next_rows("roots", trees.roots[1:], share)[:] = trees.roots[1:] + nodes
        copy_nodes(as_input(trees.nodes), leaves, sets, self._next_rows("nodes", trees.nodes, share))
        if self._compact:
            if not nodes:
                weight, impurity, _ = batch.stats[0]
                self._units = 2.0 ** np.frexp(weight)[1], 2.0 ** np.frexp(impurity)[1]
            _narrow(as_input(batch.stats), *self._units, self._next_rows("stats", batch.stats, share))
        else:
            self._next_rows("stats", batch.stats, share)[:] = batch.stats
        for name, array in (("values", trees.values), ("level_sets", trees.level_sets)):
            self._next_rows(name, array, share)[:] = array

    def _next_rows(self, name: str, like: np.ndarray, share: float) -> np.ndarray:
        """The next rows of an array, which is sized by the `share` of all trees that these complete."""
        start = self._sizes[name]
        stop = self._sizes[name] = start + len(like)
        if name not in self._arrays or stop > len(self._arrays[name]):
            shape = int(stop / max(share, _LEAST_SHARE) * _HEADROOM), *like.shape[1:]
            if name in self._arrays:
                self._arrays[name].resize(shape, refcheck=False)
            else:
                dtype = _COMPACT_STATS if name == "stats" and self._compact else like.dtype
                self._arrays[name] = np.empty(shape, dtype)
        return self._arrays[name][start:stop]

    def finish(self) -> GrownTrees:
        arrays, latest = self._arrays, self._latest.trees
        for name, array in arrays.items():
            array.resize((self._sizes[name], *array.shape[1:]), refcheck=False)
        stats, ends = arrays.pop("stats"), arrays.pop("roots")
        joined = latest._replace(roots=np.insert(ends, 0, 0), outputs=np.zeros(len(ends), np.int64), **arrays)
        trees = TreeEnsemble(self._latest.columns, *joined)
        return GrownTrees(trees, stats, self._units)


def collect(batches: list[TreeBatch]) -> GrownTrees:
    if len(batches) == 1 and batches[0].source is not None:
        return batches[0].source
    collector, first = TreeCollector(sum(len(batch.trees.outputs) for batch in batches)), 0
    for batch in batches:
        collector.add(first, batch)
        first += len(batch.trees.outputs)
    return collector.finish()


@kernel
def _narrow(stats: np.ndarray, weight_unit: float, impurity_unit: float, compact: np.ndarray) -> None:
    for index in range(len(stats)):
        own, copy = stats[index], compact[index]
        copy.weight, copy.impurity, copy.rows = own.weight / weight_unit, own.impurity / impurity_unit, own.rows
