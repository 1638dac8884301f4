"""Prediction with a thread for each row."""

import numpy as np

from foldwise.engines.device.launching import DeviceKernel, cuda, device_function, using_device
from foldwise.engines.device.memory import pieces, read, to_device, zeros
from foldwise.engines.device.porting import portable
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT, NODE, Trees, level_goes_right
from foldwise.models.trees.search import Matrix

# The same bytes, with a promise that lets each field be read in one piece.
_ALIGNED_NODE = np.dtype(NODE.descr, align=True)

_level_goes_right = portable(level_goes_right)


def predict(ensemble: TreeEnsemble, features: np.ndarray) -> np.ndarray:
    """The same bits as `ensemble.predict`."""
    if features.ndim != 2 or features.shape[1] != ensemble.columns:
        raise ValueError(f"The trees take {ensemble.columns} columns, not an array of shape {features.shape}.")
    scores = np.empty((len(features), len(ensemble.start)))
    with using_device():
        trees = to_device(ensemble.arrays._replace(nodes=ensemble.arrays.nodes.view(_ALIGNED_NODE)), "Prediction")
        for start, stop, matrix in pieces(features):
            piece, sums = to_device((matrix, zeros(scores[start:stop].shape, np.float64)), "Prediction")
            _walk.over(stop - start, trees, piece, sums)()
            scores[start:stop] = read(sums)
    return scores


@device_function
def _goes_right(trees: Trees, node: np.record, value: float) -> bool:
    if node.test & CATEGORY:
        return _level_goes_right(trees, node, value)
    return value > node.threshold or (value != value and node.test & MISSING_RIGHT != 0)


@DeviceKernel
def _walk(trees: Trees, matrix: Matrix, scores: np.ndarray) -> None:
    for row in range(cuda.grid(1), len(scores), cuda.gridsize(1)):
        for output in range(len(trees.start)):
            scores[row, output] = trees.start[output]
        for tree in range(len(trees.outputs)):
            root = trees.roots[tree]
            node = trees.nodes[root]
            while node.test != LEAF:
                value = matrix.values[row * matrix.row_step + np.int64(node.test >> FLAG_BITS) * matrix.column_step]
                node = trees.nodes[root + node.child + _goes_right(trees, node, np.float64(value))]
            for output in range(trees.values.shape[1]):
                scores[row, trees.outputs[tree] + output] += trees.values[node.child, output]
