"""Gather trees, as threads finish them, into one set of arrays in their final order.

Copying each part once, straight to its place, keeps the peak memory near the forest's own size.
"""

import threading
from typing import NamedTuple

import numpy as np

from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import Trees, copy_nodes, record
from foldwise.runtime.kernels import as_input, kernel

# A forest's facts are only ever shown, and in float32 they keep it under half of scikit-learn's size.
_COMPACT_FACTS = record(weight="f4", impurity="f4", rows="i4")
_HEADROOM = 1.1
# AdaBoost may be allowed far more rounds than it will use.
_LEAST_SHARE = 1e-3


class Part(NamedTuple):
    """Some trees, not yet checked. The arrays may be a workspace's, which the next tree overwrites."""

    trees: Trees
    facts: np.ndarray
    columns: int

    def copy(self) -> "Part":
        return Part(Trees(*map(_copy, self.trees)), _copy(self.facts), self.columns)


def as_part(grown: GrownTrees) -> Part:
    return Part(grown.trees.arrays, grown.facts, grown.trees.columns)


def _copy(array: np.ndarray) -> np.ndarray:
    """NumPy copies records field by field, and bytes all at once."""
    return array.view(np.uint8).copy().view(array.dtype) if array.dtype.names else array.copy()


class Collection:
    def __init__(self, count: int, *, compact: bool = False) -> None:
        """`count` is the most trees that will come."""
        self._count, self._compact, self._units, self._lock = count, compact, (1.0, 1.0), threading.Lock()
        self._early: dict[int, Part] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._sizes = dict.fromkeys(("roots", "nodes", "facts", "values", "level_sets"), 0)

    def add(self, first: int, part: Part) -> None:
        """`first` is the number of the part's first tree."""
        with self._lock:
            if first != self._sizes["roots"]:
                self._early[first] = part.copy()
                return
            self._append(part)
            while self._sizes["roots"] in self._early:
                self._append(self._early.pop(self._sizes["roots"]))

    def _append(self, part: Part) -> None:
        trees, nodes, leaves, sets = part.trees, self._sizes["nodes"], self._sizes["values"], self._sizes["level_sets"]
        self._latest, share = part, (self._sizes["roots"] + len(trees.outputs)) / self._count
        self._room("roots", trees.roots[1:], share)[:] = trees.roots[1:] + nodes
        copy_nodes(as_input(trees.nodes), leaves, sets, self._room("nodes", trees.nodes, share))
        if self._compact:
            if not nodes:
                weight, impurity, _ = part.facts[0]
                self._units = 2.0 ** np.frexp(weight)[1], 2.0 ** np.frexp(impurity)[1]
            _narrow(as_input(part.facts), *self._units, self._room("facts", part.facts, share))
        else:
            self._room("facts", part.facts, share)[:] = part.facts
        for name, array in (("values", trees.values), ("level_sets", trees.level_sets)):
            self._room(name, array, share)[:] = array

    def _room(self, name: str, like: np.ndarray, share: float) -> np.ndarray:
        """The next rows of an array, which is sized by the `share` of all trees that these complete."""
        start = self._sizes[name]
        stop = self._sizes[name] = start + len(like)
        if name not in self._arrays or stop > len(self._arrays[name]):
            shape = int(stop / max(share, _LEAST_SHARE) * _HEADROOM), *like.shape[1:]
            if name in self._arrays:
                self._arrays[name].resize(shape, refcheck=False)
            else:
                self._arrays[name] = np.empty(
                    shape, _COMPACT_FACTS if name == "facts" and self._compact else like.dtype
                )
        return self._arrays[name][start:stop]

    def finish(self) -> GrownTrees:
        arrays, latest = self._arrays, self._latest.trees
        for name, array in arrays.items():
            array.resize((self._sizes[name], *array.shape[1:]), refcheck=False)
        trees = TreeEnsemble(
            columns=self._latest.columns,
            start=latest.start,
            roots=np.concatenate([np.zeros(1, np.int64), arrays["roots"]]),
            outputs=np.zeros(len(arrays["roots"]), np.int64),
            nodes=arrays["nodes"],
            values=arrays["values"],
            level_sets=arrays["level_sets"],
            category_columns=latest.category_columns,
            levels=latest.levels,
        )
        return GrownTrees(trees, arrays["facts"], self._units)


def collect(parts: list[Part]) -> GrownTrees:
    collection, first = Collection(sum(len(part.trees.outputs) for part in parts)), 0
    for part in parts:
        collection.add(first, part)
        first += len(part.trees.outputs)
    return collection.finish()


@kernel
def _narrow(facts: np.ndarray, weight_unit: float, impurity_unit: float, compact: np.ndarray) -> None:
    for index in range(len(facts)):
        own, copy = facts[index], compact[index]
        copy.weight, copy.impurity, copy.rows = own.weight / weight_unit, own.impurity / impurity_unit, own.rows
