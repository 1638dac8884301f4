"""The dual solver: rounds on a small working set, whose net change is then taken off every row's residual.

Once many rows have settled, the rest are copied out and solved as a smaller problem. All the kernel values that are
kept, a working set's and the cached rows, fit in `Limits.cache_bytes`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.svm import smo, tiles
from foldwise.engines.svm.similarity import Form, Kernel, single_errors
from foldwise.engines.svm.tiles import GROUP, Sources
from foldwise.runtime.kernels import aligned_zeros

_MEMBERS = 256
_MIN_MEMBERS = 16
_ROUND_GAP = 0.1  # A round ends when its members' gap is this share of the whole gap,
_LONE_ROUND_GAP = 1e-3  # or this, if every row is a member.
_STEPS_PER_MEMBER = 400
_SHRINK_AT_SHARE = 0.5
_SHRUNK_GAP = 0.02
_CACHE_FROM_COLUMNS = 12
_KEEP_ALL_FROM_COLUMNS = 64
# float32 serves if the table is large enough to gain, and its errors stay well inside the tolerance.
_SINGLE_FROM_ROWS = 600
_SINGLE_FROM_TOLERANCE = 1e-4
_MAX_SINGLE_ERROR = 1e-4
_MAX_SINGLE_VALUE = 1e9
_ROUNDING = 4 * np.finfo(np.float64).eps
_PADDING = 16
# Scaled up further, a start would leave more rounding in the residuals than the solution's own multipliers do.
_MAX_RESCALING = 16


@dataclass(frozen=True)
class Limits:
    tolerance: float = 1e-3
    cache_bytes: int = 200 << 20
    max_steps: int = 2**62
    shrinks: bool = True


class Problem(NamedTuple):
    """See `smo.py`."""

    rows: np.ndarray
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


def _state(known: list[np.ndarray], epsilon: float) -> smo.State:
    """From the multipliers, the residuals and the two bounds."""
    vectors = aligned_zeros((6, -(-len(known[0]) // _PADDING) * _PADDING), np.float64)
    vectors[:4, : len(known[0])] = known
    state = smo.State(*vectors, float(epsilon))  # type: ignore[call-arg]
    smo.set_slopes(state)
    return state


def bytes_wanted(rows: int, columns: int) -> int:
    """The most that a problem can use for kernel values."""
    cached = rows if columns >= _CACHE_FROM_COLUMNS else 0
    return 8 * ((GROUP + cached) * (rows + 2 * _PADDING) + (_MEMBERS + 2 * _PADDING) ** 2)


class _Solver:
    """The memory and the step count that a problem shares with its shrunken forms."""

    def __init__(self, form: Form, prepared: np.ndarray, limits: Limits, threads: int, steps: int) -> None:
        self.form, self.limits, self.threads, self.steps = form, limits, threads, steps
        rows, words = prepared.shape
        cells = limits.cache_bytes // prepared.itemsize
        size = min(_MEMBERS, 2 * rows, max(_MIN_MEMBERS, int((cells / 2) ** 0.5)))
        self.member_panels = tiles.to_panels(prepared, np.zeros(size, np.int64))
        length = tiles.row_length(self.member_panels)
        self.block = aligned_zeros((GROUP + size, length), prepared.dtype)
        self.work = aligned_zeros((5, length), prepared.dtype)
        self.block_slots, self.no_weights = np.arange(GROUP, GROUP + size, dtype=np.int64), np.empty((size, 0))
        self.moved = tiles.unstored(np.empty(size, np.int64), np.empty((size, 1)))
        padded = rows + 2 * _PADDING
        cached = min(rows * padded, cells - self.block.size) if words > _CACHE_FROM_COLUMNS and rows > size else 0
        # Pages that no row is stored in are never touched.
        memory = np.empty(max(cached, 0) + GROUP * padded + _PADDING, prepared.dtype)
        self.memory = memory[-memory.ctypes.data % tiles.LINE_BYTES // memory.itemsize :]

    def solve(self, prepared: np.ndarray, state: smo.State, tolerance: float) -> bool:
        """Close the gap to `tolerance`. False if the steps run out, or rounding stops all progress."""
        rows, size, panels = len(prepared), len(self.block_slots), tiles.to_panels(prepared)
        members, best_rows = np.empty((2, size), np.int64)
        bench = smo.Bench(
            members, np.empty(size), self.block, self.work, np.empty(size), best_rows, np.zeros(rows, bool)
        )
        memory, cache = self._empty_cache(rows, panels)
        count, may_shrink = 0, False
        while True:
            top, bottom, unsettled = smo.survey(state)
            gap = top - bottom
            if gap <= tolerance:
                return True
            if self.steps >= self.limits.max_steps or not gap > _ROUNDING * (abs(top) + state.epsilon):
                return False
            if may_shrink and unsettled < _SHRINK_AT_SHARE * rows:
                self._shrink(prepared, state, top, bottom, max(tolerance, _SHRUNK_GAP * gap))
                (memory, cache), may_shrink = self._empty_cache(rows, panels), False
                continue
            count = smo.choose(state, bench, count, size // 2)
            if keeps_all := prepared.shape[1] > _KEEP_ALL_FROM_COLUMNS and len(memory) == GROUP + rows:
                self._copy_block(prepared, panels, members[:count], memory, cache)
            else:
                self._fill_block(prepared, members[:count])
            local = max(self.limits.tolerance / 2, gap * (_ROUND_GAP if rows > size else _LONE_ROUND_GAP))
            allowed = min(_STEPS_PER_MEMBER * size, self.limits.max_steps - self.steps)
            self.steps += smo.improve(state, bench, count, (top + bottom) / 2, local, allowed)
            fresh, moved = smo.book(state, bench, count, cache, keeps_all, self.moved)
            if not moved:
                return False
            sources = Sources(self.moved.rows[:moved], self.moved.slots, self.moved.weights, fresh)
            tiles.add_sums(self.form, panels, prepared, sources, memory, state.residuals[None], self.threads)
            # Shrinking would empty a cache that is costly to fill.
            may_shrink = self.limits.shrinks and rows > size and not keeps_all

    def _empty_cache(self, rows: int, panels: np.ndarray) -> tuple[np.ndarray, smo.Cache]:
        length = tiles.row_length(panels)
        slots = min(len(self.memory) // length, GROUP + rows)
        vacant = np.arange(slots, GROUP - 1, -1, dtype=np.int64)
        vacant[0] = slots - GROUP
        return self.memory[: slots * length].reshape(slots, length), smo.Cache(np.zeros(rows, np.int64), vacant)

    def _fill_block(self, prepared: np.ndarray, members: np.ndarray) -> None:
        tiles.fill_panels(prepared, members, self.member_panels)
        panels = self.member_panels[: -(-len(members) // self.member_panels.shape[2])]
        sources = Sources(members, self.block_slots, self.no_weights, len(members))
        tiles.add_sums(self.form, panels, prepared, sources, self.block, self.no_weights[:0], self.threads)

    def _copy_block(
        self, prepared: Any, panels: Any, members: np.ndarray, memory: np.ndarray, cache: smo.Cache
    ) -> None:
        """With many columns, a kernel value is too costly to compute twice, so members get whole rows at once."""
        if fresh := smo.reserve(members, cache, self.moved):
            sources = Sources(self.moved.rows[:fresh], self.moved.slots, self.no_weights, fresh)
            tiles.add_sums(self.form, panels, prepared, sources, memory, self.no_weights[:0], self.threads)
        smo.copy_block(members, cache, memory, self.block)

    def _shrink(self, prepared: np.ndarray, state: smo.State, top: float, bottom: float, tolerance: float) -> None:
        is_open = ((state.residuals + state.rise >= bottom) | (state.residuals + state.fall <= top))[: len(prepared)]
        chosen, others = np.flatnonzero(is_open), np.flatnonzero(~is_open)
        part = _state([vector[chosen] for vector in state[:4]], state.epsilon)
        self.solve(prepared[chosen], part, tolerance)
        change = state.multipliers[chosen] - part.multipliers[: len(chosen)]
        state.multipliers[chosen], state.residuals[chosen] = (vector[: len(chosen)] for vector in part[:2])
        smo.set_slopes(state)
        sources = tiles.unstored(chosen[change != 0], change[change != 0, None])
        sums = tiles.weighted_sums(self.form, tiles.to_panels(prepared, others), prepared, sources, self.threads)
        state.residuals[others] += sums[0, : len(others)]


def _intercept(state: smo.State) -> float:
    """The free rows agree on it. With none, it is the middle of the range that is optimal."""
    is_free = state.rise == state.fall
    if is_free.any():
        return float(np.mean((state.residuals + state.rise)[is_free]))
    ends = [end for end in smo.survey(state)[:2] if np.isfinite(end)]
    return float(np.mean(ends)) if ends else 0.0


def _rescaled(start: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """If most multipliers were at a smaller C's bounds, most will be at these, so all are scaled up to meet them."""
    bounds = np.where(start > 0, high, low)
    shares = np.divide(start, bounds, out=np.zeros(len(start)), where=start != 0)
    largest = shares.max()
    was_bound = shares >= largest * (1 - _ROUNDING)
    if largest * _MAX_RESCALING < 1 or 2 * was_bound.sum() <= np.count_nonzero(start):
        return start
    return np.where(was_bound, bounds, start / largest)


