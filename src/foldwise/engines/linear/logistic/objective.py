"""The loss as a function of one flat vector of parameters.

The vector is each output's coefficients, then its intercept if there is one. Two classes have one output. Intercepts
apply at the columns' means, which keeps them nearly independent of the coefficients.
"""

from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.design import Dense, Precision, Rows, column_moments, require_finite, usual_ranges
from foldwise.engines.linear.gram import gram, gram_cost
from foldwise.engines.linear.losses import LinearLoss
from foldwise.engines.linear.problem import LogisticProblem

_SPREAD_ROWS = 1024
_CURVATURE_ROWS = 4096
# Rows for a sampled Hessian are drawn, by their curvature, from this many times as many.
_CANDIDATES_PER_ROW = 4


class Iterate(NamedTuple):
    """The loss and its gradient leave out the penalty."""

    parameters: np.ndarray
    loss: float
    gradient: np.ndarray


def systematic_sample(rows: int, count: int) -> np.ndarray:
    """A systematic sample: one row from each of `count` equal runs, jittered so as to follow no period in the data."""
    steps = np.arange(count, dtype=np.uint32)
    positions = (steps + steps * steps * np.uint32(0x9E3779B1) * 2.0**-32) * (rows / count)
    return np.minimum(positions.astype(np.intp), rows - 1)


