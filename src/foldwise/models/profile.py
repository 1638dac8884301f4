"""What the training rows looked like, column by column, and the same counts for later rows.

The *amounts* are the numbers, the dates, and the gaps between dates that are features in their place. Each has two sets
of limits, of three values: a low, a high, and a least size for values other than zero, which is what shows a unit that
has shrunk. The *bounds* hold nearly all training rows. The *fences* lie so far beyond that no ordinary row passes them.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from foldwise.models.encoders.calendar import gap_pairs
from foldwise.store.checks import require, require_array
from foldwise.store.records import fields_of, record
from foldwise.table.inputs import Coded, Inputs
from foldwise.table.schema import Lines, RowReader, Schema
from foldwise.table.values import is_marker

type KnownLevels = Sequence[frozenset[str | None]]  # as `Blend.known_levels`

MIN_ROWS = 4  # that are evidence of more of something than training rows had
_MAX_SCREENED_CELLS = 2_000
_CELLS_IN_CACHE = 100_000
_LONG_ROW = 1_000
NO_LIMITS = np.array([[-np.inf], [np.inf], [0.0]])
# What other systems write for a missing value. The first are suspect anywhere, and the others outside the bounds.
_SENTINELS = frozenset([-999.0, -9_999.0, -99_999.0, -999_999.0])
_ALL_SENTINELS = _SENTINELS | {-99.0, -9.0, -1.0, 999.0, 9_999.0, 99_999.0, 999_999.0}
# A value is counted as the first of these that it is.
SENTINEL, FAR, OUTSIDE = STRAYS = range(3)


@record("tally")
class Tally:
    """Counts of rows."""

    rows: int
    blank: np.ndarray  # for each column of `Inputs`
    unknown: np.ndarray  # for each category: levels that the model cannot tell apart
    strays: np.ndarray  # (STRAYS, amounts)
    valued: np.ndarray  # for each amount: neither blank nor an ordinary zero, which is the same in any unit

    def __post_init__(self) -> None:
        for name in ("blank", "unknown", "valued"):
            require_array(self, name, np.int64, None, below=self.rows + 1)
        require_array(self, "strays", np.int64, len(STRAYS), len(self.valued), below=self.rows + 1)
        require(self, "rows", 0 < self.rows < 2**62)

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: count + getattr(other, name) for name, count in fields_of(self).items()})


@record("profile")
class Profile:
    """No limit is a row's value, and no count is of fewer rows than `Dataset.min_count`."""

    bounds: np.ndarray  # (3, amounts)
    fences: np.ndarray
    trained: Tally  # of a sample, if the rows are many

    def __post_init__(self) -> None:
        for name in ("bounds", "fences"):
            require_array(self, name, np.float64, len(NO_LIMITS), len(self.trained.valued))
            low, high, least = getattr(self, name)
            require(self, name, ((low <= high) & (least >= 0)).all())

    @classmethod
    def of_schema(cls, schema: Schema) -> Self:
        """For a model that was saved with no profile. It knows only which columns were never blank."""
        row, rows = schema.blank_row(), 2**31
        limits = np.repeat(NO_LIMITS, len(amounts_of(row)), axis=1)
        blank = np.array([0 if column.complete else rows for column in schema.row_reader.columns], np.int64)
        unknown, valued = np.zeros(len(row.categories), np.int64), np.full(limits.shape[1], rows, np.int64)
        return cls(limits, limits, Tally(rows, blank, unknown, np.array([valued] * len(STRAYS)), valued))

    def fits(self, schema: Schema) -> bool:
        row, trained = schema.blank_row(), self.trained
        sizes = len(trained.blank), len(trained.unknown), len(trained.valued)
        return sizes == (row.columns, len(row.categories), len(amounts_of(row)))


