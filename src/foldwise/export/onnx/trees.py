"""Trees as TreeEnsemble nodes.

That operator's own test of membership makes onnxruntime copy a subtree for each member of a set. So each set of levels
becomes a column of 0 and 1, and trees go in groups that need a bounded number of those.
"""

from functools import reduce
from operator import add

import numpy as np
from onnx import numpy_helper

from foldwise.export.onnx.graph import DOUBLE, INT64, ML, OnnxGraph
from foldwise.models.graph import Block, FlatTrees

_COLUMNS_PER_GROUP = 2_000
_AT_MOST = 0  # the mode BRANCH_LEQ


def sums(graph: OnnxGraph, features: Block, forest: FlatTrees) -> Block:
    splits, width = forest.splits, forest.values.shape[1]
    costs = np.bincount(forest.tree[splits], forest.level_set[splits] >= 0) + (width if width > 1 else 0)
    groups = (np.cumsum(costs) // _COLUMNS_PER_GROUP)[forest.tree[splits]]

    def total(rows: Block) -> Block:
        bins = {
            column: graph.node("Cast", graph.node("Gather", rows, column, axis=1), to=INT64) for column in forest.bins
        }
        parts = np.split(splits, np.flatnonzero(np.diff(groups)) + 1)
        return reduce(add, (_group(graph, rows, bins, forest, part) for part in parts))

    cells = features.width + int(min(costs.sum(), _COLUMNS_PER_GROUP))
    return graph.in_batches(features, cells, len(forest.start), total)


def _group(graph: OnnxGraph, rows: Block, bins: dict[int, str], forest: FlatTrees, splits: np.ndarray) -> Block:
    columns, thresholds = forest.column[splits], forest.threshold[splits]
    blocks = [rows]
    for column in bins.keys() & set(columns.tolist()):
        own = forest.column[splits] == column
        sets, places = np.unique(forest.level_set[splits[own]], return_inverse=True)
        columns[own], thresholds[own] = sum(block.width for block in blocks) + places, 0.5
        sides = graph.node("Gather", forest.goes_right(sets, column).T, bins[column])
        blocks.append(graph.block(len(sets), "Cast", sides, to=DOUBLE))

    children, trees = forest.children(splits), np.unique(forest.tree[splits])
    is_leaf = forest.is_leaf[children]
    leaves, targets = children[is_leaf], np.searchsorted(splits, children)
    targets[is_leaf] = np.arange(len(leaves))
    arrays = {
        "tree_roots": np.searchsorted(splits, forest.roots[trees]),
        "nodes_featureids": columns,
        "nodes_missing_value_tracks_true": ~forest.missing_right[splits],
        "nodes_truenodeids": targets[:, 0],
        "nodes_trueleafs": is_leaf[:, 0],
        "nodes_falsenodeids": targets[:, 1],
        "nodes_falseleafs": is_leaf[:, 1],
    }

    def ensemble(width: int, outputs: np.ndarray, weights: np.ndarray) -> Block:
        return graph.block(
            width,
            "TreeEnsemble",
            graph.join(blocks),
            domain=ML,
            n_targets=width,
            nodes_splits=numpy_helper.from_array(thresholds),
            nodes_modes=numpy_helper.from_array(np.full(len(splits), _AT_MOST, np.uint8)),
            leaf_targetids=outputs.tolist(),
            leaf_weights=numpy_helper.from_array(weights.astype(np.float64)),
            **{name: array.astype(np.int64).tolist() for name, array in arrays.items()},
        )

    if forest.values.shape[1] == 1:
        return ensemble(len(forest.start), forest.outputs[forest.tree[leaves]], forest.values[forest.child[leaves], 0])
    # A leaf of the operator holds one number, so each tree gives the row of its leaf's values.
    used, places = np.unique(forest.child[leaves], return_inverse=True)
    found = graph.node("Cast", ensemble(len(trees), forest.tree[leaves] - trees[0], places), to=INT64)
    return graph.block(
        len(forest.start), "ReduceSum", graph.node("Gather", forest.values[used], found), [1], keepdims=0
    )
