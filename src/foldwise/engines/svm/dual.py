"""The dual solver of kernel SVMs: decomposition into working sets, with shrinking. See `smo.py` for the problem.

Each outer iteration solves a working set's subproblem, and takes its net change off every row's residual. Once many
rows have settled at a bound, the active ones are solved as a smaller problem. Each C warm-starts from the one before.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from foldwise.annotations import MatrixLike
from foldwise.engines.svm import kernel_cache, smo
from foldwise.engines.svm.kernel_cache import KernelValues
from foldwise.engines.svm.kernel_functions import AnyKernel, PairwiseKernel, check_range
from foldwise.models.svm.kernel_function import KernelFunction
from foldwise.models.svm.tiles import MOST_LANES
from foldwise.runtime.kernels import aligned_zeros

_ROUNDING = 4 * np.finfo(np.float64).eps
_SHRINK_AT_SHARE = 0.5
_SHRUNK_GAP = 0.02
# float32 serves if the table is large enough to gain, and its errors stay well inside the tolerance.
_FLOAT32_FROM_ROWS = 600
_FLOAT32_FROM_TOLERANCE = 1e-4
_MAX_FLOAT32_ERROR = 1e-4
_MAX_FLOAT32_VALUE = 1e9
# Scaled up further, a start would leave more rounding in the residuals than the solution's own multipliers do.
_MAX_RESCALING = 16
_FLOAT32_ROUNDING = 2.0**-24


@dataclass(frozen=True)
class SmoOptions:
    tolerance: float = 1e-3
    cache_bytes: int = 200 << 20
    max_steps: int = 2**62
    shrinking: bool = True


def _state_of(known: list[np.ndarray], epsilon: float) -> smo.DualState:
    """From the multipliers, the residuals and the two bounds."""
    vectors = aligned_zeros((6, -(-len(known[0]) // MOST_LANES) * MOST_LANES), np.float64)
    vectors[:4, : len(known[0])] = known
    state = smo.DualState._make([*vectors, float(epsilon)])
    smo.set_slopes(state)
    return state


class _Decomposition:
    """The outer loop. It counts the SMO steps of a problem and of its shrunk forms."""

    def __init__(self, options: SmoOptions) -> None:
        self._options, self.steps = options, 0

    def solve(self, cache: KernelValues, state: smo.DualState, tolerance: float) -> bool:
        """Close the KKT gap to `tolerance`. False if the steps run out, or rounding stops all progress."""
        options, may_shrink = self._options, False
        while True:
            max_gain, min_cost, active = smo.kkt_gap(state)
            gap = max_gain - min_cost
            if gap <= tolerance:
                return True
            if self.steps >= options.max_steps or not gap > _ROUNDING * (abs(max_gain) + state.epsilon):
                return False
            if may_shrink and active < _SHRINK_AT_SHARE * cache.rows:
                is_active = (state.residuals + state.rise >= min_cost) | (state.residuals + state.fall <= max_gain)
                self._shrink(cache, state, is_active[: cache.rows], max(tolerance, _SHRUNK_GAP * gap))
                may_shrink = False
                continue
            count, local = cache.select(state), max(options.tolerance / 2, gap * cache.inner_tolerance)
            allowed = min(cache.inner_steps, options.max_steps - self.steps)
            self.steps += smo.solve_subproblem(state, cache.working, count, (max_gain + min_cost) / 2, local, allowed)
            if not cache.update_residuals(state):
                return False
            may_shrink = options.shrinking and cache.shrinking

    def _shrink(self, cache: KernelValues, state: smo.DualState, is_active: np.ndarray, tolerance: float) -> None:
        chosen, others = np.flatnonzero(is_active), np.flatnonzero(~is_active)
        shrunk = _state_of([vector[chosen] for vector in state[:4]], state.epsilon)
        self.solve(cache.shrunk(chosen), shrunk, tolerance)
        change = state.multipliers[chosen] - shrunk.multipliers[: len(chosen)]
        state.multipliers[chosen], state.residuals[chosen] = (vector[: len(chosen)] for vector in shrunk[:2])
        smo.set_slopes(state)
        state.residuals[others] += cache.sums(chosen[change != 0], change[change != 0], others)


class DualProblem(NamedTuple):
    target: np.ndarray
    low: np.ndarray
    high: np.ndarray
    epsilon: float = 0.0


class DualSolution(NamedTuple):
    multipliers: np.ndarray
    intercept: float
    steps: int
    converged: bool
    float32_suffices: bool
    squared_norm: float  # βᵀKβ


def _intercept(state: smo.DualState) -> float:
    """The free rows agree on it. With none, it is the middle of the range that is optimal."""
    free = (state.residuals + state.rise)[state.rise == state.fall]
    if len(free):
        return float(free.sum()) / len(free)
    ends = [end for end in smo.kkt_gap(state)[:2] if np.isfinite(end)]
    return float(np.mean(ends)) if ends else 0.0


def _rescaled(start: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """If most multipliers were at a smaller C's bounds, most will be at these, so all are scaled up to meet them."""
    bounds = np.where(start > 0, high, low)
    shares = np.divide(start, bounds, out=np.zeros(len(start)), where=start != 0)
    largest = shares.max()
    was_bound = shares >= largest * (1 - _ROUNDING)
    if largest * _MAX_RESCALING < 1 or 2 * np.count_nonzero(was_bound) <= np.count_nonzero(start):
        return start
    return np.where(was_bound, bounds, start / largest)


