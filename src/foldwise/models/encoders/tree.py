"""Ordinal encoding, for trees."""

from functools import cached_property

import numpy as np

from foldwise.models.encoders.base import Arrays, Blocks, Encoder, Origins, Preprocessed, join_or_zeros, stack
from foldwise.models.encoders.embedding import LinearEmbedding
from foldwise.models.encoders.levels import MAX_CODES, Levels
from foldwise.models.encoders.sources import Source
from foldwise.models.graph import Block, Graph
from foldwise.store.records import record

MAX_CODES_AT_HIGH_CARDINALITY = 32


@record("tree_encoder")
class TreeEncoder(Encoder):
    """A float64 ndarray in column order, with NaN for missing values; infinities stay.

    Numbers, date parts, target encodings and embedded text come first. Then each category has a column of codes from 0
    to 254, most frequent first, with NaN for a missing cell and for a level that has no code.
    """

    embedding: LinearEmbedding

    def __post_init__(self) -> None:
        super().__post_init__()
        self.embedding.require_slots(self.levels)

    def categorical(self, width: int) -> np.ndarray:
        return np.arange(width) >= width - len(self.levels)

    @cached_property
    def _coded_levels(self) -> np.ndarray:
        """(categories, 1): how many levels of each have a code."""
        limits = (MAX_CODES if one.cardinality <= MAX_CODES else MAX_CODES_AT_HIGH_CARDINALITY for one in self.levels)
        return np.array(list(map(Levels.leading, self.levels, limits)), np.int32).reshape(-1, 1)

    def assemble(self, columns: Arrays, embedded: list[np.ndarray]) -> np.ndarray:
        """The matrix. Training rows bring their own, cross-fitted, `embedded` columns."""
        codes = np.where(columns.slots < self._coded_levels, columns.slots, np.nan)
        matrix = stack(_layout(columns, embedded, [codes]))
        return (np.ascontiguousarray(matrix) if len(matrix) else np.zeros((1, matrix.shape[1]))).T

    def _transform(self, columns: Arrays) -> np.ndarray:
        return self.assemble(columns, self.embedding.transform(columns.slots, columns.terms))

    def _translate(self, graph: Graph, columns: Blocks) -> Block:
        categories = zip(columns.slots, self._coded_levels[:, 0].tolist(), strict=True)
        codes = [(slots < count).then(slots, np.nan) for slots, count in categories]
        return join_or_zeros(graph, _layout(columns, self.embedding.translate(graph, columns), codes))

    def _sources(self, columns: Origins) -> list[list[Source]]:
        return _layout(columns, self.embedding.sources(columns), [columns.slots])


def _layout[T, S](columns: Preprocessed[T, S], embedded: list[T], codes: list[T]) -> list[T]:
    return [*columns.amounts, columns.cycles, *embedded, *codes]