class RowScreen:
    """Clears a few ordinary rows in plain Python, many times sooner than they could be tallied."""

    def __init__(self, reader: RowReader, known_levels: KnownLevels, profile: Profile) -> None:
        first, columns = reader.first_category, list(enumerate(reader.columns))
        dates = [index for index, column in columns if column.kind == "date"]
        self._gaps = [(dates[a], dates[b]) for a, b in gaps_of([reader.columns[index].absolute for index in dates])]
        self._first, self._known = first, list(enumerate(known_levels, first))
        self._bounds = [(*limits, index) for index, limits in enumerate(profile.bounds.T.tolist())]
        self._fences = profile.fences.T.tolist()
        self._booleans = [index for index, column in columns if column.kind == "boolean"]
        self._strings = range(first, len(columns))
        self._never_blank = set(np.flatnonzero(profile.trained.blank == 0).tolist())
        self._never_unknown = set((first + np.flatnonzero(profile.trained.unknown == 0)).tolist())

    def passes(self, cells: Lines, values: Lines) -> bool:
        """If so, the rows have nothing that no training row had, and no column has `MIN_ROWS` unusual cells."""
        if len(values) >= MIN_ROWS and len(values) * len(values[0]) > _MAX_SCREENED_CELLS:
            return False
        unusual = []  # a column for each such cell. A gap counts for the one that has its index, which is safe.
        for row, line in enumerate(values):
            amounts = [*line[: self._first], *(line[b] - line[a] for a, b in self._gaps)] if self._gaps else line
            for value, (low, high, least, index) in zip(amounts, self._bounds):  # noqa: B905
                if not low <= value <= high or (value < least and value and (value > -least or value in _SENTINELS)):
                    if self._is_novel(index, value, cells[row]):
                        return False
                    unusual.append(index)
            for index, known in self._known:
                if line[index] not in known:
                    if index in self._never_unknown:
                        return False
                    unusual.append(index)
            for index in self._strings:
                if line[index] is None:
                    if index in self._never_blank:
                        return False
                    unusual.append(index)
        return len(values) < MIN_ROWS or max(Counter(unusual).values(), default=0) < MIN_ROWS

    def _is_novel(self, index: int, value: float, cells: Sequence[object]) -> bool:
        if value != value:
            is_other_word = index in self._booleans and not is_marker(cells[index])
            return is_other_word or (index < self._first and index in self._never_blank)
        low, high, least = self._fences[index]
        return not low <= value <= high or 0 < abs(value) < least or value in _ALL_SENTINELS


def gaps_of(absolute: Sequence[bool]) -> list[tuple[int, int]]:
    """The pairs of dates whose gap can move while no date that has limits does."""
    return [(first, second) for first, second in gap_pairs(len(absolute)) if not (absolute[first] and absolute[second])]


def amounts_of(inputs: Inputs) -> np.ndarray:
    """(amounts, rows)"""
    dates = inputs.dates
    if not len(dates):
        return inputs.numbers
    gaps = (dates[second] - dates[first] for first, second in gaps_of(inputs.absolute.tolist()))
    return np.vstack([inputs.numbers, dates, *gaps])


def blank_counts(inputs: Inputs) -> np.ndarray:
    """For each column. A text with no word is blank."""
    amounts = [_row_counts(np.isnan(block)) for block in (inputs.numbers, inputs.dates)]
    others = [*(column.codes < 0 for column in inputs.categories), *(text.lengths == 0 for text in inputs.texts)]
    return np.concatenate([*amounts, np.array([*map(np.count_nonzero, others)], np.int64)])


def are_unknown(column: Coded, known: frozenset[str | None]) -> np.ndarray:
    """For each row."""
    return ~np.array([*map(known.__contains__, column.values), True])[column.codes]


def count_strays(
    amounts: np.ndarray, bounds: np.ndarray, fences: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Tally.strays` and `Tally.valued`, and as (2, STRAYS, amounts) the lowest and the highest of each kind."""
    if len(amounts) > 1 and amounts.size > _CELLS_IN_CACHE:
        halves = slice(len(amounts) // 2), slice(len(amounts) // 2, None)
        parts = (count_strays(amounts[half], bounds[:, half], fences[:, half]) for half in halves)
        strays, valued, extremes = (np.concatenate(pair, axis=-1) for pair in zip(*parts, strict=True))
        return strays, valued, extremes
    suspects = np.flatnonzero(_are_beyond(amounts, bounds[:, :, None]) | (amounts <= max(_SENTINELS)))
    values, columns = amounts.take(suspects), suspects // amounts.shape[1]
    low, high, _ = limits = bounds[:, columns]
    matches, is_outside = values == np.array([*_ALL_SENTINELS])[:, None], _are_beyond(values, limits)
    is_sentinel = matches.any(axis=0) & ((values < low) | (values > high) | (values <= max(_SENTINELS)))
    kinds = np.where(is_sentinel, SENTINEL, np.where(_are_beyond(values, fences[:, columns]), FAR, OUTSIDE))
    kept, shape = is_outside | is_sentinel, (len(STRAYS), len(amounts))
    cells, values = (kinds * len(amounts) + columns)[kept], values[kept]
    lowest, highest = extremes = np.full((2, np.prod(shape)), [[np.inf], [-np.inf]])
    np.minimum.at(lowest, cells, values)
    np.maximum.at(highest, cells, values)
    zeros = np.bincount(columns[kept][values == 0], minlength=len(amounts))
    valued = _row_counts((amounts > 0) | (amounts < 0)) + zeros
    return np.bincount(cells, minlength=len(lowest)).reshape(shape), valued, extremes.reshape(2, *shape)


def _row_counts(mask: np.ndarray) -> np.ndarray:
    """NumPy counts a whole array several times faster than it sums along an axis."""
    return mask.sum(axis=1) if mask.shape[1] < _LONG_ROW else np.array([*map(np.count_nonzero, mask)], np.int64)


def _are_beyond(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    low, high, least = limits
    return (values < low) | (values > high) | ((values < least) & (values > -least) & (values != 0))
