"""Linear classifiers in LIBLINEAR's form, where the intercept is the penalised weight of a constant column."""

from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.svm import coordinates, primal, selecting
from foldwise.engines.svm.table import Table
from foldwise.runtime.csr import checked_rows
from foldwise.runtime.kernels import as_input
from foldwise.runtime.threads import map_tasks

# Coordinate descent is quick on well-conditioned wide and sparse tables. If it is not done by now, Newton takes over.
_TRIAL_EPOCHS = 40
_SHORT_TO_ROWS = 300  # With so few rows, Newton's steps cost less than the trial.
_THREADS_FROM_CELLS = 100_000  # Below this the time goes to Python, which threads cannot share.


class Settings(NamedTuple):
    squared: bool  # the squared hinge, or the hinge
    tolerance: float
    max_steps: int
    seed: int
    selects: bool = False  # the L1 penalty, which needs the squared hinge


def table_of(matrix: Any, bias: float, threads: int) -> Table:
    stored = as_input(matrix) if isinstance(matrix, np.ndarray) else checked_rows(matrix, threads)
    return Table(stored, matrix.shape[0], matrix.shape[1], float(bias))


def margins_of(signed_costs: np.ndarray) -> primal.Intervals:
    is_positive = signed_costs > 0
    low, high = np.array([-np.inf, 1.0]), np.array([-1.0, np.inf])
    return primal.Intervals(low.take(is_positive), high.take(is_positive), np.abs(signed_costs))


def _separate(table: Table, signed_costs: np.ndarray, settings: Settings, threads: int) -> primal.Line:
    squared, tolerance, max_steps, seed, selects = settings
    if selects:
        return selecting.solve(table, signed_costs, tolerance, max_steps, threads)
    if not squared:
        return coordinates.solve(table, signed_costs, False, tolerance, max_steps, seed)
    start, spent, is_short = None, 0, isinstance(table.stored, np.ndarray) and table.rows <= _SHORT_TO_ROWS
    if table.columns > table.rows and not primal.is_narrow(table) and not is_short:
        line = coordinates.solve(table, signed_costs, True, tolerance, min(_TRIAL_EPOCHS, max_steps), 0)
        if line.converged:
            return line
        start, spent = line.vector, line.steps
    line = primal.solve(table, margins_of(signed_costs), tolerance, max_steps - spent, threads, start)
    return line._replace(steps=line.steps + spent)


def fit(
    table: Table, codes: np.ndarray, costs: np.ndarray, class_weights: np.ndarray, settings: Settings, threads: int
) -> list[primal.Line]:
    """One line for the second of two classes, or for each class against the rest (who get no class weight)."""
    threads = threads if table.cells >= _THREADS_FROM_CELLS else 1
    is_binary = len(class_weights) == 2
    positives = [1] if is_binary else range(len(class_weights))

    def separate(code: int) -> primal.Line:
        factors = np.array([-class_weights[0] if is_binary else -1.0, class_weights[code]])
        return _separate(table, costs * factors.take(codes == code), settings, max(1, threads // len(positives)))

    return map_tasks(separate, positives, threads)
