"""A few numbers for each category with many levels (target encoding) and for each text (LSA and a ridge score)."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.models.encoders.base import Blocks, Origins
from foldwise.models.encoders.levels import Levels
from foldwise.models.encoders.sources import Source
from foldwise.models.graph import Block, Graph
from foldwise.store.checks import require
from foldwise.store.records import record


@record("target_encoding_and_lsa")
class LinearEmbedding:
    """Linear maps from a level's slot, or a text's terms, to numbers: each category's first, then each text's."""

    # For each category: (slots, outcomes), with no outcomes if it has few levels.
    target_encodings: tuple[np.ndarray, ...]
    # For each text: (terms, outcomes + LSA components + selected terms).
    projections: tuple[np.ndarray, ...]

    def __post_init__(self) -> None:
        for name, dtype in (("target_encodings", np.float64), ("projections", np.float32)):
            for table in getattr(self, name):
                require(self, name, table.dtype == dtype and table.ndim == 2 and np.isfinite(table).all())

    @property
    def widths(self) -> list[int]:
        return [table.shape[1] for table in (*self.target_encodings, *self.projections)]

    @cached_property
    def _encoded_categories(self) -> list[tuple[int, np.ndarray]]:
        return [(index, table.T.copy()) for index, table in enumerate(self.target_encodings) if table.shape[1]]

    @cached_property
    def _float64_projections(self) -> list[np.ndarray]:
        """SciPy would otherwise convert a whole table for each product."""
        return [table.astype(np.float64) for table in self.projections]

    def require_slots(self, levels: Sequence[Levels]) -> None:
        """Every slot of these categories must have its target encoding."""
        if [len(table) for table in self.target_encodings] != [known.unseen + 1 for known in levels]:
            raise ValueError("the encoder's statistics do not fit its levels")

    def transform(self, slots: np.ndarray, terms: Sequence[SparseMatrix]) -> list[np.ndarray]:
        arrays = [table.take(slots[index], axis=1) for index, table in self._encoded_categories]
        return arrays + [(matrix @ table).T for table, matrix in zip(self._float64_projections, terms, strict=True)]

    def translate(self, graph: Graph, columns: Blocks) -> list[Block]:
        tables = self._encoded_categories
        return [graph.lookup(columns.slots[index], np.arange(table.shape[1]), table.T) for index, table in tables]

    def sources(self, columns: Origins) -> list[list[Source]]:
        embedded = zip((*columns.slots, *columns.terms), self.widths, strict=False)
        return [[Source("statistic", source.inputs, width)] for source, width in embedded]