def solve(
    kernel: Kernel, problem: Problem, limits: Limits, threads: int, start: Any = None, table_rows: int = 0
) -> Solution:
    """`start` is any feasible multipliers, such as a smaller C's. `table_rows` counts the rows of all pairs."""
    count, centre, steps = len(problem.rows), kernel.centre(problem.rows), 0
    # Ties go to earlier rows, which in a sorted table would all be alike.
    order = np.random.default_rng(0).permutation(count)
    rows, (target, low, high) = problem.rows, (part[order] for part in problem[1:4])
    multipliers = np.zeros(count) if start is None else _rescaled(start[order], low, high)
    is_large = max(count, table_rows) >= _SINGLE_FROM_ROWS
    is_modest = max(high.max(), np.abs(target).max(), problem.epsilon, -low.min()) < _MAX_SINGLE_VALUE
    tries_single = kernel.name == "rbf" and is_large and is_modest and limits.tolerance >= _SINGLE_FROM_TOLERANCE
    for dtype in (np.float32, np.float64)[not tries_single :]:
        prepared, is_single = kernel.prepare(rows, centre, dtype)[order], dtype == np.float32
        if not is_single:
            kernel.check_range(prepared)
        elif not single_errors(prepared).max() < _MAX_SINGLE_ERROR:
            continue
        residuals, support = target, np.flatnonzero(multipliers)
        if len(support):
            sources = tiles.unstored(support, multipliers[support, None])
            fitted = tiles.weighted_sums(kernel.form, tiles.to_panels(prepared), prepared, sources, threads)
            residuals = target - fitted[0, :count]
        state = _state([multipliers, residuals, low, high], problem.epsilon)
        solver = _Solver(kernel.form, prepared, limits, threads, steps)
        converged = solver.solve(prepared, state, limits.tolerance)
        multipliers, steps = state.multipliers[:count], solver.steps
        del solver  # Two caches must not be alive at once.
        if is_single and np.sum((multipliers * single_errors(prepared)) ** 2) < limits.tolerance**2:
            break
    intercept = _intercept(state)
    if kernel.name == "linear":
        intercept -= float(np.einsum("i,ij,j", multipliers, prepared[:, :-1], centre, optimize=True))
    squared_norm = float(np.sum(multipliers * (target - state.residuals[:count])))
    return Solution(multipliers[np.argsort(order)], intercept, steps, converged, is_single, squared_norm)
