"""Columns stretched by how much a rough booster uses them, since a kernel counts every column alike."""

from typing import Self

import numpy as np

from foldwise.features.cells import Cells
from foldwise.features.encoders import DenseEncoder, Matrix, TreeEncoder
from foldwise.features.sources import Sources
from foldwise.features.start import Start
from foldwise.store.checks import require_array
from foldwise.store.records import fields_of, record
from foldwise.table.dataset import Dataset

MOST_DEVIATIONS = 3.0  # one wild value would put its row far from all others
# Gains are noisy, so a weight is only their fourth root, and an unused column keeps a tenth.
_POWER, _LEAST_GAIN = 0.25, 1e-4


@record("weighted_encoder")
class WeightedEncoder(DenseEncoder):
    """The columns of `DenseEncoder`, held within `MOST_DEVIATIONS` and multiplied by `weights`."""

    weights: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        require_array(self, "weights", np.float64, None)
        if not (np.abs(self.weights) <= 1).all():
            raise ValueError("a column's weight is out of range")

    @classmethod
    def learn(
        cls, rows: Dataset, seed: int, start: Start | None = None, kept: np.ndarray | None = None
    ) -> tuple[Self, Matrix]:
        from foldwise.features.crossing import rough_gains

        start = start or Start.of(rows, seed)
        plain, matrix = DenseEncoder.learn(rows, seed, start, kept)
        for_trees, columns = TreeEncoder.learn(rows, seed, start, kept)
        by_place = rough_gains(for_trees, columns, rows, seed) @ Sources.of(for_trees, rows.inputs).shares
        gains = Sources.of(plain, rows.inputs).shares @ by_place
        encoder = cls(**fields_of(plain), weights=np.maximum(gains / (gains.max() or 1), _LEAST_GAIN) ** _POWER)
        return encoder, encoder._weighed(matrix)

    def _encode(self, cells: Cells) -> Matrix:
        return self._weighed(super()._encode(cells))

    def _weighed(self, matrix: np.ndarray) -> np.ndarray:
        if matrix.shape[1] != len(self.weights):
            raise ValueError("the weights do not fit the columns")
        return matrix.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS) * self.weights
