"""Prediction for sparse rows: each is spread over a dense one, walked down every tree, and cleared again."""

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT, Trees, level_goes_right
from foldwise.runtime.csr import CsrRows, checked_rows
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks, spans

# Rows times trees in a task. Trees on text are hundreds of levels deep, so these take some tens of milliseconds.
_WALKS = 1 << 16


def predict(trees: Trees, features: SparseMatrix, threads: int) -> np.ndarray:
    """(rows, outputs) for any SciPy sparse matrix that has the trees' columns."""
    (count, columns), rows = features.shape, checked_rows(features, threads)
    scores = np.tile(trees.start, (count, 1))
    tasks = spans(count, max(_WALKS // max(len(trees.outputs), 1), 1))
    map_tasks(lambda span: _predict_rows(trees, rows, *span, np.zeros(columns), scores), tasks, threads)
    return scores


@kernel(inline=True)
def _leaf(trees: Trees, root: int, dense: np.ndarray) -> int:
    node = get(trees.nodes, root)
    while not node.test & LEAF:
        value = get(dense, node.test >> FLAG_BITS)
        if node.test & CATEGORY:
            node = get(trees.nodes, root + node.child + level_goes_right(trees, node, value))
        elif value <= node.threshold:
            node = get(trees.nodes, root + node.child)
        else:
            node = get(trees.nodes, root + node.child + (value == value or node.test & MISSING_RIGHT != 0))
    return node.child


@kernel
def _predict_rows(trees: Trees, rows: CsrRows, first: int, stop: int, dense: np.ndarray, scores: np.ndarray) -> None:
    for row in range(first, stop):
        for cell in range(rows.starts[row], rows.starts[row + 1]):
            put(dense, get(rows.indices, cell), get(rows.values, cell))
        for tree in range(len(trees.outputs)):
            leaf = _leaf(trees, trees.roots[tree], dense)
            for output in range(trees.values.shape[1]):
                scores[row, trees.outputs[tree] + output] += trees.values[leaf, output]
        for cell in range(rows.starts[row], rows.starts[row + 1]):
            put(dense, get(rows.indices, cell), 0.0)
