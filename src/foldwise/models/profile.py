"""What the training rows looked like, column by column, and the same counts for later rows.

The *amounts* are the numbers, the dates, and the gaps between dates that are features in their place. Each has two sets
of limits, of three values: a low, a high, and a least size for values other than zero, which is what shows a unit that
has shrunk. The *bounds* hold nearly all training rows. The *fences* lie so far beyond that no ordinary row passes them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.models.encoders.calendar import gap_pairs
from foldwise.store.checks import require, require_array
from foldwise.store.records import fields_of, record
from foldwise.table.inputs import Coded, Inputs
from foldwise.table.schema import Schema

type KnownLevels = Sequence[frozenset[str | None]]  # as `Blend.known_levels`

NO_LIMITS = np.array([[-np.inf], [np.inf], [0.0]])
# What other systems write for a missing value. The first are suspect anywhere, and the others outside the bounds.
SENTINELS = frozenset([-999.0, -9_999.0, -99_999.0, -999_999.0])
_ALL_SENTINELS = np.array([*SENTINELS, -99, -9, -1, 999, 9_999, 99_999, 999_999])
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

    @cached_property
    def safe_limits(self) -> list[tuple[float, float, float]]:
        """For each amount, limits within which only `SENTINELS` stray far."""
        sentinels, (low, high, _) = _ALL_SENTINELS[:, None], self.bounds
        below = np.where(sentinels < low, np.nextafter(sentinels, np.inf), -np.inf).max(axis=0)
        above = np.where(sentinels > high, np.nextafter(sentinels, -np.inf), np.inf).min(axis=0)
        limits = np.maximum(below, self.fences[0]), np.minimum(above, self.fences[1]), self.fences[2]
        return list(zip(*(limit.tolist() for limit in limits), strict=True))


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
    suspects = np.flatnonzero(_are_beyond(amounts, bounds[:, :, None]) | (amounts <= max(SENTINELS)))
    values, columns = amounts.take(suspects), suspects // amounts.shape[1]
    is_outside = _are_beyond(values, bounds[:, columns])
    is_sentinel = (values == _ALL_SENTINELS[:, None]).any(axis=0)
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
