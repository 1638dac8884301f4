"""One problem under one penalty after another: where to start, which solver to use, and on which columns."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.basis import Basis
from foldwise.engines.linear.design import Dense
from foldwise.engines.linear.logistic.newton import Newton, is_small
from foldwise.engines.linear.logistic.objective import Labelled, Objective, Penalty, scattered
from foldwise.engines.linear.logistic.solver import MOST_HESSIAN_PARAMETERS, Solver
from foldwise.engines.linear.logistic.unpenalised import examine
from foldwise.engines.linear.spread import without_offsets
from foldwise.engines.linear.working_set import working_set
from foldwise.models.linear import Solution
from foldwise.runtime.blas import one_blas_thread

_WORKING_SETS_FROM_COLUMNS = 300
# Short rows waste most of each vector, once for each class, so they are stored by column instead.
_MOST_TRANSPOSED_COLUMNS = 32
_ROUGH_ACCURACY = 1e-3
# A first guess comes from one row in this many, if a pass is costly and those rows are enough for each class.
_THINNING = 16
_THINNED_FROM_COST = 500_000
_THINNED_ROWS_PER_COLUMN = 8
_THINNED_ITERATIONS = 12
_TINY_COST = 2000
# `examine` starts from this accuracy: near the optimum if there is one, and with curvature left if there is none.
_EXAMINED_ACCURACY = 1e-10
# Below this the loss is mostly rounding. Only a separable table under a vanishing penalty gets there.
_LEAST_MEAN_LOSS = 1e-9


class LogisticFit(NamedTuple):
    solution: Solution
    is_separable: bool = False
    basis: Basis | None = None  # an unpenalised fit's Hessian, whose intercepts apply at `means`
    means: np.ndarray | None = None


class Path:
    """Every class has a row. With `rounds`, the solver may read a float32 copy of X."""

    def __init__(
        self,
        problem: Labelled,
        tolerance: float,
        iterations: int,
        threads: int,
        start: Solution | None = None,
        rounds: bool = False,
    ) -> None:
        design, self._offsets = without_offsets(problem.design, problem.centred)
        if rounds and isinstance(design, Dense):
            design = design.rounded()
        if problem.classes > 2 and isinstance(design, Dense) and design.shape[1] <= _MOST_TRANSPOSED_COLUMNS:
            design = design.take_columns(np.arange(design.shape[1]))
        self._problem, self.iterations, self._threads = problem._replace(design=design), iterations, threads
        # A gradient of `tolerance`, in the mean loss and in standard units, leaves about this share to gain.
        # On a tiny table another step costs next to nothing, so it gets more digits.
        self._accuracy = max(100 * tolerance**2 * min(1, max(design.read_cost / _TINY_COST, 1e-3)) ** 2, 1e-20)
        self._start = start and start._replace(intercepts=start.intercepts + start.coefficients @ self._offsets)
        self._least_weight = 1.0 if problem.weight is None else float(problem.weight.min())
        self._floor = _LEAST_MEAN_LOSS * design.shape[0] * self._least_weight
        self._solver: Solver | None = None
        self._is_hard = False
        self._columns = np.empty(0, np.intp)  # the working set

    @cached_property
    def _objective(self) -> Objective:
        return Objective(self._problem, self._threads)

    @cached_property
    def _class_weights(self) -> np.ndarray:
        return np.bincount(self._problem.codes, self._problem.weight, self._problem.classes)

    def _constant(self) -> Solution:
        logs = np.log(self._class_weights) * self._problem.centred
        intercepts = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
        return Solution(np.zeros((len(intercepts), self._problem.design.shape[1])), intercepts)

    @cached_property
    def _newton(self) -> Newton:
        if self._start and self._problem.mean_loss(self._start) < np.log(self._problem.classes):
            return Newton(self._problem, self._start)
        return Newton(self._problem, self._constant())

    def _thinned(self, penalty: Penalty) -> Solution | None:
        objective, count = self._objective, self._objective.rows // _THINNING
        if objective.sweep.cost < _THINNED_FROM_COST or count < 2 * _THINNED_ROWS_PER_COLUMN * objective.columns:
            return None
        rows = scattered(objective.rows, count)
        counts = np.bincount(self._problem.codes[rows], minlength=self._problem.classes)
        if counts.min() < _THINNED_ROWS_PER_COLUMN * objective.columns:
            return None
        # The penalty is never 0 here, since fewer rows are more easily separated.
        weaker = Penalty(penalty.l1 / _THINNING, (penalty.l2 or 1e-3 * (not penalty.l1)) / _THINNING)
        path = Path(self._problem.take_rows(rows), 1e-3, _THINNED_ITERATIONS, self._threads)
        solution = path.fit(weaker).solution
        self._is_hard = path._solver is not None and path._solver.is_hard
        return solution

    def _first_solver(self, penalty: Penalty) -> Solver:
        objective = self._objective
        if guess := self._start or self._thinned(penalty):
            point = objective.start_at(objective.join(*guess[:2]))
            if point.loss < objective.total_weight * np.log(self._problem.classes):
                return Solver(objective, point, self._is_hard)
        return Solver(objective, objective.start_at(objective.join(*self._constant()[:2])))

    def _by_working_sets(self, penalty: Penalty) -> Solution:
        """The solver works on some columns; `self._start` is the answer so far."""
        whole, limit, done = self._objective, self.iterations, 0
        current, accuracy, converged = self._start or self._constant(), self._accuracy, True
        while True:
            if self._solver is not None:
                parameters, made, converged = self._solver.minimise(penalty, accuracy, limit, self._floor)
                coefficients, done = np.zeros_like(current.coefficients), max(done + 1, made)
                coefficients[:, self._columns], intercepts = self._solver.objective.split(parameters)
                current = Solution(coefficients, intercepts)
            point = whole.start_at(whole.join(*current[:2]))
            pull, in_use = (
                np.abs(whole.split(point.gradient)[0]).max(axis=0),
                np.count_nonzero(current.coefficients, axis=0) > 0,
            )
            wanting = (pull > penalty.l1 * (1 + self._accuracy**0.5)) | in_use
            wanting[self._columns] = False
            if (not wanting.any() and accuracy == self._accuracy) or done >= limit:
                self._start = current
                return current._replace(iterations=done, converged=converged and not wanting.any())
            is_near = wanting.sum() <= in_use.sum() / 20
            accuracy = self._accuracy if is_near else max(self._accuracy, _ROUGH_ACCURACY)
            if wanting.any():
                self._narrow(working_set(in_use, pull, penalty.l1, len(self._columns)), current)

    def _narrow(self, columns: np.ndarray, current: Solution) -> None:
        design, self._columns = self._problem.design, columns
        is_all = len(columns) == design.shape[1]
        part = (
            self._objective
            if is_all
            else Objective(self._problem._replace(design=design.take_columns(columns)), self._threads)
        )
        start = part.at(part.join(current.coefficients[:, columns], current.intercepts))
        self._solver = Solver(part, start, self._solver is not None and self._solver.is_hard)

    def _unpenalised(self, solver: Solver) -> LogisticFit:
        # A loss below this leaves every row on its own side, which proves the classes separable.
        objective, floor = self._objective, self._least_weight * np.log(2) / 10
        can_examine = objective.size <= MOST_HESSIAN_PARAMETERS
        accuracy = _EXAMINED_ACCURACY if can_examine else self._accuracy
        parameters, iterations, converged = solver.minimise(Penalty(0, 0), accuracy, self.iterations, floor)
        is_separable, basis = solver.point.loss < floor, None
        if converged and can_examine and not is_separable:
            parameters, is_separable, basis = examine(objective, parameters, self._threads)
        solution = Solution(*objective.split(parameters), iterations, converged)
        return LogisticFit(solution, is_separable, basis, objective.means + self._offsets)

    @one_blas_thread()
    def fit(self, penalty: Penalty) -> LogisticFit:
        (rows, columns), limits = self._problem.design.shape, (self._accuracy, self.iterations, self._floor)
        if penalty.l1 and columns >= _WORKING_SETS_FROM_COLUMNS and rows < 20 * columns:
            fit = LogisticFit(self._by_working_sets(penalty))
        elif penalty.l2 and not penalty.l1 and is_small(self._problem):
            fit = LogisticFit(self._newton.minimise(penalty.l2, *limits))
        else:
            if self._solver is None or len(self._columns):
                self._solver, self._columns = self._first_solver(penalty), self._columns[:0]
            if any(penalty):
                parameters, iterations, converged = self._solver.minimise(penalty, *limits)
                fit = LogisticFit(Solution(*self._objective.split(parameters), iterations, converged))
            else:
                fit = self._unpenalised(self._solver)
        coefficients, intercepts = fit.solution.coefficients.copy(), fit.solution.intercepts
        if len(coefficients) > 1 and not penalty.l1:
            coefficients -= coefficients.mean(axis=0)
        intercepts = intercepts - coefficients @ self._offsets
        if len(coefficients) > 1:
            intercepts -= intercepts.mean()
        return fit._replace(solution=fit.solution._replace(coefficients=coefficients, intercepts=intercepts))
