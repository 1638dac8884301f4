"""The weighted means and cross-products of X and its targets: all that least squares needs from many rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.design import Dense, Precision, Rows, require_finite, rough_means, sampled_rows
from foldwise.engines.linear.gram import gram
from foldwise.engines.linear.problem import RegressionProblem

# Products are taken about a guess of the means. One that is off by this many variances is made again.
_FARTHEST_GUESS = 1000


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


def moments_of(
    problem: RegressionProblem, threads: int, rows: Rows | None = None, dtype: Precision = np.float64
) -> Moments:
    """Of `rows`, or of all."""
    design, targets, weight, fit_intercept = problem
    rows, columns = range(design.shape[0]) if rows is None else rows, design.shape[1]
    chosen = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
    targets, factors = targets[chosen], None if weight is None else np.sqrt(weight[chosen])[:, None]
    guess = np.zeros(columns + targets.shape[1])

    def extras(span: slice) -> np.ndarray:
        values = np.empty((span.stop - span.start, 1 + targets.shape[1]))
        values[:, 0] = 1
        np.subtract(targets[span], guess[columns:], out=values[:, 1:])
        return values

    if fit_intercept:
        guess[columns:] = rough_means(targets[sampled_rows(len(rows))])
        if isinstance(design, Dense):
            sample = design.matrix[chosen][sampled_rows(len(rows))] if isinstance(rows, range) else None
            guess[:columns] = rough_means(design.matrix[rows[sampled_rows(len(rows))]] if sample is None else sample)
    for is_last in (False, True):
        product = gram(design, rows, guess[:columns], extras, factors, threads, dtype)
        require_finite(product.diagonal())
        total, scatter = product[columns, columns], _without(product, columns)
        if not fit_intercept:
            return Moments(total, guess, scatter)
        errors = np.concatenate([product[columns, :columns], product[columns, columns + 1 :]]) / total
        scatter -= np.multiply.outer(root := errors * total**0.5, root)
        guess += errors
        if is_last or not isinstance(design, Dense) or (root**2 <= _FARTHEST_GUESS * scatter.diagonal()).all():
            break
    return Moments(total, guess, scatter)


def _without(matrix: np.ndarray, index: int) -> np.ndarray:
    """A symmetric matrix less one row and column, which are near its end."""
    result = matrix[:-1, :-1].copy()
    result[:index, index:], result[index:, :index] = matrix[:index, index + 1 :], matrix[index + 1 :, :index]
    result[index:, index:] = matrix[index + 1 :, index + 1 :]
    return result
