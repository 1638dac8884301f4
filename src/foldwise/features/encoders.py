"""The four encodings. Each works on blocks of shape (columns, rows), and hands over rows first."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from foldwise.features.calendar import Calendar
from foldwise.features.levels import Levels
from foldwise.features.scaling import Scaler
from foldwise.features.summaries import Summaries
from foldwise.features.text import Vocabulary
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs

# What an encoder gives: an ndarray, a SciPy CSR array or `Parts`. All have a `shape` and can be indexed by rows.
Matrix = Any

MAX_CODES = 255  # what one byte of a binned table can tell apart, besides missing
MAX_CODES_WHEN_CROWDED = 32
# One-hot columns for each category. Long tables get fewer, so that a fold's matrix stays near this many cells.
MAX_INDICATORS, MIN_INDICATORS, INDICATOR_CELLS = 64, 8, 30_000_000


class _Cells(NamedTuple):
    """Inputs after the steps that all encodings share."""

    amounts: list[np.ndarray]  # blocks: numbers, what dates measure, and the log lengths of texts
    cycles: np.ndarray  # recurring parts of dates
    slots: list[np.ndarray]  # for each category
    terms: list[Any]  # for each text


@dataclass(frozen=True)
class Encoder(ABC):
    """A frozen dataclass that a family names as its encoding."""

    calendar: Calendar
    levels: tuple[Levels, ...]
    vocabularies: tuple[Vocabulary, ...]

    @classmethod
    def learn(cls, rows: Dataset, seed: int) -> tuple[Self, Matrix]:
        """The encoder, and the matrix to train on. That is cross-fitted, so `encode` would not give it."""
        inputs = rows.inputs
        shared = (
            Calendar.learn(inputs),
            tuple(map(Levels.learn, inputs.categories)),
            tuple(map(Vocabulary.learn, inputs.texts)),
        )
        return cls._learn(shared, _cells(inputs, *shared), rows, seed)

    def encode(self, inputs: Inputs) -> Matrix:
        """The matrix for rows that the encoder did not learn from."""
        return self._encode(_cells(inputs, self.calendar, self.levels, self.vocabularies))

    def categorical(self, width: int) -> np.ndarray:
        """Which of the matrix's `width` columns hold category codes."""
        return np.zeros(width, bool)

    @classmethod
    @abstractmethod
    def _learn(cls, shared: Any, cells: _Cells, rows: Dataset, seed: int) -> tuple[Self, Matrix]: ...

    @abstractmethod
    def _encode(self, cells: _Cells) -> Matrix: ...


@dataclass(frozen=True)
class TreeEncoder(Encoder):
    """A float64 ndarray in column order, with NaN for missing values; infinities stay.

    Numbers, date parts, target statistics and compact text come first. Then each category has a column of codes from 0
    to 254, most frequent first, with NaN for a missing, new or crowded-out level.
    """

    summaries: Summaries

    @classmethod
    def _learn(cls, shared: Any, cells: _Cells, rows: Dataset, seed: int) -> tuple[Self, Matrix]:
        summaries, blocks = Summaries.learn(rows, shared[1], cells.slots, cells.terms, seed)
        encoder = cls(shared[0], shared[1], shared[2], summaries)
        return encoder, encoder._join(cells, blocks)

    def categorical(self, width: int) -> np.ndarray:
        return np.arange(width) >= width - len(self.levels)

    def _encode(self, cells: _Cells) -> Matrix:
        return self._join(cells, self.summaries.blocks(cells.slots, cells.terms))

    def _join(self, cells: _Cells, summaries: list[np.ndarray]) -> np.ndarray:
        codes = []
        for levels, slots in zip(self.levels, cells.slots, strict=True):
            room = MAX_CODES if len(levels.values) <= MAX_CODES else MAX_CODES_WHEN_CROWDED
            codes.append(np.where(slots < levels.leading(room), slots, np.nan))
        return _stacked([*cells.amounts, cells.cycles, *summaries, *codes]).T


