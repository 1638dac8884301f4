"""Gather trees, as threads finish them, into one set of arrays in their final order.

Copying each batch once, straight to where it belongs, keeps the peak memory near the forest's own size.
"""

import threading
from typing import NamedTuple

import numpy as np

from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import Trees, copy_nodes, record
from foldwise.runtime.kernels import as_input, kernel

# A forest's node statistics are only shown, and in float32 they keep it under half of scikit-learn's size.
_COMPACT_STATS = record(weight="f4", impurity="f4", rows="i4")
_HEADROOM = 1.1
# AdaBoost may be allowed far more rounds than it will use.
_LEAST_SHARE = 1e-3


class TreeBatch(NamedTuple):
    """Some trees, not yet checked. The arrays may be a workspace's, which the next tree overwrites."""

    trees: Trees
    stats: np.ndarray
    columns: int

    def copy(self) -> "TreeBatch":
        return TreeBatch(Trees(*map(_copy, self.trees)), _copy(self.stats), self.columns)


def as_batch(grown: GrownTrees) -> TreeBatch:
    return TreeBatch(grown.trees.arrays, grown.stats, grown.trees.columns)


def _copy(array: np.ndarray) -> np.ndarray:
    """NumPy copies records field by field, and bytes all at once."""
    return array.view(np.uint8).copy().view(array.dtype) if array.dtype.names else array.copy()


class TreeCollector:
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
