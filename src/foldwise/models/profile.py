"""What the training rows looked like, column by column, and the same counts for later rows.

The *amounts* are the numbers, the dates, and the gaps between dates that are features in their place. Each has two sets
of limits, of three values: a low, a high, and a least size for values other than zero, which is what shows a unit that
has shrunk. The *bounds* hold nearly all training rows. The *fences* lie so far beyond that no ordinary row passes them.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from foldwise.models.encoders.calendar import gap_pairs
from foldwise.store.checks import require, require_array
from foldwise.store.records import fields_of, record
from foldwise.table.fields import FieldValues
from foldwise.table.inputs import Coded, Inputs
from foldwise.table.schema import RowReader, Schema
from foldwise.table.values import is_marker

type KnownLevels = Sequence[frozenset[str | None]]  # as `Blend.known_levels`

NO_LIMITS = np.array([[-np.inf], [np.inf], [0.0]])
# What other systems write for a missing value. The first are suspect anywhere, and the others outside the bounds.
_SENTINELS = frozenset([-999.0, -9_999.0, -99_999.0, -999_999.0])
_ALL_SENTINELS = np.array([*_SENTINELS, -99, -9, -1, 999, 9_999, 99_999, 999_999])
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
    """Tells in a microsecond or two that a row has nothing that no training row had."""

    def __init__(self, reader: RowReader, known_levels: KnownLevels, profile: Profile) -> None:
        first, columns = reader.first_category, list(enumerate(reader.columns))
        may_be_blank = (profile.trained.blank > 0).tolist()
        dates = [index for index, column in columns if column.kind == "date"]
        self._gaps = [(dates[a], dates[b]) for a, b in gaps_of([reader.columns[index].absolute for index in dates])]
        self._first = first
        # The fences, drawn in to leave out the sentinels that are outside the bounds.
        sentinels, (low, high, _), (far_low, far_high, least) = _ALL_SENTINELS[:, None], profile.bounds, profile.fences
        lows = np.where(sentinels < low, np.maximum(sentinels + 1e-6, far_low), far_low).max(axis=0).tolist()
        highs = np.where(sentinels > high, np.minimum(sentinels - 1e-6, far_high), far_high).min(axis=0).tolist()
        blanks = may_be_blank[:first] + [True] * len(self._gaps)
        self._limits = list(zip(lows, highs, least.tolist(), blanks, strict=True))
        is_closed = (profile.trained.unknown == 0).tolist()
        self._levels = [(index, known) for index, known in enumerate(known_levels, first) if is_closed[index - first]]
        self._filled = [index for index, _ in columns[first:] if not may_be_blank[index]]
        self._booleans = [index for index, column in columns if column.kind == "boolean" and may_be_blank[index]]

    def passes(self, cells: Sequence[object], line: Sequence[FieldValues]) -> bool:
        """`line` is what a `RowReader` made of `cells`."""
        amounts = [*line[: self._first], *(line[b] - line[a] for a, b in self._gaps)] if self._gaps else line
        for value, (low, high, least, may_be_blank) in zip(amounts, self._limits):  # noqa: B905
            if low <= value <= high:
                if value < least and value and (value > -least or value in _SENTINELS):
                    return False
            elif value == value or not may_be_blank:
                return False
        for index, known in self._levels:
            if line[index] not in known:
                return False
        for index in self._filled:
            if line[index] is None:
                return False
        return not self._booleans or all(line[i] == line[i] or is_marker(cells[i]) for i in self._booleans)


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
    amounts = [np.isnan(block).sum(axis=1) for block in (inputs.numbers, inputs.dates)]
    others = [*(column.codes < 0 for column in inputs.categories), *(text.lengths == 0 for text in inputs.texts)]
    return np.concatenate([*amounts, np.array([*map(np.count_nonzero, others)], np.int64)])


def are_unknown(column: Coded, known: frozenset[str | None]) -> np.ndarray:
    """For each row."""
    return ~np.array([*map(known.__contains__, column.values), True])[column.codes]


def count_strays(
    amounts: np.ndarray, bounds: np.ndarray, fences: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Tally.strays` and `Tally.valued`, and as (2, STRAYS, amounts) the lowest and the highest of each kind."""
    suspects = np.flatnonzero(_are_beyond(amounts, bounds[:, :, None]) | (amounts <= max(_SENTINELS)))
    values, columns = amounts.take(suspects), suspects // amounts.shape[1]
    low, high, _ = limits = bounds[:, columns]
    matches, is_outside = values == _ALL_SENTINELS[:, None], _are_beyond(values, limits)
    is_sentinel = matches.any(axis=0) & ((values < low) | (values > high) | (values <= max(_SENTINELS)))
    kinds = np.where(is_sentinel, SENTINEL, np.where(_are_beyond(values, fences[:, columns]), FAR, OUTSIDE))
    kept, shape = is_outside | is_sentinel, (len(STRAYS), len(amounts))
    cells, values = (kinds * len(amounts) + columns)[kept], values[kept]
    lowest, highest = extremes = np.full((2, np.prod(shape)), [[np.inf], [-np.inf]])
    np.minimum.at(lowest, cells, values)
    np.maximum.at(highest, cells, values)
    zeros = np.bincount(columns[kept][values == 0], minlength=len(amounts))
    valued = ((amounts > 0) | (amounts < 0)).sum(axis=1) + zeros
    return np.bincount(cells, minlength=len(lowest)).reshape(shape), valued, extremes.reshape(2, *shape)


def _are_beyond(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    low, high, least = limits
    return (values < low) | (values > high) | ((values < least) & (values > -least) & (values != 0))
