"""The four encodings. Each works on blocks of shape (columns, rows), and hands over rows first."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from foldwise.features.calendar import Calendar
from foldwise.features.cells import Cells, Codebook, cells_of
from foldwise.features.levels import Levels
from foldwise.features.scaling import Scaler
from foldwise.features.start import Start
from foldwise.features.summaries import Summaries
from foldwise.features.text import Vocabulary
from foldwise.store.checks import require_array
from foldwise.store.records import record
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs

# What an encoder gives: an ndarray, a SciPy CSR array or `Parts`. All have a `shape` and can be indexed by rows.
Matrix = Any

MAX_CODES = 255  # what one byte of a binned table can tell apart, besides missing
MAX_CODES_WHEN_CROWDED = 32
# One-hot columns for each category. Long tables get fewer, so that a fold's matrix stays near this many cells.
MAX_INDICATORS, MIN_INDICATORS, INDICATOR_CELLS = 64, 8, 30_000_000

_VALUES_AT_ONCE = 1 << 18  # so that scaling makes no copy of a large table


@dataclass(frozen=True)
class Encoder(ABC):
    """A frozen dataclass that a family names as its encoding."""

    calendar: Calendar
    levels: tuple[Levels, ...]
    vocabularies: tuple[Vocabulary, ...]
    kept: np.ndarray | None = field(default=None, kw_only=True)  # the positions of the numbers that it reads, or all

    def __post_init__(self) -> None:
        if self.kept is not None:
            require_array(self, "kept", np.int64, None)
            if not (np.diff(self.kept, prepend=-1) > 0).all():
                raise ValueError("the encoder's kept numbers are not in order")

    @classmethod
    def learn(
        cls, rows: Dataset, seed: int, start: Start | None = None, kept: np.ndarray | None = None
    ) -> tuple[Self, Matrix]:
        """The encoder, and the matrix to train on. That is cross-fitted, so `encode` would not give it."""
        start = start or Start.of(rows, seed)
        encoder, matrix = cls._learn(start, start.cells.keeping(kept))
        return replace(encoder, kept=kept), matrix

    def number_places(self, inputs: Inputs) -> np.ndarray:
        """Of the numbers that it reads, which are its matrix's first columns."""
        return np.arange(len(inputs.numbers)) if self.kept is None else self.kept

    def cells(self, inputs: Inputs) -> Cells:
        """The first steps of `encode`, which are the same for encoders that learned from the same rows."""
        return cells_of(inputs, self.calendar, self.levels, self.vocabularies)

    def encode(self, inputs: Inputs, cells: Cells | None = None) -> Matrix:
        """The matrix for rows that the encoder did not learn from. Give their `cells` if those are at hand."""
        return self._encode((cells or self.cells(inputs)).keeping(self.kept))

    def categorical(self, width: int) -> np.ndarray:
        """Which of the matrix's `width` columns hold category codes."""
        return np.zeros(width, bool)

    @classmethod
    @abstractmethod
    def _learn(cls, start: Start, cells: Cells) -> tuple[Self, Matrix]: ...

    @abstractmethod
    def _encode(self, cells: Cells) -> Matrix: ...


@record("tree_encoder")
class TreeEncoder(Encoder):
    """A float64 ndarray in column order, with NaN for missing values; infinities stay.

    Numbers, date parts, target statistics and compact text come first. Then each category has a column of codes from 0
    to 254, most frequent first, with NaN for a missing, new or crowded-out level.
    """

    summaries: Summaries

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.summaries.fit_together(self.levels):
            raise ValueError("the encoder's statistics do not fit its levels")

    @classmethod
    def _learn(cls, start: Start, cells: Cells) -> tuple[Self, Matrix]:
        summaries, blocks = start.summaries(cells.terms)
        encoder = cls(*start.steps, summaries)
        return encoder, encoder._join(cells, blocks)

    def categorical(self, width: int) -> np.ndarray:
        return np.arange(width) >= width - len(self.levels)

    def _encode(self, cells: Cells) -> Matrix:
        return self._join(cells, self.summaries.blocks(cells.slots, cells.terms))

    @cached_property
    def _coded_levels(self) -> np.ndarray:
        """(categories, 1): how many levels of each have a code."""
        rooms = (MAX_CODES if len(known.values) <= MAX_CODES else MAX_CODES_WHEN_CROWDED for known in self.levels)
        return np.array(list(map(Levels.leading, self.levels, rooms)), np.int32).reshape(-1, 1)

    def _join(self, cells: Cells, summaries: list[np.ndarray]) -> np.ndarray:
        codes = np.where(cells.slots < self._coded_levels, cells.slots, np.nan)
        matrix = _stacked([*cells.amounts, cells.cycles, *summaries, codes])
        # Engines need a column, so rows that teach nothing get one of zeros.
        return (np.ascontiguousarray(matrix) if len(matrix) else np.zeros((1, matrix.shape[1]))).T


