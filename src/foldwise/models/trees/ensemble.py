"""The one representation of fitted trees: a start value plus the sum of one leaf from each tree."""

from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.models.trees import sparse_walk, sweep, walk
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, NODE, SET_BYTES, Trees, are_sound, copy_nodes
from foldwise.models.trees.search import BINS, as_matrix
from foldwise.runtime.kernels import as_input
from foldwise.store.checks import require, require_array
from foldwise.store.records import record

# A sweep always pays for a whole block of rows.
_SWEEP_FROM_ROWS = 24
# A sweep's time grows with a tree's splits and a walk's with its depth. Larger trees' plans need many rows to pay.
_SMALL_TREE, _LARGEST_SWEPT_TREE, _ROWS_PER_SPLIT = 128, 700, 8


@record("tree_ensemble", eq=False)
class TreeEnsemble:
    """See `nodes.py` for a node's fields. Kernels trust these arrays, so construction checks every index."""

    columns: int
    start: np.ndarray  # (outputs,) float64
    roots: np.ndarray  # (trees + 1,) int64: tree t is nodes[roots[t]:roots[t + 1]], its root first
    outputs: np.ndarray  # (trees,) int64: the first output that a tree adds to
    nodes: np.ndarray  # (nodes,) NODE
    values: np.ndarray  # (leaves, width) float64: what a leaf adds to `width` neighbouring outputs
    level_sets: np.ndarray  # (sets, SET_BYTES) uint8: a bit for each bin that goes right
    category_columns: np.ndarray  # (category columns,) int64, ascending
    levels: np.ndarray  # (category columns, BINS) float64: ascending, padded with NaN

    def __post_init__(self) -> None:
        require(self, "columns", isinstance(self.columns, int) and 0 < self.columns < 2 ** (31 - FLAG_BITS))
        require_array(self, "start", np.float64, None)
        require_array(self, "values", np.float64, None, None)
        require(self, "values", 0 < self.values.shape[1] <= len(self.start))
        require_array(self, "outputs", np.int64, None, below=len(self.start) - self.values.shape[1] + 1)
        require_array(self, "nodes", NODE, None)
        require_array(self, "roots", np.int64, len(self.outputs) + 1, below=len(self.nodes) + 1)
        require(self, "roots", self.roots[0] == 0 and self.roots[-1] == len(self.nodes) and _ascends(self.roots))
        require_array(self, "level_sets", np.uint8, None, SET_BYTES)
        require_array(self, "category_columns", np.int64, None, below=self.columns)
        require(self, "category_columns", _ascends(self.category_columns))
        require_array(self, "levels", np.float64, len(self.category_columns), BINS)
        ascending = np.isnan(self.levels[:, 1:]) | (self.levels[:, 1:] > self.levels[:, :-1])
        require(self, "levels", ascending.all() and np.isnan(self.levels[:, -1]).all())
        require(self, "nodes", are_sound(self.arrays, self.columns, np.zeros(len(self.nodes), bool)))

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def arrays(self) -> Trees:
        return Trees(*(as_input(getattr(self, name)) for name in Trees._fields))

    @cached_property
    def _sweep_plan(self) -> sweep.SweepPlan | None:
        return sweep.make_plan(self.arrays)

    def _is_worth_sweeping(self, rows: int) -> bool:
        if rows < _SWEEP_FROM_ROWS or not len(self.outputs):
            return False
        splits = len(self.nodes) / len(self.outputs) / 2
        return splits <= _SMALL_TREE or (splits <= _LARGEST_SWEPT_TREE and rows >= _ROWS_PER_SPLIT * splits)

    def predict(self, features: np.ndarray | SparseMatrix, threads: int = 1) -> np.ndarray:
        """(rows, outputs). Each output adds its trees in order, so no batch size or thread count changes a bit."""
        if features.ndim != 2 or features.shape[1] != self.columns:
            raise ValueError(f"The trees take {self.columns} columns, not an array of shape {features.shape}.")
        if not isinstance(features, np.ndarray):
            return sparse_walk.predict(self.arrays, features, threads)
        scores = np.empty((len(features), len(self.start)))
        if self._is_worth_sweeping(len(features)) and self._sweep_plan is not None:
            sweep.predict(self._sweep_plan, self.arrays.start, as_matrix(features), scores, threads)
        else:
            walk.predict(self.arrays, as_matrix(features), self.columns, scores, threads)
        return scores

    def select(self, trees: np.ndarray) -> "TreeEnsemble":
        """These trees, in this order, with the same start."""
        sizes = np.diff(self.roots)[trees]
        roots = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
        nodes = self.nodes.take(np.arange(roots[-1]) + np.repeat(self.roots[trees] - roots[:-1], sizes))
        is_leaf, is_category = nodes["test"] & LEAF > 0, nodes["test"] & CATEGORY > 0
        values, level_sets = self.values[nodes["child"][is_leaf]], self.level_sets[_set_numbers(nodes[is_category])]
        nodes["child"][is_leaf] = np.arange(len(values))
        nodes["threshold"][is_category] = np.arange(len(level_sets))
        return replace(
            self, roots=roots, outputs=self.outputs[trees], nodes=nodes, values=values, level_sets=level_sets
        )


def join(parts: list[TreeEnsemble]) -> TreeEnsemble:
    """The trees of all `parts`, which must share their levels, with the start of the first."""
    if len(parts) == 1:
        return parts[0]
    firsts = np.cumsum(
        [(0, 0, 0), *((len(part.nodes), len(part.values), len(part.level_sets)) for part in parts)], axis=0
    )
    nodes, roots = np.empty(firsts[-1, 0], NODE), [parts[0].roots[:1]]
    for part, (node, leaf, level_set) in zip(parts, firsts.tolist(), strict=False):
        copy_nodes(part.arrays.nodes, leaf, level_set, nodes[node:])
        roots.append(part.roots[1:] + node)
    outputs, values, level_sets = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("outputs", "values", "level_sets")
    )
    return replace(
        parts[0], roots=np.concatenate(roots), nodes=nodes, outputs=outputs, values=values, level_sets=level_sets
    )


def _set_numbers(nodes: np.ndarray) -> np.ndarray:
    return nodes["threshold"].astype(np.int64)


def _ascends(numbers: np.ndarray) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all())