@dataclass(frozen=True)
class DenseEncoder(Encoder):
    """A float64 ndarray in row order, every value finite.

    Numbers, target statistics and compact text are standard scores, with a missing value at the mean. Then come 0/1
    columns: for missing values, the recurring parts of dates, and each category's frequent levels.
    """

    summaries: Summaries
    scaler: Scaler
    indicators: int  # the most levels of one category that get a column

    @classmethod
    def _learn(cls, shared: Any, cells: _Cells, rows: Dataset, seed: int) -> tuple[Self, Matrix]:
        summaries, blocks = Summaries.learn(rows, shared[1], cells.slots, cls._summarised(cells), seed)
        numbers = np.vstack([*cells.amounts, *blocks])
        affordable = INDICATOR_CELLS // (len(rows) * max(1, len(cells.slots)))
        indicators = min(MAX_INDICATORS, max(MIN_INDICATORS, affordable))
        encoder = cls(shared[0], shared[1], shared[2], summaries, Scaler.learn(numbers), indicators)
        return encoder, encoder._join(cells, numbers)

    @staticmethod
    def _summarised(cells: _Cells) -> list[Any]:
        return cells.terms

    def _encode(self, cells: _Cells) -> Matrix:
        blocks = self.summaries.blocks(cells.slots, self._summarised(cells))
        return self._join(cells, np.vstack([*cells.amounts, *blocks]))

    def _join(self, cells: _Cells, numbers: np.ndarray) -> Matrix:
        blocks = self.scaler.filled(numbers)
        for parts, period in zip(cells.cycles, self.calendar.periods, strict=True):
            blocks.append(parts == np.arange(period)[:, None])
        for levels, slots in zip(self.levels, cells.slots, strict=True):
            shown = [*range(levels.leading(self.indicators)), *([levels.missing] if levels.counts[-1] else [])]
            blocks.append(slots == np.array(shown, np.int32)[:, None])
        return np.ascontiguousarray(_stacked(blocks).T)


@dataclass(frozen=True)
class LinearEncoder(DenseEncoder):
    """As `DenseEncoder` if there is no text. With text, a float64 CSR array: those columns, then the TF-IDF terms."""

    @staticmethod
    def _summarised(cells: _Cells) -> list[Any]:
        return []

    def _join(self, cells: _Cells, numbers: np.ndarray) -> Matrix:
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


@dataclass(frozen=True)
class BayesEncoder(Encoder):
    """`Parts`: numbers, codes of date parts and categories, and TF-IDF terms. It reads no labels."""

    scaler: Scaler

    @classmethod
    def _learn(cls, shared: Any, cells: _Cells, rows: Dataset, seed: int) -> tuple[Self, Matrix]:
        encoder = cls(shared[0], shared[1], shared[2], Scaler.learn(np.vstack(cells.amounts)))
        return encoder, encoder._encode(cells)

    def _encode(self, cells: _Cells) -> Parts:
        codes, sizes = [np.nan_to_num(cells.cycles, nan=-1)], self.calendar.periods
        for levels, slots in zip(self.levels, cells.slots, strict=True):
            kept = levels.leading(MAX_CODES)
            code_of_slot = np.full(levels.unseen + 1, -1)
            code_of_slot[:kept] = range(kept)
            code_of_slot[levels.missing] = kept if levels.counts[-1] else -1
            codes.append(code_of_slot[slots])
            sizes.append(max(1, code_of_slot.max() + 1))
        terms = _sparse_beside(cells.terms) if cells.terms else None
        return Parts(
            np.ascontiguousarray(self.scaler.scores(np.vstack(cells.amounts)).T),
            np.ascontiguousarray(np.vstack(codes).T, np.int32),
            np.array(sizes, np.int64),
            terms if terms is not None and terms.shape[1] else None,
        )


def _cells(inputs: Inputs, calendar: Calendar, levels: Sequence[Levels], vocabularies: Sequence[Vocabulary]) -> _Cells:
    cycles = calendar.cycles(inputs)
    return _Cells(
        [inputs.numbers, calendar.amounts(inputs), *(np.log1p(texts.lengths) for texts in inputs.texts)],
        cycles,
        [known.slots(column) for known, column in zip(levels, inputs.categories, strict=True)],
        [known.terms(column) for known, column in zip(vocabularies, inputs.texts, strict=True)],
    )


def _stacked(blocks: list[np.ndarray]) -> np.ndarray:
    """Engines need a column, so rows that teach nothing get one of zeros."""
    matrix = np.vstack(blocks, dtype=np.float64)
    return matrix if len(matrix) else np.zeros((1, matrix.shape[1]))


def _sparse_beside(blocks: list[Any]) -> Any:
    from scipy import sparse

    return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
