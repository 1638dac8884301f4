"""Least squares by the normal equations. As their condition worsens, the answer is refined against X itself."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from foldwise.engines.linear.basis import Basis, basis_of
from foldwise.engines.linear.cholesky import Cholesky, cholesky
from foldwise.engines.linear.losses import SQUARED
from foldwise.engines.linear.moments import Problem, moments_of
from foldwise.engines.linear.orthogonal import rounding
from foldwise.engines.linear.spread import without_offsets
from foldwise.engines.linear.sweep import Sweep
from foldwise.models.linear import Solution, solution_through

# By the precision of the products: the least health that refinement can repair.
_LEAST_HEALTH = {np.float64: 1e-10, np.float32: 1e-5}
# The error that needs no refinement; the second applies if both X and the products are float32.
_ACCURACY, _SINGLE_ACCURACY = 1e-9, 1e-4
# Columns count as dependent if X itself confirms it to this share of their length.
_CONFIRMED_SHARE = 1e-11


class Tall:
    """Each method gives None if the columns are too ill-conditioned for `dtype`, the precision of their products."""

    def __init__(self, problem: Problem, threads: int, dtype: Any) -> None:
        self._problem, self._threads, self.dtype = problem, threads, dtype
        self._rows, self._columns = problem.design.shape
        self._weight, self.means, self._scatter = moments_of(problem, threads, dtype=dtype)
        self._gram = self._scatter[: self._columns, : self._columns]
        self._rounding = float(np.finfo(dtype).eps)
        self._accuracy = _SINGLE_ACCURACY if min(self._rounding, rounding(problem.design)) > _ACCURACY else _ACCURACY

    @cached_property
    def _level_design(self) -> tuple[Any, np.ndarray]:
        """X without offsets, and its means."""
        design, offsets = without_offsets(self._problem.design, self._problem.centred)
        return design, self.means[: self._columns] - offsets

    def _measure(self, coefficients: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray, float]:
        """From X itself, for a centred target: the sum of squared errors, the normal equations' residual, the bias."""
        design, means = self._level_design
        sweep = Sweep(design, SQUARED, target, self._problem.weight, 1, self._threads)
        loss, gradient, sums = sweep(coefficients, -(means @ coefficients))
        bias = self._problem.centred * sums[0] / self._weight
        return 2 * loss - bias * sums[0], sums[0] * means - gradient[0], bias

    def _centred_target(self, output: int) -> np.ndarray:
        return self._problem.targets[:, output] - self.means[self._columns + output]

    def _solve(self, factor: Cholesky, health: float, kept: Any, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """The kept columns' coefficients, and the bias that the rounding of the means leaves in each output."""
        basic = factor.solve(self._scatter[kept, self._columns :])
        biases, error = np.zeros(basic.shape[1]), self._rounding / health
        while error > self._accuracy:
            for output in range(basic.shape[1]):
                coefficients = np.zeros(self._columns)
                coefficients[kept] = basic[:, output]
                _, residual, biases[output] = self._measure(coefficients, self._centred_target(output))
                basic[:, output] += factor.solve((residual - ridge * coefficients)[kept])
            error *= self._rounding / health
        return basic, biases

    def ridge(self, ridge: float) -> Solution | None:
        factor = cholesky(self._gram, ridge)
        if factor is None or not (health := factor.health()) > _LEAST_HEALTH[self.dtype]:
            return None
        coefficients, biases = self._solve(factor, health, slice(self._columns), ridge)
        return solution_through(self.means, coefficients, biases)

    def unrefined(self, ridges: Sequence[float]) -> list[Solution] | None:
        """If the weakest ridge needs no refinement, neither do the others, which are solved unchecked."""
        factor = cholesky(self._gram, min(ridges))
        if factor is None or not self._rounding <= self._accuracy * factor.health():
            return None
        unit, slopes = np.eye(self._columns), self._scatter[: self._columns, self._columns :]
        return [solution_through(self.means, lapack.dposv(self._gram + ridge * unit, slopes)[1]) for ridge in ridges]

    def _is_sound(self, basis: Basis, health: float, offsets: Any) -> bool:
        """Whether the kept columns differ by more than their rounding, and the others by no more."""
        lengths = np.sqrt(self._gram.diagonal().clip(0))
        scale = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        distances = np.abs(self.means[: self._columns] + offsets) * self._weight**0.5
        noise = 4 * rounding(self._problem.design) * (1 + distances * scale)
        if noise[basis.kept].max(initial=0) ** 2 > health:
            return False
        if not scale[basis.dependent].any():
            return True
        null = np.zeros(self._columns)
        null[basis.dependent] = scale[basis.dependent] * np.random.default_rng(0).uniform(1, 2, len(basis.dependent))
        null[basis.kept] = -basis.recipes @ null[basis.dependent]
        allowed = np.linalg.norm(null * lengths * (_CONFIRMED_SHARE + noise))
        return self._measure(null, np.zeros(self._rows))[0] <= allowed**2

    def ordinary(self, offsets: Any) -> tuple[np.ndarray, Basis, np.ndarray] | None:
        """The coefficients, their basis and the residual sums of squares. `offsets` were taken from X before."""
        found = basis_of(self._gram, _LEAST_HEALTH[self.dtype])
        if found is None or not self._is_sound(found[0], found[2], offsets):
            return None
        (basis, factor, health), scatter, columns = found, self._scatter, self._columns
        coefficients = basis.shortest(basic := self._solve(factor, health, basis.kept, 0.0)[0])
        totals = scatter.diagonal()[columns:]
        squares = totals - (basic * scatter[basis.kept, columns:]).sum(axis=0)
        error = self._rounding * (totals + basic.T**2 @ scatter.diagonal()[basis.kept])
        for output in np.flatnonzero(error > self._accuracy * squares).tolist():
            squares[output] = max(self._measure(coefficients[:, output], self._centred_target(output))[0], 0)
        return coefficients, basis, squares
