"""The regularisation path of logistic regression: where each fit starts, which solver it uses, and on which columns.

`LogisticPath`, at the end, is the entry. Each fit is warm-started from the last.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from foldwise.engines.linear.coordinate_descent import working_set
from foldwise.engines.linear.design import Dense, design_of, without_offsets
from foldwise.engines.linear.logistic.newton import SmallNewton, is_small
from foldwise.engines.linear.logistic.objective import LogisticObjective, systematic_sample
from foldwise.engines.linear.logistic.solver import MOST_HESSIAN_PARAMETERS, QuasiNewton
from foldwise.engines.linear.logistic.unpenalised import check_separation
from foldwise.engines.linear.normal_equations import DualEquations, wide_cost
from foldwise.engines.linear.problem import (
    LinearFit,
    LogisticProblem,
    Penalty,
    SolverOptions,
    unlabelled,
)
from foldwise.runtime.blas import one_blas_thread

_WORKING_SETS_FROM_COLUMNS = 300
# Short rows waste most of each vector, once for each class, so they are stored by column instead.
_MOST_TRANSPOSED_COLUMNS = 32
_ROUGH_ACCURACY = 1e-3
# A first guess comes from one row in this many, if a pass is costly and those rows are enough for each class.
_SUBSAMPLING = 16
_SUBSAMPLE_FROM_COST = 500_000
_SUBSAMPLE_ROWS_PER_COLUMN = 8
_SUBSAMPLE_OPTIONS = SolverOptions(tolerance=1e-3, max_iter=12)
_TINY_COST = 2000
# `check_separation` starts from this accuracy: near the optimum if there is one, and with curvature left if not.
_CHECKED_ACCURACY = 1e-10
# Below this the loss is mostly rounding. Only a separable table under a vanishing penalty gets there.
_LEAST_MEAN_LOSS = 1e-9
# The rows' products are rounded to about 1e-16 of the largest, which must stay far below the penalty.
_LEAST_PENALTY_SHARE = 1e-10
# A wide table moves to the span of its rows at once if that costs fewer passes than this, and else if it proves hard.
_CHEAP_ROW_SPACE_PASSES = 25
_WIDE_ITERATIONS = 10
# Its many passes wait on memory from this cost, and so read a float32 copy, if the tolerance is at least this.
_ROUNDED_FROM_COST, _ROUNDED_FROM_TOLERANCE = 600_000, 1e-5
_ABSENT_SCORE = -40.0


class _DirectPath:
    """Every class has a row."""

    def __init__(
        self,
        problem: LogisticProblem,
        options: SolverOptions,
        threads: int,
        start: LinearFit | None = None,
        may_round: bool = False,
    ) -> None:
        """With `may_round`, the solver may read a float32 copy of X."""
        design, self._offsets = without_offsets(problem.design, problem.fit_intercept)
        if may_round and isinstance(design, Dense):
            design = design.rounded()
        if problem.classes > 2 and isinstance(design, Dense) and design.shape[1] <= _MOST_TRANSPOSED_COLUMNS:
            design = design.take_columns(np.arange(design.shape[1]))
        self._problem, self.iterations, self._threads = problem._replace(design=design), options.max_iter, threads
        # A gradient of `tolerance`, in the mean loss and in standard units, leaves about this share to gain.
        # On a tiny table another step costs next to nothing, so it gets more digits.
        self._accuracy = max(100 * options.tolerance**2 * min(1, max(design.read_cost / _TINY_COST, 1e-3)) ** 2, 1e-20)
        self._start = start and start._replace(intercepts=start.intercepts + start.coefficients @ self._offsets)
        self._least_weight = 1.0 if problem.weight is None else float(problem.weight.min())
        self._floor = _LEAST_MEAN_LOSS * design.shape[0] * self._least_weight
        self._solver: QuasiNewton | None = None
        self._is_hard = False
        self._columns = np.empty(0, np.intp)  # the working set

    @cached_property
    def _objective(self) -> LogisticObjective:
        return LogisticObjective(self._problem, self._threads)

    @cached_property
    def _class_weights(self) -> np.ndarray:
        return np.bincount(self._problem.codes, self._problem.weight, self._problem.classes)

    def _constant(self) -> LinearFit:
        logs = np.log(self._class_weights) * self._problem.fit_intercept
        intercepts = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
        return LinearFit(np.zeros((len(intercepts), self._problem.design.shape[1])), intercepts)

    @cached_property
    def _newton(self) -> SmallNewton:
        if self._start and self._problem.mean_loss(self._start) < np.log(self._problem.classes):
            return SmallNewton(self._problem, self._start)
        return SmallNewton(self._problem, self._constant())

    def _start_from_subsample(self, penalty: Penalty) -> LinearFit | None:
        objective, count = self._objective, self._objective.rows // _SUBSAMPLING
        if objective.evaluate.cost < _SUBSAMPLE_FROM_COST or count < 2 * _SUBSAMPLE_ROWS_PER_COLUMN * objective.columns:
            return None
        rows = systematic_sample(objective.rows, count)
        counts = np.bincount(self._problem.codes[rows], minlength=self._problem.classes)
        if counts.min() < _SUBSAMPLE_ROWS_PER_COLUMN * objective.columns:
            return None
        # The penalty is never 0 here, since fewer rows are more easily separated.
        weaker = Penalty(penalty.l1 / _SUBSAMPLING, (penalty.l2 or 1e-3 * (not penalty.l1)) / _SUBSAMPLING)
        path = _DirectPath(self._problem.take_rows(rows), _SUBSAMPLE_OPTIONS, self._threads)
        solution = path.fit(weaker)
        self._is_hard = path._solver is not None and path._solver.is_hard
        return solution

    def _first_solver(self, penalty: Penalty) -> QuasiNewton:
        objective = self._objective
        if guess := self._start or self._start_from_subsample(penalty):
            point = objective.start_at(objective.join(*guess[:2]))
            if point.loss < objective.total_weight * np.log(self._problem.classes):
                return QuasiNewton(objective, point, self._is_hard)
        return QuasiNewton(objective, objective.start_at(objective.join(*self._constant()[:2])))

    def _by_working_sets(self, penalty: Penalty) -> LinearFit:
        """The solver works on some columns; `self._start` is the answer so far."""
        whole, limit, done = self._objective, self.iterations, 0
        current, accuracy, converged = self._start or self._constant(), self._accuracy, True
        while True:
            if self._solver is not None:
                parameters, made, converged = self._solver.minimise(penalty, accuracy, limit, self._floor)
                coefficients, done = np.zeros_like(current.coefficients), max(done + 1, made)
                coefficients[:, self._columns], intercepts = self._solver.objective.split(parameters)
                current = LinearFit(coefficients, intercepts)
            point = whole.start_at(whole.join(*current[:2]))
            score = np.abs(whole.split(point.gradient)[0]).max(axis=0)
            support = current.coefficients.any(axis=0)
            violates = (score > penalty.l1 * (1 + self._accuracy**0.5)) | support
            violates[self._columns] = False
            if (not violates.any() and accuracy == self._accuracy) or done >= limit:
                self._start = current
                return current._replace(iterations=done, converged=converged and not violates.any())
            is_near = violates.sum() <= support.sum() / 20
            accuracy = self._accuracy if is_near else max(self._accuracy, _ROUGH_ACCURACY)
            if violates.any():
                self._set_working_set(working_set(support, score, penalty.l1, len(self._columns)), current)

    def _set_working_set(self, columns: np.ndarray, current: LinearFit) -> None:
        design, part, self._columns = self._problem.design, self._objective, columns
        if len(columns) < design.shape[1]:
            part = LogisticObjective(self._problem._replace(design=design.take_columns(columns)), self._threads)
        start = part.at(part.join(current.coefficients[:, columns], current.intercepts))
        self._solver = QuasiNewton(part, start, self._solver is not None and self._solver.is_hard)

    def _unpenalised(self, solver: QuasiNewton) -> LinearFit:
        # A loss below this leaves every row on its own side, which proves the classes separable.
        objective, floor = self._objective, self._least_weight * np.log(2) / 10
        can_check = objective.size <= MOST_HESSIAN_PARAMETERS
        accuracy = _CHECKED_ACCURACY if can_check else self._accuracy
        parameters, iterations, converged = solver.minimise(Penalty(0, 0), accuracy, self.iterations, floor)
        fit = LinearFit(*objective.split(parameters), is_separable=solver.point.loss < floor)
        if converged and can_check and not fit.is_separable:
            fit = check_separation(objective, parameters, self._threads)
        return fit._replace(iterations=iterations, converged=converged, means=objective.means + self._offsets)

    @one_blas_thread()
    def fit(self, penalty: Penalty) -> LinearFit:
        (rows, columns), limits = self._problem.design.shape, (self._accuracy, self.iterations, self._floor)
        if penalty.l1 and columns >= _WORKING_SETS_FROM_COLUMNS and rows < 20 * columns:
            fit = self._by_working_sets(penalty)
        elif penalty.l2 and not penalty.l1 and is_small(self._problem):
            fit = self._newton.minimise(penalty.l2, *limits)
        else:
            if self._solver is None or len(self._columns):
                self._solver, self._columns = self._first_solver(penalty), self._columns[:0]
            if any(penalty):
                parameters, iterations, converged = self._solver.minimise(penalty, *limits)
                fit = LinearFit(*self._objective.split(parameters), iterations, converged)
            else:
                fit = self._unpenalised(self._solver)
        coefficients, intercepts = fit.coefficients.copy(), fit.intercepts
        if len(coefficients) > 1 and not penalty.l1:
            coefficients -= coefficients.mean(axis=0)
        intercepts = intercepts - coefficients @ self._offsets
        if len(coefficients) > 1:
            intercepts -= intercepts.mean()
        return fit._replace(coefficients=coefficients, intercepts=intercepts)


class _RowSpace:
    """Under an L2 penalty the coefficients lie in the span of the rows, so a wide X can be traded for a square one.

    `problem` has the rows' coordinates in an orthonormal basis of their span, which keeps every norm.
    """

    def __init__(self, problem: LogisticProblem, threads: int) -> None:
        self._wide = DualEquations(unlabelled(problem.design, None, problem.fit_intercept), threads)
        products = self._wide.products()
        largest = products.diagonal().max()
        factor, pivots, rank, _ = lapack.dpstrf(products, tol=1e-13 * largest, lower=True)
        lower, self._pivots = np.tril(factor[:, :rank]), pivots - 1
        self._corner, self.least_l2 = lower[:rank], _LEAST_PENALTY_SHARE * largest if rank else np.inf
        self.problem = problem._replace(design=design_of(lower[np.argsort(self._pivots)] if rank else products[:, :1]))

    def lift(self, solution: LinearFit) -> LinearFit:
        dual = np.zeros((len(self._pivots), len(solution.intercepts)))
        spanning = self._pivots[: len(self._corner)]
        dual[spanning] = solve_triangular(self._corner, solution.coefficients.T, trans="T", lower=True)
        coefficients = self._wide.combine(dual).T
        return LinearFit(coefficients, solution.intercepts - coefficients @ self._wide.means, *solution[2:])


class _WidePath:
    """Chooses between X, a float32 copy of it, and the span of its rows."""

    def __init__(self, problem: LogisticProblem, options: SolverOptions, threads: int, start: LinearFit | None) -> None:
        self._problem, self._options, self._threads, self._start = problem, options, threads, start
        self._is_direct = wide_cost(*problem.design.shape) > _CHEAP_ROW_SPACE_PASSES * problem.design.read_cost

    @cached_property
    def _exact(self) -> _DirectPath:
        return _DirectPath(self._problem, self._options, self._threads, self._start)

    @cached_property
    def _direct(self) -> _DirectPath:
        """Only for a penalised fit: without a penalty, rounding errors could separate the classes."""
        if self._problem.design.read_cost < _ROUNDED_FROM_COST or self._options.tolerance < _ROUNDED_FROM_TOLERANCE:
            return self._exact
        return _DirectPath(self._problem, self._options, self._threads, self._start, may_round=True)

    @cached_property
    def _reduced(self) -> tuple[_RowSpace, _DirectPath]:
        space = _RowSpace(self._problem, self._threads)
        return space, _DirectPath(space.problem, self._options, self._threads)

    @one_blas_thread()
    def fit(self, penalty: Penalty) -> LinearFit:
        if penalty.l1 or not penalty.l2:
            return (self._direct if penalty.l1 else self._exact).fit(penalty)
        if self._is_direct:
            iterations = self._options.max_iter
            self._direct.iterations = min(iterations, _WIDE_ITERATIONS)
            fit, self._direct.iterations = self._direct.fit(penalty), iterations
            if fit.converged or iterations <= _WIDE_ITERATIONS:
                return fit
            self._is_direct = False
        space, path = self._reduced
        if penalty.l2 <= space.least_l2:
            return self._exact.fit(penalty)
        return space.lift(path.fit(penalty))


class LogisticPath:
    """One problem under one penalty after another, best from the strongest down.

    A class with no row gets no coefficients, and a probability of nearly 0.
    """

    def __init__(
        self, problem: LogisticProblem, options: SolverOptions, threads: int, start: LinearFit | None = None
    ) -> None:
        self._present = present = np.array([(problem.codes == 0).any(), problem.codes.any()])
        if problem.classes > 2:
            self._present = present = np.bincount(problem.codes, minlength=problem.classes) > 0
        if not present.all():
            problem, start = problem._replace(codes=(present.cumsum() - 1)[problem.codes], classes=present.sum()), None
        rows, self._columns = problem.design.shape
        kind = _WidePath if isinstance(problem.design, Dense) and self._columns > 2 * rows else _DirectPath
        self._path = kind(problem, options, threads, start) if problem.classes > 1 else None

    def fit(self, penalty: Penalty) -> LinearFit:
        if self._path and self._present.all():
            return self._path.fit(penalty)
        table = np.zeros((len(self._present), self._columns + 1))
        table[~self._present, -1] = _ABSENT_SCORE
        fit = self._path.fit(penalty) if self._path else LinearFit(table[:1, :-1], np.zeros(1))
        found = np.column_stack(fit[:2])
        table[self._present] = found * [[-0.5], [0.5]] if self._present.sum() == 2 else found
        table = np.diff(table, axis=0) if len(table) == 2 else table
        return fit._replace(coefficients=table[:, :-1], intercepts=table[:, -1], basis=None)
