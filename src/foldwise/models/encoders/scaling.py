"""Standard scaling with mean imputation, for models that need finite values on one scale."""

import numpy as np

from foldwise.models.graph import Block
from foldwise.store.checks import require_array
from foldwise.store.records import record

# Far beyond any training row, and yet small enough to square and sum in 32 bits.
MAX_DEVIATIONS = 1e6
# In deviations. PostgreSQL raises an error where a product underflows, so an export counts a smaller number as 0.
_NEGLIGIBLE = 1e-100


@record("scaler")
class Scaler:
    """Standard scores. A missing value is the mean, and an infinity is the lowest or the highest one."""

    # (4, columns): of the finite values, the mean of the `min_count` lowest and highest, the mean and the deviation.
    moments: np.ndarray
    has_missing: np.ndarray  # (columns,) bool: whether `min_count` training rows have no value, and as many have one

    def __post_init__(self) -> None:
        require_array(self, "moments", np.float64, 4, None, finite=True)
        require_array(self, "has_missing", bool, self.moments.shape[1])
        if not (self.moments[3] > 0).all():
            raise ValueError("a deviation is not positive")

    def transform(self, numbers: np.ndarray) -> np.ndarray:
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

    def imputed(self, numbers: np.ndarray) -> list[np.ndarray]:
        """The scores with no NaN, and an indicator of missing values for each column that had any."""
        scores = self.transform(numbers)
        missing = np.isnan(scores)
        scores[missing] = 0
        return [scores, missing[self.has_missing]]

    def translate(self, numbers: Block) -> Block:
        """Values are bounded before the arithmetic, which then cannot overflow."""
        lowest, highest, mean, deviation = self.moments
        with np.errstate(over="ignore"):
            reach = np.where(lowest < highest, MAX_DEVIATIONS * deviation, 0)
            low, high = mean - reach, mean + reach
        bounded = numbers.of("equal", -np.inf).then(
            lowest,
            *(numbers.of("equal", np.inf), highest),
            *(numbers < low, low),
            *(numbers > high, high),
            *(numbers.of("abs") < _NEGLIGIBLE * reach / MAX_DEVIATIONS, 0),
            numbers,
        )
        return (bounded - mean) / deviation
