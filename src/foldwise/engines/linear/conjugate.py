"""Least squares by conjugate gradients, for designs with so many columns that a factor would cost more."""

import numpy as np

from foldwise.engines.linear.design import Sparse
from foldwise.engines.linear.losses import SQUARED
from foldwise.engines.linear.moments import Problem
from foldwise.engines.linear.spread import spread, without_offsets
from foldwise.engines.linear.sweep import Sweep
from foldwise.models.linear import Solution


class Conjugate:
    def __init__(self, problem: Problem, threads: int) -> None:
        _, targets, weight, centred = problem
        design, self._offsets = without_offsets(problem.design, centred)
        self._means, self._squares = spread(design, weight, centred, threads)
        self._sweep = Sweep(design, SQUARED, np.zeros(len(targets)), weight, 1, threads)
        self._target_means = problem.target_means()
        self._slopes = [
            -self._gradient(Sweep(design, SQUARED, target, weight, 1, threads), np.zeros(design.shape[1]))
            for target in (targets - self._target_means).T
        ]
        self._scales_steps = isinstance(design, Sparse) or design.shape[0] > design.shape[1]

    def _gradient(self, sweep: Sweep, coefficients: np.ndarray) -> np.ndarray:
        _, gradient, sums = sweep(coefficients, -(self._means @ coefficients))
        return gradient[0] - sums[0] * self._means

    def _solve(
        self, slope: np.ndarray, ridge: float, tolerance: float, steps: int, gives_up: bool
    ) -> tuple[np.ndarray, int, bool]:
        # Residuals are judged in units of the columns' lengths. Steps in those units would spoil the minimum norm.
        scale = np.divide(1, self._squares + ridge, out=np.zeros_like(slope), where=self._squares > 0)
        coefficients, residual, direction = np.zeros_like(slope), slope * (scale > 0), np.zeros_like(slope)
        goal, before = max(tolerance, 1e-14) ** 2 * (residual * scale) @ residual, np.inf
        first = np.inf
        for step in range(steps + 1):
            scaled = residual * scale
            size = scaled @ residual
            first = first if step else size
            # The rate so far shows early whether the steps will be enough.
            is_hopeless = gives_up and step >= 4 and (size / first) ** (steps / step) > goal / first
            if size <= goal or step == steps or is_hopeless:
                break
            pull, now = (scaled, size) if ridge and self._scales_steps else (residual, residual @ residual)
            direction *= now / before
            direction += pull
            product = self._gradient(self._sweep, direction) + ridge * direction
            length, before = now / (direction @ product), now
            coefficients += length * direction
            residual -= length * product
        return coefficients, max(step, 1), bool(size <= goal)

    def solve(self, ridge: float, tolerance: float, steps: int, gives_up: bool) -> Solution:
        """With `gives_up`, it stops as soon as `steps` look too few."""
        results = [self._solve(slope, ridge, tolerance, steps, gives_up) for slope in self._slopes]
        coefficients, counts, converged = map(np.array, zip(*results, strict=True))
        intercepts = self._target_means - coefficients @ (self._means + self._offsets)
        return Solution(coefficients, intercepts, int(counts.max()), bool(converged.all()))
