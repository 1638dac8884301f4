"""Least squares and ridge: minimise Σ weight·error² + ridge·‖w‖², by the cheapest method that keeps the digits.

The products of the columns come first, or for a wide design those of the rows: in single precision where refinement
makes that safe, then in double. QR takes over where both fail, and conjugate gradients where a factor costs too much.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.engines.linear.basis import Basis
from foldwise.engines.linear.conjugate import Conjugate
from foldwise.engines.linear.design import Dense, Sparse
from foldwise.engines.linear.gram import gram_cost
from foldwise.engines.linear.moments import Problem
from foldwise.engines.linear.orthogonal import Reduced, reduce, rounding
from foldwise.engines.linear.spread import without_offsets
from foldwise.engines.linear.tall import Tall
from foldwise.engines.linear.wide import Wide, wide_cost
from foldwise.errors import InputError
from foldwise.models.linear import Solution, solution_through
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
class Ordinary:
    """An unpenalised fit. The iterative solver learns nothing of the design, and leaves the rest empty."""

    solution: Solution
    kept: np.ndarray | None = None  # the first independent columns
    basis: Basis | None = None  # None too where the rows are independent
    row_products: np.ndarray | None = None  # only then
    means: np.ndarray | None = None
    residual_squares: np.ndarray | None = None


class LeastSquares:
    """One problem under any number of ridges, which share the work on X."""

    def __init__(self, problem: Problem, threads: int, tolerance: float = 1e-6, steps: int | None = None) -> None:
        self._offsets = np.zeros(problem.design.shape[1])
        if isinstance(problem.design, Sparse):
            design, self._offsets = without_offsets(problem.design, problem.centred)
            problem = problem._replace(design=design)
        self._problem, self._threads, self._tolerance = problem, threads, tolerance
        self._rows, self._columns = problem.design.shape
        self._steps = steps or 10 * min(self._rows, self._columns) + 100
        self._has_iterated = False
        self._is_wide = self._columns > self._rows and isinstance(problem.design, Dense)
        is_single = rounding(problem.design) > 1e-10 and self._columns >= _SINGLE_PRECISION_FROM_COLUMNS
        self._is_single = is_single and not self._is_wide
        self._products: Any = None

    def _products_in(self, dtype: Any) -> Any:
        if self._products is None or self._products.dtype is not dtype:
            self._products = (Wide if self._is_wide else Tall)(self._problem, self._threads, dtype)
        return self._products

    def _attempts(self, tries_single: bool) -> Iterator[Any]:
        """The products in each precision that is worth trying. Once double was needed, it stays."""
        if tries_single and (self._products is None or self._products.dtype is np.float32):
            yield self._products_in(np.float32)
        yield self._products_in(np.float64)

    def _products_cost(self, dtype: Any = np.float64) -> float:
        design = self._problem.design
        return wide_cost(*design.shape, dtype) if self._is_wide else gram_cost(design, self._rows, 1, dtype)

    @cached_property
    def _reduced(self) -> Reduced:
        return reduce(self._problem, self._products_in(np.float64).means, self._offsets, self._threads)

    def _with_offsets(self, solution: Solution) -> Solution:
        if not self._offsets.any():
            return solution
        return solution._replace(intercepts=solution.intercepts - solution.coefficients @ self._offsets)

    def _solution(self, coefficients: np.ndarray) -> Solution:
        return self._with_offsets(solution_through(self._products.means, coefficients))

    def _iterate(self, ridge: float) -> Solution | None:
        """Conjugate gradients, if they are cheaper than a factor. A second ridge means a path, which repays one."""
        design, steps, tolerance = self._problem.design, self._steps, self._tolerance
        is_dense, size = isinstance(design, Dense), self._rows if self._is_wide else self._columns
        cost = self._products_cost() + size**3 / 100
        price = cost / (self._problem.targets.shape[1] * (design.read_cost + 4 * self._columns + _STEP_OVERHEAD))
        if can_factor := is_dense or size <= MOST_FACTORED_COLUMNS:
            # A dense answer keeps all its digits, which only a ridge makes sure of, and which takes more steps.
            is_worth = (
                ridge and price > _LEAST_DENSE_STEPS[self._is_wide] if is_dense else size > _ALWAYS_FACTORED_COLUMNS
            )
            if not is_worth or self._has_iterated:
                return None
            steps, tolerance = min(steps, int(price)), min(tolerance, _DENSE_TOLERANCE) if is_dense else tolerance
        self._has_iterated = True
        solution = self._conjugate.solve(ridge, tolerance, steps, can_factor)
        return self._with_offsets(solution) if solution.converged or not can_factor else None

    @cached_property
    def _conjugate(self) -> Conjugate:
        return Conjugate(self._problem, self._threads)

    @one_blas_thread()
    def ridge(self, ridge: float, count: int = 1) -> Solution:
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
    def ridges(self, ridges: Sequence[float]) -> list[Solution]:
        is_direct = len(ridges) > 1 and min(ridges) and self._columns <= _ALWAYS_FACTORED_COLUMNS and not self._is_wide
        if is_direct and (solutions := next(self._attempts(self._is_single)).unrefined(ridges)):
            return list(map(self._with_offsets, solutions))
        return [self.ridge(ridge, len(ridges)) for ridge in ridges]

    def _by_columns(self) -> tuple[np.ndarray, Basis, np.ndarray] | None:
        """Standard errors and singular values come from the products themselves, which must be as precise as X."""
        attempts = () if self._is_wide else self._attempts(self._is_single)
        return next(filter(None, (products.ordinary(self._offsets) for products in attempts)), None)

    @one_blas_thread()
    def ordinary(self) -> Ordinary:
        if solution := self._iterate(0.0):
            return Ordinary(solution)
        if self._is_wide:
            wide = self._products_in(np.float64)
            if (solution := wide.ridge(0.0)) and (kept := wide.first_independent()) is not None:
                return Ordinary(solution, kept, row_products=wide.products())
        if not (found := self._by_columns()):
            found = self._reduced.coefficients(0.0), self._reduced.basis, self._reduced.residual_squares
        (coefficients, basis, squares), means = found, self._products.means[: self._columns] + self._offsets
        return Ordinary(self._solution(coefficients), basis.kept, basis, None, means, squares)

    @one_blas_thread()
    def basis(self) -> Basis:
        if isinstance(self._problem.design, Sparse) and self._columns > MOST_FACTORED_COLUMNS:
            raise InputError(f"X is sparse and has over {MOST_FACTORED_COLUMNS:,} columns. Choose fewer to compare.")
        return found[1] if (found := self._by_columns()) else self._reduced.basis
