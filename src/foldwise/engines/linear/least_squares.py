"""Least squares and ridge: minimise Σ weight·error² + ridge·‖w‖², by the cheapest method that keeps the digits.

The normal equations come first. As their condition worsens, the answer is refined against X itself, and then found
by QR instead. With many columns, a ridge takes its products in single precision and wins the digits back by
refinement. Wide designs use the rows' products, and large sparse ones conjugate gradients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from foldwise.engines.linear.basis import Basis, basis_of
from foldwise.engines.linear.cholesky import Cholesky, cholesky
from foldwise.engines.linear.conjugate import Conjugate
from foldwise.engines.linear.design import Dense, Sparse
from foldwise.engines.linear.gram import gram_cost
from foldwise.engines.linear.losses import SQUARED
from foldwise.engines.linear.model import Solution
from foldwise.engines.linear.moments import Moments, Problem, moments_of
from foldwise.engines.linear.orthogonal import Reduced, reduce, rounding
from foldwise.engines.linear.spread import without_offsets
from foldwise.engines.linear.sweep import Sweep
from foldwise.engines.linear.wide import Wide, wide_cost
from foldwise.errors import InputError
from foldwise.runtime.blas import one_blas_thread

MOST_FACTORED_COLUMNS = 4096
_ALWAYS_FACTORED_COLUMNS = 500
_STEP_OVERHEAD = 30_000
_DENSE_TOLERANCE = 1e-10
_LEAST_DENSE_STEPS = {True: 45, False: 60}  # by whether the table is wide
_SINGLE_PRECISION_FROM_COLUMNS = 24
# By the precision of the products: the least health that refinement can repair, and the error that needs none.
_LEAST_HEALTH = {np.float64: 1e-10, np.float32: 1e-5}
_ACCURACY = {np.float64: 1e-9, np.float32: 1e-4}
# Single precision must save this many passes over X, to pay for refinement and for the risk of starting again.
_LEAST_SAVED_PASSES = 8
# Columns count as dependent if X itself confirms it to this share of their length.
_CONFIRMED_SHARE = 1e-11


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
        self._offsets: Any = 0.0
        if isinstance(problem.design, Sparse):
            design, self._offsets = without_offsets(problem.design, problem.centred)
            problem = problem._replace(design=design)
        self._problem, self._threads, self._tolerance = problem, threads, tolerance
        self._rows, self._columns = problem.design.shape
        self._steps = steps or 10 * min(self._rows, self._columns) + 100
        self._has_iterated = False
        self._is_wide = self._columns > self._rows and isinstance(problem.design, Dense)
        is_single = rounding(problem.design) > 1e-10 and self._columns >= _SINGLE_PRECISION_FROM_COLUMNS
        self._precision: Any = np.float32 if is_single and not self._is_wide else np.float64
        # Whether the products are in single precision though the answer is not; None until that is decided.
        self._is_rough: bool | None = None if self._precision is np.float64 else False

    @cached_property
    def _moments(self) -> Moments:
        return moments_of(self._problem, self._threads, dtype=self._precision)

    @cached_property
    def _wide(self) -> Wide:
        return Wide(self._problem, self._threads, self._precision)

    @cached_property
    def _conjugate(self) -> Conjugate:
        return Conjugate(self._problem, self._threads)

    @property
    def _means(self) -> np.ndarray:
        return self._wide.means if self._is_wide else self._moments.means

    @cached_property
    def _reduced(self) -> Reduced:
        return reduce(self._problem, self._means, self._offsets, self._threads)

    @cached_property
    def _level_design(self) -> tuple[Any, np.ndarray]:
        """X without offsets, and its means."""
        design, offsets = without_offsets(self._problem.design, self._problem.centred)
        return design, self._means[: self._columns] - offsets

    def _measure(self, coefficients: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray, float]:
        """From X itself, for a centred target: the sum of squared errors, the normal equations' residual, the bias."""
        design, means = self._level_design
        sweep = Sweep(design, SQUARED, target, self._problem.weight, 1, self._threads)
        loss, gradient, sums = sweep(coefficients, -(means @ coefficients))
        bias = self._problem.centred * sums[0] / self._moments.weight
        return 2 * loss - bias * sums[0], sums[0] * means - gradient[0], bias

    def _centred_target(self, output: int) -> np.ndarray:
        return self._problem.targets[:, output] - self._means[self._columns + output]

    def _solve_normal(
        self, factor: Cholesky, health: float, kept: np.ndarray, ridge: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The kept columns' coefficients, and the bias that the rounding of the means leaves in each output."""
        basic = factor.solve(self._moments.scatter[kept, self._columns :])
        shrinkage = error = np.finfo(self._precision).eps / health
        biases = np.zeros(basic.shape[1])
        while error > _ACCURACY[np.float64 if self._is_rough else self._precision]:
            for output in range(basic.shape[1]):
                coefficients = np.zeros(self._columns)
                coefficients[kept] = basic[:, output]
                _, residual, biases[output] = self._measure(coefficients, self._centred_target(output))
                basic[:, output] += factor.solve((residual - ridge * coefficients)[kept])
            error *= shrinkage
        return basic, biases

    def _solution(self, coefficients: np.ndarray, biases: Any = 0.0) -> Solution:
        means = self._means[: self._columns] + self._offsets
        return Solution(coefficients.T, self._means[self._columns :] - means @ coefficients - biases)

    def _products_cost(self, dtype: Any = np.float64) -> float:
        design = self._problem.design
        return wide_cost(*design.shape, dtype) if self._is_wide else gram_cost(design, self._rows, 1, dtype)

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
        intercepts = solution.intercepts - (solution.coefficients * self._offsets).sum(axis=1)
        return solution._replace(intercepts=intercepts) if solution.converged or not can_factor else None

    def _sharpen(self) -> bool:
        """Go from single to double precision, if that is still to do."""
        if self._precision is np.float64:
            return False
        self._precision, self._is_rough = np.float64, False
        vars(self).pop("_wide" if self._is_wide else "_moments", None)
        return True

    def _factor(self, ridge: float) -> tuple[Cholesky, float] | None:
        factor = cholesky(self._moments.scatter[: self._columns, : self._columns], ridge)
        return (factor, health) if factor and (health := factor.health()) > _LEAST_HEALTH[self._precision] else None

    @one_blas_thread()
    def ridge(self, ridge: float) -> Solution:
        if not ridge:
            return self.ordinary().solution
        if solution := self._iterate(ridge):
            return solution
        if self._is_rough is None:
            passes = _LEAST_SAVED_PASSES * self._problem.targets.shape[1] * self._problem.design.read_cost
            self._is_rough = self._products_cost() - self._products_cost(np.float32) > passes + _STEP_OVERHEAD
            self._precision = np.float32 if self._is_rough else np.float64
        if self._is_wide:
            if (coefficients := self._wide.coefficients(ridge)) is not None:
                return self._solution(coefficients)
        elif found := self._factor(ridge):
            return self._solution(*self._solve_normal(*found, np.arange(self._columns), ridge))
        return self.ridge(ridge) if self._sharpen() else self._solution(self._reduced.coefficients(ridge))

    @one_blas_thread()
    def ridges(self, ridges: Sequence[float]) -> list[Solution]:
        """If the weakest of several needs no refinement, neither do the others, and they are solved unchecked."""
        if len(ridges) > 1:
            self._is_rough, columns = bool(self._is_rough), self._columns
            is_direct = columns <= _ALWAYS_FACTORED_COLUMNS and not self._is_wide and min(ridges) > 0
            found = is_direct and not self._is_rough and self._factor(min(ridges))
            if found and np.finfo(self._precision).eps / found[1] <= _ACCURACY[self._precision]:
                scatter, unit = self._moments.scatter[:columns], np.eye(columns)
                gram, slopes = scatter[:, :columns], scatter[:, columns:]
                return [self._solution(lapack.dposv(gram + ridge * unit, slopes)[1]) for ridge in ridges]
        return [self.ridge(ridge) for ridge in ridges]

    def _is_sound(self, basis: Basis, health: float) -> bool:
        """Whether the kept columns differ by more than their rounding, and the others by no more."""
        lengths = np.sqrt(self._moments.scatter.diagonal()[: self._columns].clip(0))
        scale = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        offsets = np.abs(self._means[: self._columns] + self._offsets) * self._moments.weight**0.5
        noise = 4 * rounding(self._problem.design) * (1 + offsets * scale)
        if noise[basis.kept].max(initial=0) ** 2 > health:
            return False
        if not scale[basis.dependent].any():
            return True
        null = np.zeros(self._columns)
        null[basis.dependent] = scale[basis.dependent] * np.random.default_rng(0).uniform(1, 2, len(basis.dependent))
        null[basis.kept] = -basis.recipes @ null[basis.dependent]
        allowed = np.linalg.norm(null * lengths * (_CONFIRMED_SHARE + noise))
        return self._measure(null, np.zeros(self._rows))[0] <= allowed**2

    def _ordinary_by_products(self) -> Ordinary | None:
        scatter, columns = self._moments.scatter, self._columns
        found = basis_of(scatter[:columns, :columns], _LEAST_HEALTH[self._precision])
        if found is None or not self._is_sound(found[0], found[2]):
            return self._ordinary_by_products() if self._sharpen() else None
        basis, factor, health = found
        coefficients = basis.shortest(basic := self._solve_normal(factor, health, basis.kept, 0.0)[0])
        totals = scatter.diagonal()[columns:]
        squares = totals - (basic * scatter[basis.kept, columns:]).sum(axis=0)
        error = np.finfo(self._precision).eps * (totals + basic.T**2 @ scatter.diagonal()[basis.kept])
        for output in np.flatnonzero(error > _ACCURACY[self._precision] * squares).tolist():
            squares[output] = max(self._measure(coefficients[:, output], self._centred_target(output))[0], 0)
        return self._report(coefficients, basis, squares)

    def _report(self, coefficients: np.ndarray, basis: Basis, squares: np.ndarray) -> Ordinary:
        means = self._means[: self._columns] + self._offsets
        return Ordinary(self._solution(coefficients), basis.kept, basis, None, means, squares)

    @one_blas_thread()
    def ordinary(self) -> Ordinary:
        if solution := self._iterate(0.0):
            return Ordinary(solution)
        if self._is_rough:  # standard errors and singular values come from the products themselves
            self._sharpen()
        self._is_rough = False
        if self._is_wide:
            coefficients = self._wide.coefficients(0.0)
            if coefficients is not None and (kept := self._wide.first_independent()) is not None:
                return Ordinary(self._solution(coefficients), kept, row_products=self._wide.products())
        elif fit := self._ordinary_by_products():
            return fit
        return self._report(self._reduced.coefficients(0.0), self._reduced.basis, self._reduced.residual_squares)

    @one_blas_thread()
    def basis(self) -> Basis:
        if isinstance(self._problem.design, Sparse) and self._columns > MOST_FACTORED_COLUMNS:
            raise InputError(f"X is sparse and has over {MOST_FACTORED_COLUMNS:,} columns. Choose fewer to compare.")
        fit = None if self._is_wide else self._ordinary_by_products()
        return fit.basis if fit and fit.basis else self._reduced.basis
