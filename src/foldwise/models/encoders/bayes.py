"""Numbers, codes and terms kept apart, for Naive Bayes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.models.encoders.base import Arrays, Blocks, Encoder, Origins
from foldwise.models.encoders.levels import MAX_CODES, Codebook
from foldwise.models.encoders.scaling import Scaler
from foldwise.models.encoders.sources import Source
from foldwise.models.encoders.text import sparse_hstack
from foldwise.models.graph import Graph, MixedBlocks
from foldwise.store.records import record


@dataclass(frozen=True)
class MixedMatrix:
    """The columns of some rows, by the distribution that suits them. Any of the three may have no columns."""

    numbers: np.ndarray  # (rows, columns) float64 standard scores: finite, or NaN where missing
    codes: np.ndarray  # (rows, columns) int32 from 0 to `levels` - 1, or -1 where the level is unseen or infrequent
    levels: np.ndarray  # (code columns,) int64. A missing cell is a level if training rows had one, and else -1.
    terms: SparseMatrix  # (rows, terms) float64 CSR array of TF-IDF, or None

    @property
    def shape(self) -> tuple[int, int]:
        terms = 0 if self.terms is None else self.terms.shape[1]
        return len(self.numbers), self.numbers.shape[1] + self.codes.shape[1] + terms

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        terms = None if self.terms is None else self.terms[rows]
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows], terms=terms)


@record("bayes_encoder")
class BayesEncoder(Encoder):
    """A `MixedMatrix`: numbers, codes of date parts and categories, and TF-IDF terms. It reads no labels."""

    scaler: Scaler

    @cached_property
    def _codebook(self) -> Codebook:
        return Codebook(self.calendar.periods, self.levels, MAX_CODES)

    @cached_property
    def _level_counts(self) -> np.ndarray:
        return np.array(self._codebook.sizes, np.int64).clip(1)

    def _transform(self, columns: Arrays) -> MixedMatrix:
        terms = sparse_hstack(columns.terms) if columns.terms else None
        return MixedMatrix(
            np.ascontiguousarray(self.scaler.transform(np.concatenate(columns.amounts)).T),
            self._codebook.transform(columns.cycles, columns.slots),
            self._level_counts,
            terms if terms is not None and terms.shape[1] else None,
        )

    def _translate(self, graph: Graph, columns: Blocks) -> MixedBlocks:
        codes = [columns.cycles]
        for levels, slots in zip(self.levels, columns.slots, strict=True):
            blank = levels.codes(MAX_CODES)[levels.missing]
            codes.append((slots < levels.leading(MAX_CODES)).then(slots, slots.of("equal", levels.missing), blank, -1))
        return MixedBlocks(self.scaler.translate(graph.join(columns.amounts)), graph.join(codes))

    def _sources(self, columns: Origins) -> list[list[Source]]:
        return [*columns.amounts, columns.cycles, columns.slots, columns.terms]
