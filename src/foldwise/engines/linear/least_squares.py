"""Least squares and ridge: minimise Σ weight·error² + ridge·‖w‖², by the cheapest method that keeps the digits.

The products of the columns come first, or for a wide design those of the rows: in single precision where refinement
makes that safe, then in double. QR takes over where both fail, and conjugate gradients where a factor costs too much.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.engines.conjugate_gradients import conjugate_gradients
from foldwise.engines.linear.basis import ColumnBasis
from foldwise.engines.linear.design import Dense, Precision, Sparse, column_moments, without_offsets
from foldwise.engines.linear.gram import gram_cost
from foldwise.engines.linear.losses import SQUARED, LinearLoss
from foldwise.engines.linear.normal_equations import DualEquations, NormalEquations, wide_cost
from foldwise.engines.linear.problem import LinearFit, RegressionProblem, fit_through_means
from foldwise.engines.linear.qr import ReducedProblem, reduce_by_qr, rounding
from foldwise.errors import InputError
from foldwise.runtime.blas import one_blas_thread

MOST_FACTORED_COLUMNS = 4096
_ALWAYS_FACTORED_COLUMNS = 500
_STEP_OVERHEAD = 30_000
_DENSE_TOLERANCE = 1e-10
_LEAST_DENSE_STEPS = {True: 45, False: 60}  # by whether the table is wide
_SINGLE_PRECISION_FROM_COLUMNS = 24
# For float64, single precision must save this many passes over X, which pay for refinement or for starting again.
_LEAST_SAVED_PASSES = 8


@dataclass(frozen=True)
class OrdinaryFit:
    """An unpenalised fit. The iterative solver learns nothing of the design, and leaves the rest empty."""

    solution: LinearFit
    kept: np.ndarray | None = None  # the first independent columns
    basis: ColumnBasis | None = None  # None too where the rows are independent
    row_products: np.ndarray | None = None  # only then
    means: np.ndarray | None = None
    residual_squares: np.ndarray | None = None

    def standard_errors(self, rows: int, weight: float, fit_intercept: bool) -> tuple[np.ndarray, int] | None:
        """(outputs, 1 + columns) errors, intercept first, and the residual degrees of freedom."""
        if self.basis is None or self.means is None or self.residual_squares is None:
            return None
        if (freedom := rows - fit_intercept - len(self.basis.kept)) < 1:
            return None
        roots = np.pad(self.basis.covariance_root(), [(0, 0), (0, 1)])
        centre_root = np.append(np.zeros(len(self.basis.kept)), fit_intercept / weight**0.5)
        errors = self.basis.standard_errors(roots, self.means, centre_root, 0)
        return np.multiply.outer(np.sqrt(self.residual_squares / freedom), errors), freedom


class _ConjugateGradientRidge:
    """Conjugate gradients on the normal equations, for so many columns that a factor would cost more."""

    def __init__(self, problem: RegressionProblem, threads: int) -> None:
        _, targets, weight, fit_intercept = problem
        design, self._offsets = without_offsets(problem.design, fit_intercept)
        self._means, self._squares = column_moments(design, weight, fit_intercept, threads)
        self._evaluate = LinearLoss(design, SQUARED, np.zeros(len(targets)), weight, 1, threads)
        self._target_means = problem.target_means()
        self._right_sides = [
            -self._gradient(LinearLoss(design, SQUARED, target, weight, 1, threads), np.zeros(design.shape[1]))
            for target in (targets - self._target_means).T
        ]
        self._is_wide = isinstance(design, Dense) and design.shape[0] <= design.shape[1]

    def _gradient(self, evaluate: LinearLoss, coefficients: np.ndarray) -> np.ndarray:
        _, gradient, sums = evaluate(coefficients, -(self._means @ coefficients))
        return gradient[0] - sums[0] * self._means

    def solve(self, ridge: float, tolerance: float, steps: int, gives_up: bool) -> LinearFit:
        """With `gives_up`, it stops as soon as `steps` look too few."""
        jacobi = np.divide(1, self._squares + ridge, out=np.zeros_like(self._squares), where=self._squares > 0)
        results = [
            conjugate_gradients(
                lambda direction: self._gradient(self._evaluate, direction) + ridge * direction,
                right * (jacobi > 0),
                steps,
                max(tolerance, 1e-14),
                lambda residual: residual * jacobi,
                minimum_norm=not ridge or self._is_wide,
                gives_up=gives_up,
            )
            for right in self._right_sides
        ]
        coefficients, counts, converged = map(np.array, zip(*results, strict=True))
        intercepts = self._target_means - coefficients @ (self._means + self._offsets)
        return LinearFit(coefficients, intercepts, int(counts.max(initial=1)), bool(converged.all()))


class LeastSquares:
    """One problem under any number of ridges, which share the work on X."""

    def __init__(
        self, problem: RegressionProblem, threads: int, tolerance: float = 1e-6, steps: int | None = None
    ) -> None:
        self._offsets = np.zeros(problem.design.shape[1])
        if isinstance(problem.design, Sparse):
            design, self._offsets = without_offsets(problem.design, problem.fit_intercept)
            problem = problem._replace(design=design)
        self._problem, self._threads, self._tolerance = problem, threads, tolerance
        self._rows, self._columns = problem.design.shape
        self._steps = steps or 10 * min(self._rows, self._columns) + 100
        self._has_iterated = False
        self._is_wide = self._columns > self._rows and isinstance(problem.design, Dense)
        is_single = rounding(problem.design) > 1e-10 and self._columns >= _SINGLE_PRECISION_FROM_COLUMNS
        self._is_single = is_single and not self._is_wide
        self._products: NormalEquations | DualEquations | None = None

    def _products_in(self, dtype: Precision) -> NormalEquations | DualEquations:
        if self._products is None or self._products.dtype is not dtype:
            self._products = (DualEquations if self._is_wide else NormalEquations)(self._problem, self._threads, dtype)
        return self._products

    def _attempts(self, tries_single: bool) -> Iterator[NormalEquations | DualEquations]:
        """The products in each precision that is worth trying. Once double was needed, it stays."""
        if tries_single and (self._products is None or self._products.dtype is np.float32):
            yield self._products_in(np.float32)
        yield self._products_in(np.float64)

    def _products_cost(self, dtype: Precision = np.float64) -> float:
        design = self._problem.design
        return wide_cost(*design.shape, dtype) if self._is_wide else gram_cost(design, self._rows, 1, dtype)

    @cached_property
    def _reduced(self) -> ReducedProblem:
        return reduce_by_qr(self._problem, self._products_in(np.float64).means, self._offsets, self._threads)

    def _with_offsets(self, solution: LinearFit) -> LinearFit:
        if not self._offsets.any():
            return solution
        return solution._replace(intercepts=solution.intercepts - solution.coefficients @ self._offsets)

    @property
    def _means(self) -> np.ndarray:
        """Those of the last products that were made."""
        assert self._products is not None
        return self._products.means

    def _solution(self, coefficients: np.ndarray) -> LinearFit:
        return self._with_offsets(fit_through_means(self._means, coefficients))

    def _iterate(self, ridge: float) -> LinearFit | None:
        """Conjugate gradients, if they are cheaper than a factor. A second ridge means a path, which repays one."""
        design, steps, tolerance = self._problem.design, self._steps, self._tolerance
        is_dense, size = isinstance(design, Dense), self._rows if self._is_wide else self._columns
        step_cost = self._problem.targets.shape[1] * (design.read_cost + 4 * self._columns + _STEP_OVERHEAD)
        affordable = (self._products_cost() + size**3 / 100) / step_cost
        if can_factor := is_dense or size <= MOST_FACTORED_COLUMNS:
            is_worth = size > _ALWAYS_FACTORED_COLUMNS
            if is_dense:  # The answer keeps all its digits, which only a ridge makes sure of, in more steps.
                is_worth = ridge > 0 and affordable > _LEAST_DENSE_STEPS[self._is_wide]
                tolerance = min(tolerance, _DENSE_TOLERANCE)
            if not is_worth or self._has_iterated:
                return None
            steps = min(steps, int(affordable))
        self._has_iterated = True
        solution = self._conjugate.solve(ridge, tolerance, steps, can_factor)
        return self._with_offsets(solution) if solution.converged or not can_factor else None

    @cached_property
    def _conjugate(self) -> _ConjugateGradientRidge:
        return _ConjugateGradientRidge(self._problem, self._threads)

    @one_blas_thread()
    def ridge(self, ridge: float, count: int = 1) -> LinearFit:
        """`count` is how many ridges will be asked for."""
        if not ridge:
            return self.ordinary().solution
        if solution := self._iterate(ridge):
            return solution
        passes = (_LEAST_SAVED_PASSES + 2 * (count - 1)) * self._problem.targets.shape[1]
        saving = self._products_cost() - self._products_cost(np.float32) - _STEP_OVERHEAD
        for products in self._attempts(self._is_single or saving > passes * self._problem.design.read_cost):
            if solution := products.ridge(ridge):
                return self._with_offsets(solution)
        return self._solution(self._reduced.coefficients(ridge))

    @one_blas_thread()
    def ridges(self, ridges: Sequence[float]) -> list[LinearFit]:
        if len(ridges) > 1 and min(ridges) and self._columns <= _ALWAYS_FACTORED_COLUMNS and not self._is_wide:
            products = next(self._attempts(self._is_single))
            if isinstance(products, NormalEquations) and (solutions := products.unrefined(ridges)):
                return list(map(self._with_offsets, solutions))
        return [self.ridge(ridge, len(ridges)) for ridge in ridges]

    def _by_columns(self) -> tuple[np.ndarray, ColumnBasis, np.ndarray] | None:
        """Standard errors and singular values come from the products themselves, which must be as precise as X."""
        for products in () if self._is_wide else self._attempts(self._is_single):
            if isinstance(products, NormalEquations) and (found := products.ordinary(self._offsets)):
                return found
        return None

    @one_blas_thread()
    def ordinary(self) -> OrdinaryFit:
        if solution := self._iterate(0.0):
            return OrdinaryFit(solution)
        if self._is_wide and isinstance(dual := self._products_in(np.float64), DualEquations):
            solution = dual.ridge(0.0)
            if solution and (kept := dual.first_independent()) is not None:
                return OrdinaryFit(solution, kept, row_products=dual.products())
        if not (found := self._by_columns()):
            found = self._reduced.coefficients(0.0), self._reduced.basis, self._reduced.residual_squares
        (coefficients, basis, squares), means = found, self._means[: self._columns] + self._offsets
        return OrdinaryFit(self._solution(coefficients), basis.kept, basis, None, means, squares)

    @one_blas_thread()
    def basis(self) -> ColumnBasis:
        if isinstance(self._problem.design, Sparse) and self._columns > MOST_FACTORED_COLUMNS:
            raise InputError(f"X is sparse and has over {MOST_FACTORED_COLUMNS:,} columns. Choose fewer to compare.")
        return found[1] if (found := self._by_columns()) else self._reduced.basis
