"""What a model file keeps in place of the out-of-fold rows: totals over groups of them (microaggregation)."""

import zlib
from functools import cached_property

import numpy as np

from foldwise.fitted.results import OutOfFold
from foldwise.store.checks import require, require_array
from foldwise.store.records import record
from foldwise.table.inputs import Inputs
from foldwise.table.limits import require_memory

_FINGERPRINTED_ROWS = 200


@record("pooled_out_of_fold", eq=False)
class PooledOutOfFold:
    """A *group* is some rows with neighbouring predictions. It has a *cell* for each class in it, or one of values."""

    prediction: np.ndarray  # each group's mean, before calibration
    groups: np.ndarray  # each cell's group
    y: np.ndarray  # each cell's class, or its mean target
    counts: np.ndarray  # each cell's entries: a row has one for each time that it was validated
    weight: np.ndarray  # their mean, over that of all entries
    gaps: np.ndarray  # between the validated rows' positions in the fitted table, which stand in no group's order
    fingerprint: int  # of those rows' features
    scores: dict[str, float | None]  # of the rows themselves
    constant_scores: dict[str, float | None]  # in a regression, of their mean

    def __post_init__(self) -> None:
        require(self, "prediction", self.prediction.dtype == np.float64 and np.isfinite(self.prediction).all())
        require_array(self, "groups", np.int64, None, below=len(self.prediction))
        require_array(self, "y", (np.int64, np.float64), len(self.groups), finite=True)
        require_array(self, "counts", np.int64, len(self.groups), below=2**31)
        require_array(self, "weight", np.float64, len(self.groups), finite=True)
        require(self, "weight", self.weight.min() >= 0 < self.weight.max())
        require_array(self, "gaps", (np.uint8, np.uint16, np.uint32, np.uint64), None, below=2**40)
        require(self, "counts", self.counts.min() > 0 and 0 < len(self.gaps) <= self.counts.sum())

    @property
    def rows(self) -> np.ndarray:
        """The validated rows' positions, ascending."""
        return np.cumsum(self.gaps, dtype=np.int64)

    @cached_property
    def expanded(self) -> OutOfFold:
        """As many entries as there were, each with its cell's values. Their folds and order mean nothing."""
        size = int(self.counts.sum())
        require_memory(8 * size * (self.prediction[0].size + 6), "The validated rows", "Fit on fewer rows")
        cells, entries = np.repeat(np.arange(len(self.counts)), self.counts), np.arange(size, dtype=np.int64)
        repeats, indices = np.divmod(entries, len(self.gaps))
        prediction = self.prediction[self.groups[cells]]
        return OutOfFold(self.rows[indices], 0 * entries, repeats, self.y[cells], self.weight[cells], prediction)


def fingerprint(inputs: Inputs, positions: np.ndarray) -> int:
    """32 bits by which to know these rows again. They read no target, which a small table's would give away."""
    some = inputs.take(positions[:: 1 + len(positions) // _FINGERPRINTED_ROWS])
    numbers = np.vstack([some.numbers, some.dates, *(text.lengths for text in some.texts)])
    levels = [np.append(column.values, "")[column.codes].tolist() for column in some.categories]
    canonical = np.where(np.isnan(numbers), np.inf, numbers)  # a NaN has many spellings
    return zlib.crc32(ascii(levels).encode(), zlib.crc32(canonical.astype("<f8").tobytes()))