@record("dense_encoder")
class DenseEncoder(Encoder):
    """A float64 ndarray in row order, every value finite.

    Numbers, target statistics and compact text are standard scores, with a missing value at the mean. Then come 0/1
    columns: for missing values, the recurring parts of dates, and each category's frequent levels.
    """

    summaries: Summaries
    scaler: Scaler
    indicators: int  # the most levels of one category that get a column

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.indicators < 0 or not self.summaries.fit_together(self.levels):
            raise ValueError("the encoder's statistics or indicators do not fit its levels")
        statistics = sum(table.shape[1] for table in (*self.summaries.effects, *self.summaries.projections))
        if self.scaler.has_missing[::-1][:statistics].any():
            raise ValueError("a statistic is never missing")

    @classmethod
    def _learn(cls, start: Start, cells: Cells) -> tuple[Self, Matrix]:
        summaries, blocks = start.summaries(cls._summarised(cells))
        numbers = _stacked([*cells.amounts, *blocks])
        affordable = INDICATOR_CELLS // (len(start.rows) * max(1, len(cells.slots)))
        indicators = min(MAX_INDICATORS, max(MIN_INDICATORS, affordable))
        encoder = cls(*start.steps, summaries, Scaler.learn(numbers), indicators)
        return encoder, encoder._join(cells, numbers)

    @staticmethod
    def _summarised(cells: Cells) -> list[Any]:
        return cells.terms

    def _encode(self, cells: Cells) -> Matrix:
        blocks = self.summaries.blocks(cells.slots, self._summarised(cells))
        return self._join(cells, np.concatenate([*cells.amounts, *blocks]))

    @cached_property
    def _indicators(self) -> tuple[Codebook, np.ndarray]:
        """Each slot's code, and the first column of each date part and category, followed by the matrix's width."""
        tables = [known.codes(self.indicators) for known in self.levels]
        scores = len(self.scaler.has_missing) + self.scaler.has_missing.sum()
        return Codebook.of(tables), np.cumsum([scores, *self.calendar.periods, *(table.max() + 1 for table in tables)])

    def _join(self, cells: Cells, numbers: np.ndarray) -> Matrix:
        (codebook, starts), (columns, rows) = self._indicators, numbers.shape
        matrix = np.zeros((rows, max(1, starts[-1])))  # engines need a column
        step = 1 + _VALUES_AT_ONCE // (1 + columns)
        for first in range(0, rows, step):
            scores = np.concatenate(self.scaler.filled(numbers[:, first : first + step]))
            matrix[first : first + step, : len(scores)] = scores.T
        codes = _codes(cells, codebook)
        places = codes + starts[:-1] + np.arange(0, matrix.size, matrix.shape[1])[:, None]
        matrix.reshape(-1)[places[codes >= 0]] = 1
        return matrix


@record("linear_encoder")
class LinearEncoder(DenseEncoder):
    """As `DenseEncoder` if there is no text. With text, a float64 CSR array: those columns, then the TF-IDF terms."""

    @staticmethod
    def _summarised(cells: Cells) -> list[Any]:
        return []

    def _join(self, cells: Cells, numbers: np.ndarray) -> Matrix:
        dense = super()._join(cells, numbers)
        return _sparse_beside([dense, *cells.terms]) if cells.terms else dense


@dataclass(frozen=True)
class Parts:
    """The columns of some rows, by the distribution that suits them. Any of the three may have no columns."""

    numbers: np.ndarray  # (rows, columns) float64 standard scores: finite, or NaN where missing
    codes: np.ndarray  # (rows, columns) int32 from 0 to `levels` - 1, or -1 where the level is new or too rare
    levels: np.ndarray  # (code columns,) int64. A missing cell is a level if training rows had one, and else -1.
    terms: Any  # (rows, terms) float64 CSR array of TF-IDF, or None

    @property
    def shape(self) -> tuple[int, int]:
        terms = 0 if self.terms is None else self.terms.shape[1]
        return len(self.numbers), self.numbers.shape[1] + self.codes.shape[1] + terms

    def __getitem__(self, rows: Any) -> "Parts":
        return Parts(
            self.numbers[rows], self.codes[rows], self.levels, None if self.terms is None else self.terms[rows]
        )


@record("bayes_encoder")
class BayesEncoder(Encoder):
    """`Parts`: numbers, codes of date parts and categories, and TF-IDF terms. It reads no labels."""

    scaler: Scaler

    @classmethod
    def _learn(cls, start: Start, cells: Cells) -> tuple[Self, Matrix]:
        encoder = cls(*start.steps, Scaler.learn(np.vstack(cells.amounts)))
        return encoder, encoder._encode(cells)

    @cached_property
    def _codebook(self) -> tuple[Codebook, np.ndarray]:
        """Each slot's code, and how many codes each date part and category has."""
        tables = [known.codes(MAX_CODES) for known in self.levels]
        sizes = [*self.calendar.periods, *(max(1, table.max() + 1) for table in tables)]
        return Codebook.of(tables), np.array(sizes, np.int64)

    def _encode(self, cells: Cells) -> Parts:
        codebook, sizes = self._codebook
        terms = _sparse_beside(cells.terms) if cells.terms else None
        return Parts(
            np.ascontiguousarray(self.scaler.scores(np.concatenate(cells.amounts)).T),
            _codes(cells, codebook),
            sizes,
            terms if terms is not None and terms.shape[1] else None,
        )


def _stacked(blocks: list[np.ndarray]) -> np.ndarray:
    """A table of numbers alone is not copied."""
    filled = [block for block in blocks if len(block)]
    return filled[0] if len(filled) == 1 else np.concatenate(blocks)


def _codes(cells: Cells, codebook: Codebook) -> np.ndarray:
    """(rows, date parts and categories) int32, with -1 for none."""
    codes = np.concatenate([np.fmax(cells.cycles, -1).astype(np.int32), codebook.look_up(cells.slots)])
    return np.ascontiguousarray(codes.T)


def _sparse_beside(blocks: list[Any]) -> Any:
    from scipy import sparse

    return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