class LogisticObjective:
    def __init__(self, problem: LogisticProblem, threads: int) -> None:
        design, codes, _, weight, fit_intercept = self.problem = problem
        self.rows, self.columns = design.shape
        self.outputs, self._threads = problem.outputs, threads
        self.shape = self.outputs, self.columns + fit_intercept
        self.size = self.outputs * self.shape[1]
        self.total_weight = self.rows if weight is None else float(weight.sum())
        self.evaluate = LinearLoss(design, problem.loss, codes, weight, self.outputs, threads)
        self.means, squares = self._column_moments()
        self._variances = np.concatenate([squares / self.total_weight, np.ones(int(fit_intercept))])
        penalised = np.ones(self.shape)
        penalised[:, self.columns :] = 0
        self.penalised = penalised.reshape(-1)

    def _column_moments(self) -> tuple[np.ndarray, np.ndarray]:
        design, _, _, weight, fit_intercept = self.problem
        if isinstance(design, Dense) and weight is None and self.rows > 4 * _SPREAD_ROWS:
            means, squares = column_moments(
                design.take_rows(systematic_sample(self.rows, _SPREAD_ROWS)), None, fit_intercept, 1
            )
            if squares.all():
                return means, squares * (self.rows / _SPREAD_ROWS)
        return column_moments(design, weight, fit_intercept, self._threads)

    def outlier_ratio(self, gradient: np.ndarray) -> float:
        """The most times that a column's variance exceeds the square of its usual range.

        Sampled variances may miss a far row, which then shows in the `gradient`.
        """
        columns, ranges = usual_ranges(self.problem.design)
        slopes = np.abs(gradient.reshape(self.shape)[:, columns]).max(axis=0) / self.total_weight
        with np.errstate(all="ignore"):
            return float(np.square(np.maximum(np.sqrt(self._variances[columns]), slopes) / ranges).max(initial=0))

    def join(self, coefficients: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        parameters = np.empty(self.shape)
        parameters[:, : self.columns] = coefficients
        parameters[:, self.columns :] = (intercepts + coefficients @ self.means)[:, None]
        return parameters.reshape(-1)

    def split(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = parameters.reshape(self.shape)
        if not self.problem.fit_intercept:
            return table, np.zeros(self.outputs)
        return table[:, :-1], table[:, -1] - table[:, :-1] @ self.means

    def at(self, parameters: np.ndarray) -> Iterate:
        loss, by_column, sums = self.evaluate(*self.split(parameters))
        if not self.problem.fit_intercept:
            return Iterate(parameters, loss, by_column.flatten())
        gradient = np.empty(self.shape)
        np.subtract(by_column, sums[:, None] * self.means, out=gradient[:, :-1])
        gradient[:, -1] = sums
        return Iterate(parameters, loss, gradient.reshape(-1))

    def start_at(self, parameters: np.ndarray) -> Iterate:
        with np.errstate(all="ignore"):
            point = self.at(parameters)
        require_finite(point.gradient)
        return point

    def _row_curvatures(self, rows: Rows | slice, outputs: slice = slice(None)) -> np.ndarray:
        """(outputs, rows) second derivatives, at the last point. A range is all the rows."""
        rows = slice(None) if isinstance(rows, range) else rows
        pointwise, weight = self.evaluate.pointwise[outputs, rows], self.problem.weight
        return pointwise if self.outputs == 1 else pointwise * (1 - pointwise) * (1 if weight is None else weight[rows])

    def diagonal(self) -> np.ndarray:
        """The Hessian's diagonal at the last point, as if every row had the mean curvature."""
        curvatures = self._row_curvatures(slice(None, None, self.rows // _CURVATURE_ROWS | 1))
        totals = curvatures.sum(axis=1) * (self.rows / curvatures.shape[1])
        return np.multiply.outer(totals, self._variances).reshape(-1)

    def _sample(self, count: int, drawn: int, outputs: slice = slice(None)) -> tuple[Rows, float | np.ndarray]:
        """About `count` rows out of `drawn`, by their curvature in `outputs`, and how many each stands for."""
        if 2 * count > self.rows:
            return range(self.rows), 1.0
        candidates = systematic_sample(self.rows, drawn) if 2 * drawn < self.rows else None
        curvatures = self._row_curvatures(slice(None) if candidates is None else candidates, outputs).sum(axis=0)
        curvatures += 1e-300
        probabilities = np.minimum(curvatures * (count / curvatures.sum()), 1)
        taken = np.flatnonzero(np.diff(np.floor(probabilities.cumsum()), prepend=0))
        return taken if candidates is None else candidates[taken], self.rows / len(probabilities) / probabilities[taken]

    def _products(self, rows: Rows, factors: np.ndarray, threads: int, dtype: Precision) -> np.ndarray:
        def ones(span: slice) -> np.ndarray:
            return np.ones((span.stop - span.start, int(self.problem.fit_intercept)))

        return gram(self.problem.design, rows, self.means, ones, factors, threads, dtype)

    def hessian_cost(self, count: int, outputs: int, dtype: Precision) -> float:
        return gram_cost(self.problem.design, self.rows if 2 * count > self.rows else count, outputs, dtype)

    def blocks(self, count: int) -> np.ndarray:
        """The Hessian within each output, at the last point, from about `count` rows of that output's own choice."""

        def block(output: int) -> np.ndarray:
            own = slice(output, output + 1)
            rows, shares = self._sample(count, _CANDIDATES_PER_ROW * count * self.outputs, own)
            curvatures = self._row_curvatures(rows, own)
            return self._products(rows, np.sqrt(curvatures * shares).T, self._threads, np.float64)

        return np.array([block(output) for output in range(self.outputs)])

    def hessian(self, count: int, dtype: Precision) -> np.ndarray:
        """At the last point, from about `count` rows."""
        weight, (rows, shares) = self.problem.weight, self._sample(count, _CANDIDATES_PER_ROW * count)
        chosen = slice(None) if isinstance(rows, range) else rows
        if self.outputs == 1:
            factors = np.sqrt(self.evaluate.pointwise[0, chosen] * shares)[:, None]
        else:
            factors = (
                self.evaluate.pointwise[:, chosen] * np.sqrt(shares * (1 if weight is None else weight[chosen]))
            ).T
        if dtype is np.float32:
            # Products of smaller factors would be subnormal, which is slow.
            factors[factors < 1e-12 * factors.max()] = 0
        product = self._products(rows, factors, self._threads, dtype)
        if self.outputs == 1:
            return product
        # Block (k, l) of the product is Σ p_k·p_l·xxᵀ. As 1 - p_k is the sum of the other p, nothing need cancel.
        blocks, own = product.reshape(*self.shape, *self.shape), np.arange(self.outputs)
        blocks[own, :, own] = 0
        blocks[own, :, own] = -blocks.sum(axis=2)
        return np.negative(product, out=product)
