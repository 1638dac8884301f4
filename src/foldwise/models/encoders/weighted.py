"""Columns scaled by their importance, since a kernel counts every column alike."""

import numpy as np

from foldwise.models.encoders.base import Arrays, Blocks
from foldwise.models.encoders.dense import DenseEncoder
from foldwise.models.graph import Block, Graph
from foldwise.store.checks import require_array
from foldwise.store.records import record

MAX_SCORE = 3.0  # one outlier would put its row far from all others


@record("weighted_encoder")
class WeightedEncoder(DenseEncoder):
    """The columns of `DenseEncoder`, clipped to `MAX_SCORE` deviations and multiplied by `weights`."""

    weights: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        require_array(self, "weights", np.float64, None)
        if not (np.abs(self.weights) <= 1).all():
            raise ValueError("a column's weight is out of range")

    def weigh(self, dense: np.ndarray) -> np.ndarray:
        if dense.shape[1] != len(self.weights):
            raise ValueError("the weights do not fit the columns")
        return dense.clip(-MAX_SCORE, MAX_SCORE) * self.weights

    def _transform(self, columns: Arrays) -> np.ndarray:
        return self.weigh(super()._transform(columns))

    def _translate(self, graph: Graph, columns: Blocks) -> Block:
        return super()._translate(graph, columns).clipped(-MAX_SCORE, MAX_SCORE) * self.weights
