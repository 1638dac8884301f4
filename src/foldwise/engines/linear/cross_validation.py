"""Cross-validating the elastic net's path. No fold starts from another's answer, which has seen its held-out rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.design import Rows, without_offsets
from foldwise.engines.linear.elastic_net import NetPath, elastic_net_path, largest_l1, path_from_moments, suits_gram
from foldwise.engines.linear.moments import merge, moments_of
from foldwise.engines.linear.problem import RegressionProblem, SolverOptions
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import map_tasks

# Folds whose passes cost less than this spend their time in Python, where threads only queue for the GIL.
_LEAST_SHARED_COST = 60_000


class LinearFold(NamedTuple):
    training: np.ndarray | None  # None where the folds partition the rows, and each trains on all the others
    held_out: Rows

    def training_rows(self, rows: int) -> np.ndarray:
        return np.delete(np.arange(rows), self.held_out) if self.training is None else self.training


def map_folds[Task, Result](
    function: Callable[[Task, int], Result], tasks: Sequence[Task], cost: float, threads: int
) -> list[Result]:
    """`function(task, its threads)`. The tasks of a last, partial wave may each use every thread."""
    threads = threads if cost >= _LEAST_SHARED_COST else 1
    whole = len(tasks) - len(tasks) % threads
    return map_tasks(lambda task: function(task[1], 1 if task[0] < whole else threads), enumerate(tasks), threads)


class CrossValidatedPath:
    """One problem and its folds. With few columns, X is read once: the folds' moments add up to each training set's.

    Penalties here are for each unit of weight, so that they mean the same on every fold.
    """

    @one_blas_thread()
    def __init__(
        self, problem: RegressionProblem, folds: Sequence[LinearFold], options: SolverOptions, steps: int, threads: int
    ) -> None:
        self._problem, self._folds, self._options, self._threads = problem, folds, options, threads
        self._by_gram = suits_gram(problem.design, steps * len(folds))
        if not self._by_gram:
            self.largest_l1 = largest_l1(problem, options.positive, threads)
            return
        design, self._offsets = without_offsets(problem.design, problem.fit_intercept)
        problem = problem._replace(design=design)
        self._held_out = [moments_of(problem, threads, fold.held_out) for fold in folds]
        self._training = [
            merge(self._held_out[:index] + self._held_out[index + 1 :])
            if fold.training is None
            else moments_of(problem, threads, fold.training)
            for index, fold in enumerate(folds)
        ]
        self._whole = merge(self._held_out) if folds[0].training is None else moments_of(problem, threads)
        correlation = self._whole.scatter[-1, :-1] / self._whole.weight
        self.largest_l1 = (correlation if options.positive else np.abs(correlation)).max()

    def _errors(self, task: tuple[int, np.ndarray], threads: int) -> tuple[np.ndarray, np.bool_]:
        index, penalties = task
        if self._by_gram:
            moments = self._training[index]
            path = path_from_moments(moments, penalties * moments.weight, self._options, gaps=False)
            return self._held_out[index].mean_squared_errors(path.coefficients, path.intercepts), path.converged.all()
        (design, targets, weight, _), fold = self._problem, self._folds[index]
        training = self._problem.take_rows(fold.training_rows(len(targets)))
        path = elastic_net_path(training, penalties * training.total_weight, self._options, threads)
        held_out = design.take_rows(np.asarray(fold.held_out)).matrix[:, path.columns]
        errors = held_out @ path.coefficients.T + path.intercepts - targets[fold.held_out]
        return np.average(errors**2, 0, None if weight is None else weight[fold.held_out]), path.converged.all()

    @one_blas_thread()
    def errors(self, paths: np.ndarray) -> tuple[np.ndarray, bool]:
        """The (paths, steps, folds) mean squared errors for (paths, steps, 2) penalties, and whether all converged."""
        tasks = [(index, penalties) for penalties in paths for index in range(len(self._folds))]
        design = self._problem.design
        cost = 4 * design.shape[1] ** 2 if self._by_gram else design.read_cost
        errors, converged = zip(*map_folds(self._errors, tasks, cost, self._threads), strict=True)
        return np.reshape(errors, (len(paths), len(self._folds), -1)).transpose(0, 2, 1), all(converged)

    @one_blas_thread()
    def refit(self, penalties: np.ndarray) -> NetPath:
        if not self._by_gram:
            return elastic_net_path(self._problem, penalties * self._problem.total_weight, self._options, self._threads)
        path = path_from_moments(self._whole, penalties * self._whole.weight, self._options)
        return path._replace(intercepts=path.intercepts - path.coefficients @ self._offsets)
