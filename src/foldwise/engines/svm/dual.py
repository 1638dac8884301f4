"""The dual problem of some rows, solved for one C after another. See `smo.py` for its form."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.svm import smo, values
from foldwise.engines.svm.pairwise import Pairwise
from foldwise.engines.svm.rounds import ROUNDING, Limits, Rounds, Values, state_of
from foldwise.models.svm.similarity import KernelFunction, single_errors

# float32 serves if the table is large enough to gain, and its errors stay well inside the tolerance.
_SINGLE_FROM_ROWS = 600
_SINGLE_FROM_TOLERANCE = 1e-4
_MAX_SINGLE_ERROR = 1e-4
_MAX_SINGLE_VALUE = 1e9
# Scaled up further, a start would leave more rounding in the residuals than the solution's own multipliers do.
_MAX_RESCALING = 16


class Problem(NamedTuple):
    target: np.ndarray
    low: np.ndarray
    high: np.ndarray
    epsilon: float = 0.0


class Solution(NamedTuple):
    multipliers: np.ndarray
    intercept: float
    steps: int
    converged: bool
    single_suffices: bool
    squared_norm: float  # βᵀKβ


def _intercept(state: smo.State) -> float:
    """The free rows agree on it. With none, it is the middle of the range that is optimal."""
    free = (state.residuals + state.rise)[state.rise == state.fall]
    if len(free):
        return float(free.sum()) / len(free)
    ends = [end for end in smo.survey(state)[:2] if np.isfinite(end)]
    return float(np.mean(ends)) if ends else 0.0


def _rescaled(start: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """If most multipliers were at a smaller C's bounds, most will be at these, so all are scaled up to meet them."""
    bounds = np.where(start > 0, high, low)
    shares = np.divide(start, bounds, out=np.zeros(len(start)), where=start != 0)
    largest = shares.max()
    was_bound = shares >= largest * (1 - ROUNDING)
    if largest * _MAX_RESCALING < 1 or 2 * np.count_nonzero(was_bound) <= np.count_nonzero(start):
        return start
    return np.where(was_bound, bounds, start / largest)


@lru_cache(maxsize=1)
def _shuffling_keys(count: int) -> np.ndarray:
    return np.random.default_rng(0).random(count)


class _Solver:
    """Keeps the kernel values from one problem to the next, until they prove too coarse."""

    def __init__(
        self,
        kernel: KernelFunction | Pairwise,
        table: Any,
        chosen: np.ndarray,
        limits: Limits,
        threads: int,
        is_shared: bool,
    ) -> None:
        # Ties go to earlier rows, which in a sorted table would all be alike.
        self._order = _shuffling_keys(table.shape[0])[: len(chosen)].argsort()
        self._kernel, self._table, self._chosen = kernel, table, chosen[self._order]
        self._limits, self._threads, self._is_shared = limits, threads, is_shared
        is_worthwhile = table.shape[0] >= _SINGLE_FROM_ROWS and limits.tolerance >= _SINGLE_FROM_TOLERANCE
        self._is_single = isinstance(kernel, KernelFunction) and kernel.name == "rbf" and is_worthwhile
        self._values: Values | None = None
        self._shifts: np.ndarray | None = None

    def _make_values(self) -> Values:
        kernel, cache_bytes = self._kernel, self._limits.cache_bytes
        if isinstance(kernel, Pairwise):
            return values.of_pairwise(kernel, self._table, self._chosen, cache_bytes, self._threads)
        rows = self._table[self._chosen]
        centre = kernel.centre(rows)
        if self._is_single:
            prepared = kernel.prepare(rows, centre, np.float32)
            self._errors = single_errors(prepared)
            self._is_single = bool(self._errors.max() < _MAX_SINGLE_ERROR)
        if not self._is_single:
            prepared = kernel.prepare(rows, centre, np.float64)
            kernel.check_range(prepared)
            # Centring moves a linear machine's intercept by the multipliers' sum of these.
            self._shifts = np.einsum("ij,j->i", prepared[:, :-1], centre) if kernel.name == "linear" else None
        del rows
        return values.of_prepared(kernel.form, prepared, cache_bytes, self._threads, self._is_shared)

    def _descend(self, rounds: Rounds, problem: Problem, multipliers: np.ndarray) -> tuple[smo.State, bool]:
        self._values = self._values or self._make_values()
        residuals, support = problem.target, multipliers.nonzero()[0]
        if len(support):
            residuals = residuals - self._values.sums(support, multipliers[support], np.arange(len(multipliers)))
        state = state_of([multipliers, residuals, problem.low, problem.high], problem.epsilon)
        return state, rounds.solve(self._values, state, self._limits.tolerance)

    def solve(self, problem: Problem, start: np.ndarray | None) -> Solution:
        order, count, rounds = self._order, len(self._order), Rounds(self._limits)
        target, low, high = vectors = np.array(problem[:3]).take(order, axis=1)
        problem = Problem(target, low, high, problem.epsilon)
        if self._is_single and not max(np.abs(vectors).max(), problem.epsilon) < _MAX_SINGLE_VALUE:
            self._is_single, self._values = False, None
        multipliers = np.zeros(count) if start is None else _rescaled(start[order], low, high)
        while True:
            state, converged = self._descend(rounds, problem, multipliers)
            multipliers = state.multipliers[:count]
            if not self._is_single or np.square(multipliers * self._errors).sum() < self._limits.tolerance**2:
                break
            self._is_single, self._values = False, None
        intercept = _intercept(state)
        if self._shifts is not None:
            intercept -= float((multipliers * self._shifts).sum())
        squared_norm, restored = float((multipliers * (target - state.residuals[:count])).sum()), np.empty(count)
        restored[order] = multipliers
        return Solution(restored, intercept, rounds.steps, converged, self._is_single, squared_norm)


def solve(
    kernel: KernelFunction | Pairwise,
    table: Any,
    chosen: np.ndarray,
    problems: list[Problem],
    limits: Limits,
    threads: int,
) -> list[Solution]:
    """Problems of the `chosen` rows of a table, with ever wider bounds. Each starts from the solution before it."""
    solver = _Solver(kernel, table, chosen, limits, threads, len(problems) > 1)
    start: Solution | None = None
    return [start := solver.solve(problem, start and start.multipliers) for problem in problems]
