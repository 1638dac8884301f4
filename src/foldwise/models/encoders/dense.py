"""Standard scaling and one-hot encoding, for linear models, distances, kernels and networks."""

from dataclasses import replace
from functools import cached_property
from itertools import chain, compress
from typing import ClassVar

import numpy as np

from foldwise.models.encoders.base import Arrays, Blocks, Encoder, Matrix, Origins, join_or_zeros
from foldwise.models.encoders.embedding import LinearEmbedding
from foldwise.models.encoders.levels import Codebook
from foldwise.models.encoders.scaling import Scaler
from foldwise.models.encoders.sources import Source
from foldwise.models.encoders.text import sparse_hstack
from foldwise.models.graph import Block, Graph
from foldwise.store.checks import require_array
from foldwise.store.records import record

MAX_SCORE = 3.0  # for a kernel: one outlier would put its row far from all others
_VALUES_AT_ONCE = 1 << 18  # so that scaling makes no copy of a large table


@record("dense_encoder")
class DenseEncoder(Encoder):
    """A float64 ndarray in row order, every value finite.

    Numbers, target encodings and embedded text are standard scores, with a missing value at the mean. Then come 0/1
    columns: for missing values, the recurring parts of dates, and each category's frequent levels.
    """

    embeds_text: ClassVar[bool] = True

    embedding: LinearEmbedding
    scaler: Scaler
    indicators: int  # the most levels of one category that get a column

    def __post_init__(self) -> None:
        super().__post_init__()
        self.embedding.require_slots(self.levels)
        if self.indicators < 0:
            raise ValueError("the encoder's indicators do not fit its levels")
        if self.scaler.has_missing[::-1][: sum(self.embedding.widths)].any():
            raise ValueError("a statistic is never missing")

    @cached_property
    def _codebook(self) -> Codebook:
        return Codebook(self.calendar.periods, self.levels, self.indicators)

    @cached_property
    def _one_hot_starts(self) -> np.ndarray:
        """The first column of each cycle and category, and then the matrix's width."""
        return np.cumsum([len(self.scaler.has_missing) + self.scaler.has_missing.sum(), *self._codebook.sizes])

    def assemble(self, columns: Arrays, numbers: np.ndarray) -> Matrix:
        """The matrix. `numbers` are the amounts, then the embedded columns, which training rows have cross-fitted."""
        starts, rows = self._one_hot_starts, numbers.shape[1]
        matrix = np.zeros((rows, max(1, starts[-1])))  # engines need a column
        step = 1 + _VALUES_AT_ONCE // (1 + len(numbers))
        for first in range(0, rows, step):
            scores = np.concatenate(self.scaler.imputed(numbers[:, first : first + step]))
            matrix[first : first + step, : len(scores)] = scores.T
        codes = self._codebook.transform(columns.cycles, columns.slots)
        cells = codes + starts[:-1] + np.arange(0, matrix.size, matrix.shape[1])[:, None]
        matrix.reshape(-1)[cells[codes >= 0]] = 1
        return matrix

    def _transform(self, columns: Arrays) -> Matrix:
        embedded = self.embedding.transform(columns.slots, columns.terms if self.embeds_text else [])
        return self.assemble(columns, np.concatenate([*columns.amounts, *embedded]))

    def _translate(self, graph: Graph, columns: Blocks) -> Block:
        numbers = graph.join([*columns.amounts, *self.embedding.translate(graph, columns)])
        scores = self.scaler.translate(numbers).filled(0)
        missing = numbers[self.scaler.has_missing].of("missing").then(1, 0)
        cycles = [columns.cycles[index] for index in range(columns.cycles.width)]
        discrete = zip((*cycles, *columns.slots), self._codebook.coded_values, strict=True)
        one_hot = [block.of("equal", values).then(1, 0) for block, values in discrete]
        return join_or_zeros(graph, [scores, missing, *one_hot])

    def _sources(self, columns: Origins) -> list[list[Source]]:
        scores = list(chain(*columns.amounts, *self.embedding.sources(columns)))
        missing = [replace(source, is_missing=True) for source in compress(scores, self.scaler.has_missing)]
        discrete = zip((*columns.cycles, *columns.slots), self._codebook.sizes, strict=True)
        one_hot = [replace(source, width=size) for source, size in discrete]
        return [scores, missing, one_hot]


@record("linear_encoder")
class LinearEncoder(DenseEncoder):
    """As `DenseEncoder` if there is no text. With text, a float64 CSR array: those columns, then the TF-IDF terms."""

    embeds_text = False

    def assemble(self, columns: Arrays, numbers: np.ndarray) -> Matrix:
        dense = super().assemble(columns, numbers)
        return sparse_hstack([dense, *columns.terms]) if columns.terms else dense

    def _sources(self, columns: Origins) -> list[list[Source]]:
        return [*super()._sources(columns), columns.terms]


@record("weighted_encoder")
class WeightedEncoder(DenseEncoder):
    """The columns of `DenseEncoder`, clipped to `MAX_SCORE` deviations and multiplied by `weights`.

    A kernel counts every column alike, so the weights say how much each matters.
    """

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