@lru_cache(maxsize=1)
def _shuffling_keys(count: int) -> np.ndarray:
    return np.random.default_rng(0).random(count)


class PathSolver:
    """Solves problems of the `chosen` rows of X, and keeps their kernel values until they prove too coarse."""

    def __init__(self, kernel: AnyKernel, X: MatrixLike, chosen: np.ndarray, options: SmoOptions, threads: int) -> None:
        # Ties go to earlier rows, which in a sorted table would all be alike.
        self._order = _shuffling_keys(X.shape[0])[: len(chosen)].argsort()
        self._kernel, self._X, self._chosen = kernel, X, chosen[self._order]
        self._options, self._threads = options, threads
        is_worthwhile = X.shape[0] >= _FLOAT32_FROM_ROWS and options.tolerance >= _FLOAT32_FROM_TOLERANCE
        self._is_float32 = isinstance(kernel, KernelFunction) and kernel.name == "rbf" and is_worthwhile
        self._cache: KernelValues | None = None
        self._shifts: np.ndarray | None = None

    def _make_cache(self, is_shared: bool) -> KernelValues:
        kernel, cache_bytes = self._kernel, self._options.cache_bytes
        if isinstance(kernel, PairwiseKernel):
            return kernel_cache.of_pairwise(kernel, self._X, self._chosen, cache_bytes, self._threads)
        rows = self._X[self._chosen]
        centre = kernel.centre(rows)
        if self._is_float32:
            prepared = kernel.prepare(rows, centre, np.float32)
            # The further a row is from the centre, the more digits of its kernel values cancel.
            self._errors = _FLOAT32_ROUNDING * (1 - prepared[:, -1].astype(np.float64))
            self._is_float32 = bool(self._errors.max() < _MAX_FLOAT32_ERROR)
        if not self._is_float32:
            prepared = kernel.prepare(rows, centre, np.float64)
            check_range(kernel, prepared)
            # Centring moves a linear SVM's intercept by the multipliers' sum of these.
            self._shifts = np.einsum("ij,j->i", prepared[:, :-1], centre) if kernel.name == "linear" else None
        del rows
        return kernel_cache.of_prepared(kernel.bind(prepared), cache_bytes, self._threads, is_shared)

    def _solve(self, problem: DualProblem, start: np.ndarray | None, is_shared: bool) -> DualSolution:
        order, count, outer = self._order, len(self._order), _Decomposition(self._options)
        target, low, high = vectors = np.array(problem[:3]).take(order, axis=1)
        if self._is_float32 and not max(np.abs(vectors).max(), problem.epsilon) < _MAX_FLOAT32_VALUE:
            self._is_float32, self._cache = False, None
        multipliers = np.zeros(count) if start is None else _rescaled(start[order], low, high)
        while True:
            cache = self._cache = self._cache or self._make_cache(is_shared)
            residuals, support = target, multipliers.nonzero()[0]
            if len(support):
                residuals = target - cache.sums(support, multipliers[support], np.arange(count))
            state = _state_of([multipliers, residuals, low, high], problem.epsilon)
            converged = outer.solve(cache, state, self._options.tolerance)
            multipliers = state.multipliers[:count]
            if not self._is_float32 or np.square(multipliers * self._errors).sum() < self._options.tolerance**2:
                break
            self._is_float32, self._cache = False, None
        intercept = _intercept(state)
        if self._shifts is not None:
            intercept -= float((multipliers * self._shifts).sum())
        squared_norm, restored = float((multipliers * (target - state.residuals[:count])).sum()), np.empty(count)
        restored[order] = multipliers
        return DualSolution(restored, intercept, outer.steps, converged, self._is_float32, squared_norm)

    def solve(self, problems: list[DualProblem]) -> list[DualSolution]:
        """The problems have ever wider bounds. Each starts from the solution before it."""
        start: DualSolution | None = None
        return [start := self._solve(one, start and start.multipliers, len(problems) > 1) for one in problems]
