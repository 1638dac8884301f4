"""Least squares by Cholesky on the normal equations: XᵀX, or in the dual form XXᵀ if there are more columns than rows.

As their condition worsens, iterative refinement against X itself restores the digits.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from foldwise.engines.linear.basis import DEPENDENT_SHARE, ColumnBasis, basis_of
from foldwise.engines.linear.cholesky import Cholesky, cholesky, independent_columns
from foldwise.engines.linear.design import Design, Precision, require_finite, sum_tasks, task_count, without_offsets
from foldwise.engines.linear.gram import fits_single
from foldwise.engines.linear.losses import SQUARED, LinearLoss
from foldwise.engines.linear.moments import moments_of
from foldwise.engines.linear.problem import LinearFit, RegressionProblem, fit_through_means
from foldwise.engines.linear.qr import rounding
from foldwise.runtime.threads import spans

# By the precision of the products: the least `rcond` that refinement can repair.
_LEAST_RCOND = {np.float64: 1e-10, np.float32: 1e-5}
# The error that needs no refinement; the second applies if both X and the products are float32.
_ACCURACY, _SINGLE_ACCURACY = 1e-9, 1e-4
# Columns count as dependent if X itself confirms it to this share of their length.
_CONFIRMED_SHARE = 1e-11
# The same for the dual form.
_LEAST_DUAL_RCOND = {np.float64: 1e-11, np.float32: 1e-5}
_DUAL_ACCURACY = 1e-10
# Products with Z are made from X and its means, so an offset of this many times a column's reach is taken out first.
_FARTHEST_OFFSET = 10
# A block of X this large stays in the cache between two products.
_BLOCK_CELLS = 1 << 16


class NormalEquations:
    """Each method gives None if the columns are too ill-conditioned for `dtype`, the precision of their products."""

    def __init__(self, problem: RegressionProblem, threads: int, dtype: Precision) -> None:
        self._problem, self._threads, self.dtype = problem, threads, dtype
        self._rows, self._columns = problem.design.shape
        self._weight, self.means, self._scatter = moments_of(problem, threads, dtype=dtype)
        self._gram = self._scatter[: self._columns, : self._columns]
        self._rounding = float(np.finfo(dtype).eps)
        self._accuracy = _SINGLE_ACCURACY if min(self._rounding, rounding(problem.design)) > _ACCURACY else _ACCURACY

    @cached_property
    def _shifted_design(self) -> tuple[Design, np.ndarray]:
        """X without offsets, and its means."""
        design, offsets = without_offsets(self._problem.design, self._problem.fit_intercept)
        return design, self.means[: self._columns] - offsets

    def _measure(self, coefficients: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray, float]:
        """From X itself, for a centred target: the sum of squared errors, the normal equations' residual, the bias."""
        design, means = self._shifted_design
        evaluate = LinearLoss(design, SQUARED, target, self._problem.weight, 1, self._threads)
        loss, gradient, sums = evaluate(coefficients, -(means @ coefficients))
        bias = self._problem.fit_intercept * sums[0] / self._weight
        return 2 * loss - bias * sums[0], sums[0] * means - gradient[0], bias

    def _centred_target(self, output: int) -> np.ndarray:
        return self._problem.targets[:, output] - self.means[self._columns + output]

    def _solve(
        self, factor: Cholesky, rcond: float, kept: np.ndarray | slice, ridge: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The kept columns' coefficients, and the bias that the rounding of the means leaves in each output."""
        basic = factor.solve(self._scatter[kept, self._columns :])
        biases, error = np.zeros(basic.shape[1]), self._rounding / rcond
        while error > self._accuracy:
            for output in range(basic.shape[1]):
                coefficients = np.zeros(self._columns)
                coefficients[kept] = basic[:, output]
                _, residual, biases[output] = self._measure(coefficients, self._centred_target(output))
                basic[:, output] += factor.solve((residual - ridge * coefficients)[kept])
            error *= self._rounding / rcond
        return basic, biases

    def ridge(self, ridge: float) -> LinearFit | None:
        factor = cholesky(self._gram, ridge)
        if factor is None or not (rcond := factor.rcond()) > _LEAST_RCOND[self.dtype]:
            return None
        coefficients, biases = self._solve(factor, rcond, slice(self._columns), ridge)
        return fit_through_means(self.means, coefficients, biases)

    def unrefined(self, ridges: Sequence[float]) -> list[LinearFit] | None:
        """If the weakest ridge needs no refinement, neither do the others, which are solved unchecked."""
        factor = cholesky(self._gram, min(ridges))
        if factor is None or not self._rounding <= self._accuracy * factor.rcond():
            return None
        unit, slopes = np.eye(self._columns), self._scatter[: self._columns, self._columns :]
        return [fit_through_means(self.means, lapack.dposv(self._gram + ridge * unit, slopes)[1]) for ridge in ridges]

    def _is_sound(self, basis: ColumnBasis, rcond: float, offsets: np.ndarray) -> bool:
        """Whether the kept columns differ by more than their rounding, and the others by no more."""
        lengths = np.sqrt(self._gram.diagonal().clip(0))
        scale = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        distances = np.abs(self.means[: self._columns] + offsets) * self._weight**0.5
        noise = 4 * rounding(self._problem.design) * (1 + distances * scale)
        if noise[basis.kept].max(initial=0) ** 2 > rcond:
            return False
        if not scale[basis.dependent].any():
            return True
        null = np.zeros(self._columns)
        null[basis.dependent] = scale[basis.dependent] * np.random.default_rng(0).uniform(1, 2, len(basis.dependent))
        null[basis.kept] = -basis.combinations @ null[basis.dependent]
        allowed = np.linalg.norm(null * lengths * (_CONFIRMED_SHARE + noise))
        return self._measure(null, np.zeros(self._rows))[0] <= allowed**2

    def ordinary(self, offsets: np.ndarray) -> tuple[np.ndarray, ColumnBasis, np.ndarray] | None:
        """The coefficients, their basis and the residual sums of squares. `offsets` were taken from X before."""
        found = basis_of(self._gram, _LEAST_RCOND[self.dtype])
        if found is None or not self._is_sound(found[0], found[2], offsets):
            return None
        (basis, factor, rcond), scatter, columns = found, self._scatter, self._columns
        coefficients = basis.minimum_norm(basic := self._solve(factor, rcond, basis.kept, 0.0)[0])
        totals = scatter.diagonal()[columns:]
        squares = totals - (basic * scatter[basis.kept, columns:]).sum(axis=0)
        error = self._rounding * (totals + basic.T**2 @ scatter.diagonal()[basis.kept])
        for output in np.flatnonzero(error > self._accuracy * squares).tolist():
            squares[output] = max(self._measure(coefficients[:, output], self._centred_target(output))[0], 0)
        return coefficients, basis, squares


def wide_cost(rows: int, columns: int, dtype: Precision = np.float64) -> float:
    return rows * columns * (2 + rows * np.dtype(dtype).itemsize / 320)


class DualEquations:
    """Z is the centred, weighted X, and is never made whole. The coefficients are Zᵀ(ZZᵀ + ridge)⁻¹y.

    `dtype` is the precision of ZZᵀ. The coefficients are refined against X, and keep their digits either way.
    """

    def __init__(self, problem: RegressionProblem, threads: int, dtype: Precision = np.float64) -> None:
        _, targets, weight, fit_intercept = problem
        design, offsets = without_offsets(problem.design, fit_intercept, _FARTHEST_OFFSET)
        (rows, columns), self._matrix, self.dtype = design.shape, design.matrix, dtype
        self._shares = fit_intercept * (np.ones(rows) if weight is None else weight) / problem.total_weight
        self._roots, self._means = np.ones((rows, 1)) if weight is None else np.sqrt(weight)[:, None], np.zeros(columns)
        self._is_weighted = weight is not None

        def multiply(span: tuple[int, int]) -> np.ndarray:
            with np.errstate(all="ignore"):
                self._means[slice(*span)] = self._shares @ self._matrix[:, slice(*span)]
                block = self._block(*span, dtype)
                return block @ block.T

        parts = min(task_count(wide_cost(rows, columns), rows**2), columns // rows * 2)
        tasks = spans(columns, -(-columns // parts))
        self._products = sum_tasks(multiply, tasks, threads, threads)
        with np.errstate(all="ignore"):
            if dtype is np.float64:
                require_finite(self._products.diagonal())
            # Centring leaves ZZᵀ singular in one direction, in which the targets are 0 too. Filling it changes nothing.
            self._filling = np.sqrt(self._shares * (self._products.trace() / rows))
            self._products += np.multiply.outer(self._filling, self._filling)
        self.means, self.rank = np.concatenate([self._means + offsets, problem.target_means()]), rows - fit_intercept
        self._targets = (targets - self.means[columns:]) * self._roots

    def _block(self, first: int, last: int, dtype: Precision) -> np.ndarray:
        """Some columns of Z."""
        part = self._matrix[:, first:last]
        block = np.subtract(part, self._means[first:last], out=np.empty_like(part, dtype))
        return np.multiply(block, self._roots, out=block) if self._is_weighted else block

    def _parts(self) -> list[np.ndarray]:
        rows, columns = self._matrix.shape
        return [self._matrix[:, slice(*span)] for span in spans(columns, max(_BLOCK_CELLS // rows, 256))]

    def _by_row(self, dual: np.ndarray) -> np.ndarray:
        """The v for which Xᵀ·v = Zᵀ·dual."""
        weighted = dual * self._roots
        return weighted - np.multiply.outer(self._shares, weighted.sum(axis=0))

    def ridge(self, ridge: float) -> LinearFit | None:
        """None if the rows are too nearly dependent for the precision."""
        if self.dtype is np.float32 and not fits_single(self._products.diagonal()).all():
            return None
        factor = cholesky(self._products, ridge)
        if factor is None or (rcond := factor.rcond()) < _LEAST_DUAL_RCOND[self.dtype]:
            return None
        dual = factor.solve(self._targets)
        shrinkage = error = np.finfo(self.dtype).eps / rcond
        while error > _DUAL_ACCURACY:
            by_row = self._by_row(dual)
            fitted = sum(part @ (part.T @ by_row) for part in self._parts())
            dual += factor.solve(self._targets - ridge * dual - self._roots * (fitted - self._shares @ fitted))
            error *= shrinkage
        return fit_through_means(self.means, self.combine(dual))

    def combine(self, dual: np.ndarray) -> np.ndarray:
        """Zᵀ·dual"""
        by_row = self._by_row(dual)
        return np.vstack([part.T @ by_row for part in self._parts()])

    def first_independent(self) -> np.ndarray | None:
        """The first columns that span the rest, if they are among the leading ones. The rows must be independent."""
        for width in (self.rank + 8, 2 * self.rank + 8):
            leading = self._block(0, width, np.float64)
            # A constant column is left with the rounding error of its mean.
            leading[:, self._shares.any() & (self._matrix[:, :width] == self._matrix[0, :width]).all(axis=0)] = 0
            if len(kept := independent_columns(leading.T @ leading, DEPENDENT_SHARE)) >= self.rank:
                return kept[: self.rank]
        return None

    def products(self) -> np.ndarray:
        """ZZᵀ"""
        return self._products - np.multiply.outer(self._filling, self._filling)
