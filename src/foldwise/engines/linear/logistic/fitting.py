"""From rows and labels to coefficients, by way of the form of the problem that is cheapest to solve."""

from functools import cached_property

import numpy as np

from foldwise.engines.linear.design import Dense
from foldwise.engines.linear.logistic.objective import Labelled, Penalty
from foldwise.engines.linear.logistic.path import LogisticFit, Path
from foldwise.engines.linear.logistic.row_space import RowSpace
from foldwise.engines.linear.wide import wide_cost
from foldwise.models.linear import Solution
from foldwise.runtime.blas import one_blas_thread

# A wide table moves to the span of its rows at once if that costs fewer passes than this, and else if it proves hard.
_CHEAP_ROW_SPACE_PASSES = 25
_WIDE_ITERATIONS = 10
# Its many passes wait on memory from this cost, and so read a float32 copy, if the tolerance is at least this.
_ROUNDED_FROM_COST, _ROUNDED_FROM_TOLERANCE = 600_000, 1e-5
_ABSENT_SCORE = -40.0


def penalty_of(inverse_strength: float, l1_ratio: float) -> Penalty:
    return Penalty(l1_ratio / inverse_strength, (1 - l1_ratio) / inverse_strength)


class _WidePath:
    def __init__(
        self, problem: Labelled, tolerance: float, iterations: int, threads: int, start: Solution | None
    ) -> None:
        self._problem, self._options, self._start = problem, (tolerance, iterations, threads), start
        self._is_direct = wide_cost(*problem.design.shape) > _CHEAP_ROW_SPACE_PASSES * problem.design.read_cost

    @cached_property
    def _exact(self) -> Path:
        return Path(self._problem, *self._options, self._start)

    @cached_property
    def _direct(self) -> Path:
        """Only for a penalised fit: without a penalty, rounding errors could separate the classes."""
        is_worth = self._problem.design.read_cost >= _ROUNDED_FROM_COST and self._options[0] >= _ROUNDED_FROM_TOLERANCE
        return Path(self._problem, *self._options, self._start, rounds=True) if is_worth else self._exact

    @cached_property
    def _reduced(self) -> tuple[RowSpace, Path]:
        space = RowSpace(self._problem, self._options[2])
        return space, Path(space.problem, *self._options)

    @one_blas_thread()
    def fit(self, penalty: Penalty) -> LogisticFit:
        if penalty.l1 or not penalty.l2:
            return (self._direct if penalty.l1 else self._exact).fit(penalty)
        if self._is_direct:
            iterations = self._options[1]
            self._direct.iterations = min(iterations, _WIDE_ITERATIONS)
            fit, self._direct.iterations = self._direct.fit(penalty), iterations
            if fit.solution.converged or iterations <= _WIDE_ITERATIONS:
                return fit
            self._is_direct = False
        space, path = self._reduced
        if penalty.l2 <= space.least_l2:
            return self._exact.fit(penalty)
        return LogisticFit(space.lift(path.fit(penalty).solution))


class LogisticPath:
    """One problem under one penalty after another, best from the strongest down.

    A class with no row gets no coefficients, and a probability of nearly 0.
    """

    def __init__(
        self, problem: Labelled, tolerance: float, iterations: int, threads: int, start: Solution | None = None
    ) -> None:
        self._present = present = np.array([(problem.codes == 0).any(), problem.codes.any()])
        if problem.classes > 2:
            self._present = present = np.bincount(problem.codes, minlength=problem.classes) > 0
        if not present.all():
            problem, start = problem._replace(codes=(present.cumsum() - 1)[problem.codes], classes=present.sum()), None
        rows, self._columns = problem.design.shape
        kind = _WidePath if isinstance(problem.design, Dense) and self._columns > 2 * rows else Path
        self._path = kind(problem, tolerance, iterations, threads, start) if problem.classes > 1 else None

    def fit(self, penalty: Penalty) -> LogisticFit:
        if self._path and self._present.all():
            return self._path.fit(penalty)
        table = np.zeros((len(self._present), self._columns + 1))
        table[~self._present, -1] = _ABSENT_SCORE
        fit = self._path.fit(penalty) if self._path else LogisticFit(Solution(table[:1, :-1], np.zeros(1)))
        found = np.column_stack(fit.solution[:2])
        table[self._present] = found * [[-0.5], [0.5]] if self._present.sum() == 2 else found
        table = np.diff(table, axis=0) if len(table) == 2 else table
        return LogisticFit(Solution(table[:, :-1], table[:, -1], *fit.solution[2:]), fit.is_separable)
