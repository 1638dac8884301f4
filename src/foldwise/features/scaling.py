"""Numbers for models that need finite values on one scale."""

from typing import Self

import numpy as np

from foldwise.store.checks import require_array
from foldwise.store.records import record

# Far beyond any training row, and yet small enough to square and sum in 32 bits.
MAX_DEVIATIONS = 1e6
_CELLS_AT_ONCE = 1 << 18


@record("scaler")
class Scaler:
    """Standard scores. A missing value is the mean, and an infinity is the most extreme finite training value."""

    moments: np.ndarray  # (4, columns): the lowest, highest, mean and deviation of the finite values
    has_missing: np.ndarray  # (columns,) bool: whether some training rows, but not all, have no value

    def __post_init__(self) -> None:
        require_array(self, "moments", np.float64, 4, None, finite=True)
        require_array(self, "has_missing", bool, self.moments.shape[1])
        if not (self.moments[3] > 0).all():
            raise ValueError("a deviation is not positive")

    @classmethod
    def learn(cls, numbers: np.ndarray) -> Self:
        """From (columns, rows) values."""
        step = max(1, _CELLS_AT_ONCE // numbers.shape[1])
        blocks = [_moments(numbers[start : start + step]) for start in range(0, len(numbers), step)]
        missing = np.isnan(numbers)
        return cls(np.hstack([np.empty((4, 0)), *blocks]), missing.any(axis=1) & ~missing.all(axis=1))

    def scores(self, numbers: np.ndarray) -> np.ndarray:
        """(columns, rows) standard scores, NaN where a value is missing."""
        if len(numbers) != len(self.has_missing):
            raise ValueError("the encoder does not fit the numbers")
        lowest, highest, mean, deviation = self.moments[:, :, None]
        if (infinite := np.isinf(numbers)).any():
            numbers = np.where(infinite, np.clip(numbers, lowest, highest), numbers)
        with np.errstate(over="ignore"):
            scores = numbers - mean
            scores /= deviation
        scores.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS, out=scores)
        scores[(lowest == highest)[:, 0]] *= 0  # nothing was learned about a constant, so no other value may matter
        return scores

    def filled(self, numbers: np.ndarray) -> list[np.ndarray]:
        """The scores with no NaN, and an indicator of missing values for each column that had any."""
        scores = self.scores(numbers)
        missing = np.isnan(scores)
        scores[missing] = 0
        return [scores, missing[self.has_missing]]


def _moments(numbers: np.ndarray) -> np.ndarray:
    finite = np.isfinite(numbers)
    counts = np.maximum(finite.sum(axis=1), 1)
    values = np.where(finite, numbers, np.nan)
    lowest, highest = np.nan_to_num([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)])
    # In units of a power of two near the largest value, squares can neither overflow nor vanish.
    unit = np.ldexp(0.5, np.frexp(np.maximum(-lowest, highest))[1])
    values /= unit[:, None]
    mean = values.sum(axis=1, where=finite) / counts
    values -= mean[:, None]
    deviation = np.sqrt(np.square(values, out=values).sum(axis=1, where=finite) / counts) * unit
    return np.array([lowest, highest, mean * unit, np.where((lowest < highest) & (deviation > 0), deviation, 1.0)])
