"""The weighted means and cross-products of X and its targets: all that least squares needs from many rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.linear.design import Dense, Design, require_finite
from foldwise.engines.linear.gram import gram
from foldwise.engines.linear.spread import few, middle

# Products are taken about a guess of the means. One that is off by this many variances is made again.
_FARTHEST_GUESS = 1000


class Problem(NamedTuple):
    """Rows to fit by least squares. Every weight is positive."""

    design: Design
    targets: np.ndarray  # (rows, outputs), float64
    weight: np.ndarray | None
    centred: bool  # whether there is an intercept

    @property
    def total_weight(self) -> float:
        return self.design.shape[0] if self.weight is None else float(self.weight.sum())

    def take_rows(self, rows: np.ndarray) -> "Problem":
        weight = None if self.weight is None else self.weight[rows]
        return Problem(self.design.take_rows(rows), self.targets[rows], weight, self.centred)

    def outputs(self) -> list["Problem"]:
        return [self._replace(targets=target[:, None]) for target in self.targets.T]

    def target_means(self) -> np.ndarray:
        sums = self.targets.sum(axis=0) if self.weight is None else self.weight @ self.targets
        return self.centred * sums / self.total_weight


class Moments(NamedTuple):
    """Of X's columns, then the targets. With no intercept the means count as 0."""

    weight: float
    means: np.ndarray
    scatter: np.ndarray

    def intercepts(self, coefficients: np.ndarray) -> np.ndarray:
        columns = coefficients.shape[-1]
        return self.means[columns:] - coefficients @ self.means[:columns]

    def mean_squared_errors(self, coefficients: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """Of several models of the one target, on these rows."""
        contrasts = np.column_stack([coefficients, np.full(len(coefficients), -1.0)])
        about_mean = np.maximum(((contrasts @ self.scatter) * contrasts).sum(axis=1), 0)
        return about_mean / self.weight + (contrasts @ self.means + intercepts) ** 2


def merge(parts: Sequence[Moments]) -> Moments:
    """The moments of all the parts' rows. It only adds, so no digits are lost, and no other rows leave a trace."""
    weights, means = np.array([part.weight for part in parts]), np.array([part.means for part in parts])
    mean = means[0] + weights @ (means - means[0]) / weights.sum()
    between = (means - mean) * np.sqrt(weights)[:, None]
    return Moments(weights.sum(), mean, sum((part.scatter for part in parts), between.T @ between))


def moments_of(problem: Problem, threads: int, rows: Any = None, dtype: Any = np.float64) -> Moments:
    """Of all the rows, or of `rows`, a range or an array."""
    design, targets, weight, centred = problem
    rows, columns = range(design.shape[0]) if rows is None else rows, design.shape[1]
    chosen = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
    targets, factors = targets[chosen], None if weight is None else np.sqrt(weight[chosen])[:, None]
    guess = np.zeros(columns + targets.shape[1])

    def extras(span: slice) -> np.ndarray:
        values = np.empty((span.stop - span.start, 1 + targets.shape[1]))
        values[:, 0] = 1
        np.subtract(targets[span], guess[columns:], out=values[:, 1:])
        return values

    if centred:
        guess[columns:] = middle(targets[few(len(rows))])
        if isinstance(design, Dense):
            sample = design.matrix[chosen][few(len(rows))] if isinstance(rows, range) else None
            guess[:columns] = middle(design.matrix[rows[few(len(rows))]] if sample is None else sample)
    for is_last in (False, True):
        product = gram(design, rows, guess[:columns], extras, factors, threads, dtype)
        require_finite(product.diagonal())
        total, scatter = product[columns, columns], _without(product, columns)
        if not centred:
            return Moments(total, guess, scatter)
        errors = np.concatenate([product[columns, :columns], product[columns, columns + 1 :]]) / total
        scatter -= np.multiply.outer(root := errors * total**0.5, root)
        guess += errors
        if is_last or not isinstance(design, Dense) or (root**2 <= _FARTHEST_GUESS * scatter.diagonal()).all():
            break
    return Moments(total, guess, scatter)


def _without(matrix: np.ndarray, place: int) -> np.ndarray:
    """A symmetric matrix less one row and column, which are near its end."""
    result = matrix[:-1, :-1].copy()
    result[:place, place:], result[place:, :place] = matrix[:place, place + 1 :], matrix[place + 1 :, :place]
    result[place:, place:] = matrix[place + 1 :, place + 1 :]
    return result
