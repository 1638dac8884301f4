"""Cross-validating the elastic net's path. No fold starts from another's answer, which has seen its held-out rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from foldwise.engines.linear.design import Design
from foldwise.engines.linear.elastic_net import (
    Path,
    Settings,
    elastic_net_path,
    largest_l1,
    path_from_moments,
    suits_gram,
)
from foldwise.engines.linear.moments import Problem, merge, moments_of
from foldwise.engines.linear.spread import without_offsets
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import map_tasks

Result = TypeVar("Result")

# Folds whose passes cost less than this spend their time in Python, where threads only queue for the GIL.
_LEAST_SHARED_COST = 60_000


class Fold(NamedTuple):
    training: np.ndarray | None  # None where the folds partition the rows, and each trains on all the others
    held_out: Any  # an array or a range

    def training_rows(self, rows: int) -> np.ndarray:
        return np.delete(np.arange(rows), self.held_out) if self.training is None else self.training


def map_folds[Result](
    function: Callable[[Any, int], Result], tasks: Sequence[Any], cost: float, threads: int
) -> list[Result]:
    """`function(task, its threads)`. The tasks of a last, partial wave may each use every thread."""
    threads = threads if cost >= _LEAST_SHARED_COST else 1
    whole = len(tasks) - len(tasks) % threads
    return map_tasks(lambda task: function(task[1], 1 if task[0] < whole else threads), enumerate(tasks), threads)


def held_out_scores(design: Design, rows: Any, path: Path) -> np.ndarray:
    return design.take_rows(np.asarray(rows)).matrix[:, path.columns] @ path.coefficients.T + path.intercepts


class ValidatedPath:
    """One problem and its folds. With few columns, X is read once: the folds' moments add up to each training set's."""

    @one_blas_thread()
    def __init__(self, problem: Problem, folds: Sequence[Fold], settings: Settings, steps: int, threads: int) -> None:
        self._problem, self._folds, self._settings, self._threads = problem, folds, settings, threads
        self._by_gram = suits_gram(problem.design, steps * len(folds))
        if not self._by_gram:
            self.largest_l1 = largest_l1(problem, settings.positive, threads)
            return
        design, self._offsets = without_offsets(problem.design, problem.centred)
        problem = problem._replace(design=design)
        self._held_out = [moments_of(problem, threads, fold.held_out) for fold in folds]
        self._training = [
            merge(self._held_out[:place] + self._held_out[place + 1 :])
            if fold.training is None
            else moments_of(problem, threads, fold.training)
            for place, fold in enumerate(folds)
        ]
        self._whole = merge(self._held_out) if folds[0].training is None else moments_of(problem, threads)
        slope = self._whole.scatter[-1, :-1] / self._whole.weight
        self.largest_l1 = (slope if settings.positive else np.abs(slope)).max()

    def _errors(self, place: int, penalties: np.ndarray, threads: int) -> tuple[np.ndarray, np.bool_]:
        if self._by_gram:
            path = path_from_moments(self._training[place], penalties, self._settings, gaps=False)
            return self._held_out[place].mean_squared_errors(path.coefficients, path.intercepts), path.converged.all()
        (design, targets, weight, _), fold = self._problem, self._folds[place]
        training = self._problem.take_rows(fold.training_rows(len(targets)))
        path = elastic_net_path(training, penalties, self._settings, threads)
        errors = held_out_scores(design, fold.held_out, path) - targets[fold.held_out]
        return np.average(errors**2, 0, None if weight is None else weight[fold.held_out]), path.converged.all()

    @one_blas_thread()
    def errors(self, paths: np.ndarray) -> tuple[np.ndarray, bool]:
        """The (paths, steps, folds) mean squared errors for (paths, steps, 2) penalties, and whether all converged."""
        tasks = [(place, penalties) for penalties in paths for place in range(len(self._folds))]
        design = self._problem.design
        cost = 4 * design.shape[1] ** 2 if self._by_gram else design.read_cost
        results = map_folds(lambda task, threads: self._errors(task[0], task[1], threads), tasks, cost, self._threads)
        errors, converged = zip(*results, strict=True)
        return np.reshape(errors, (len(paths), len(self._folds), -1)).transpose(0, 2, 1), all(converged)

    @one_blas_thread()
    def refit(self, penalties: np.ndarray) -> Path:
        if not self._by_gram:
            return elastic_net_path(self._problem, penalties, self._settings, self._threads)
        path = path_from_moments(self._whole, penalties, self._settings)
        return path._replace(intercepts=path.intercepts - path.coefficients @ self._offsets)
