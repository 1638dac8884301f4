"""Linear classifiers in LIBLINEAR's form, where the intercept is the penalised weight of a constant column."""

from typing import NamedTuple

import numpy as np

from foldwise.engines.svm import primal
from foldwise.engines.svm.coordinate_descent import solve_dual, solve_l1
from foldwise.engines.svm.design import DesignMatrix
from foldwise.runtime.threads import map_tasks

# Coordinate descent is quick on well-conditioned wide and sparse tables. If it is not done by now, Newton takes over.
_TRIAL_EPOCHS = 40
_SHORT_TO_ROWS = 300  # With so few rows, Newton's steps cost less than the trial.
_THREADS_FROM_CELLS = 100_000  # Below this the time goes to Python, which threads cannot share.


class LinearSvmSettings(NamedTuple):
    squared: bool  # the squared hinge, or the hinge
    tolerance: float
    max_steps: int
    seed: int
    is_l1: bool = False  # the L1 penalty, which needs the squared hinge


def _fit_binary(
    design: DesignMatrix, signed_costs: np.ndarray, settings: LinearSvmSettings, threads: int
) -> primal.LinearSolution:
    squared, tolerance, max_steps, seed, is_l1 = settings
    if is_l1:
        return solve_l1(design, signed_costs, tolerance, max_steps, threads)
    if not squared:
        return solve_dual(design, signed_costs, False, tolerance, max_steps, seed)
    start, spent, is_short = None, 0, isinstance(design.data, np.ndarray) and design.rows <= _SHORT_TO_ROWS
    if design.columns > design.rows and not primal.is_narrow(design) and not is_short:
        solution = solve_dual(design, signed_costs, True, tolerance, min(_TRIAL_EPOCHS, max_steps), 0)
        if solution.converged:
            return solution
        start, spent = solution.coef, solution.steps
    solution = primal.solve(design, primal.margin_loss(signed_costs), tolerance, max_steps - spent, threads, start)
    return solution._replace(steps=solution.steps + spent)


def fit(
    design: DesignMatrix,
    codes: np.ndarray,
    costs: np.ndarray,
    class_weights: np.ndarray,
    settings: LinearSvmSettings,
    threads: int,
) -> list[primal.LinearSolution]:
    """One solution for the second of two classes, or for each class against the rest (who get no class weight)."""
    threads = threads if design.cells >= _THREADS_FROM_CELLS else 1
    is_binary = len(class_weights) == 2
    positives = [1] if is_binary else range(len(class_weights))

    def fit_class(code: int) -> primal.LinearSolution:
        factors = np.array([-class_weights[0] if is_binary else -1.0, class_weights[code]])
        return _fit_binary(design, costs * factors.take(codes == code), settings, max(1, threads // len(positives)))

    return map_tasks(fit_class, positives, threads)
