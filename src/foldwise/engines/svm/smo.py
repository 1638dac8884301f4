"""Sequential minimal optimisation (SMO) on a working set of rows.

C-SVC and ε-SVR are one dual problem. Each row has a signed multiplier β between `low` and `high`, and

    minimise ½·βᵀKβ - targetᵀβ + ε·Σ|β|   subject to Σβ = 0.

With the residual r = target - Kβ, raising a β *gains* r + rise and lowering it *costs* r + fall, where rise and fall
are ∓ε, or ∓∞ at a bound. The *KKT gap* is the largest gain less the smallest cost (LIBSVM's m - M), and is not
positive at the optimum. A row is *free* if its β is at no bound. Pairs are selected by second-order information (WSS 2
of Fan, Chen and Lin, 2005).
"""

from typing import NamedTuple

import numpy as np

from foldwise.annotations import Vector
from foldwise.models.svm.tiles import GROUP, LINE_BYTES, RowBatch, line
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.shortlist import NO_ROW, push_if_smaller
from foldwise.runtime.vectors import greatest, least, load, maximum, minimum, multiply_add, select, store

# The rows of `WorkingSet.work`.
RESIDUAL, RISE, FALL, DIAGONAL, INDEX = range(5)
_MIN_CURVATURE = 1e-12


class DualState(NamedTuple):
    """Float64 vectors, padded to whole panels with rows that cannot move."""

    multipliers: np.ndarray
    residuals: np.ndarray
    low: np.ndarray
    high: np.ndarray
    rise: np.ndarray
    fall: np.ndarray
    epsilon: float


class WorkingSet(NamedTuple):
    """The rows that one subproblem optimises, its *members*, with buffers for the solver."""

    members: np.ndarray  # (size,) int64
    previous: np.ndarray  # (size,) float64: the members' multipliers as the round began
    block: np.ndarray  # (GROUP + size, row length): their kernel values
    work: np.ndarray  # (5, row length), in the block's type
    best: np.ndarray  # (size,) float64 and
    best_rows: np.ndarray  # (size,) int64: two heaps, of the most violating rows
    is_member: np.ndarray  # (rows,) bool


class RowCache(NamedTuple):
    slots: np.ndarray  # (rows,) int64: the row of the cache that holds a row's kernel values, or 0
    free_slots: np.ndarray  # int64: how many slots are free, then those slots


@kernel(inline=True)
def _set_slopes(state: DualState, row: int) -> None:
    value, epsilon = get(state.multipliers, row), state.epsilon
    put(state.rise, row, select(value < get(state.high, row), select(value < 0, epsilon, -epsilon), -np.inf))
    put(state.fall, row, select(value > get(state.low, row), select(value > 0, -epsilon, epsilon), np.inf))


@kernel
def set_slopes(state: DualState) -> None:
    for row in range(len(state.multipliers)):
        _set_slopes(state, row)


@kernel
def kkt_gap(state: DualState) -> tuple[float, float, int]:
    """The largest gain, the smallest cost, and how many rows are active: they could be in a violating pair."""
    gains = load(state.residuals, 0, 8) + load(state.rise, 0, 8)
    costs = load(state.residuals, 0, 8) + load(state.fall, 0, 8)
    for row in range(8, len(state.residuals), 8):
        gains = maximum(gains, load(state.residuals, row, 8) + load(state.rise, row, 8))
        costs = minimum(costs, load(state.residuals, row, 8) + load(state.fall, row, 8))
    max_gain, min_cost, active = greatest(gains), least(costs), 0
    for row in range(len(state.residuals)):
        residual = get(state.residuals, row)
        active += (residual + get(state.rise, row) >= min_cost) | (residual + get(state.fall, row) <= max_gain)
    return max_gain, min_cost, active


@kernel(inline=True)
def _is_free(state: DualState, row: int) -> bool:
    return get(state.rise, row) == get(state.fall, row)


@kernel
def select_working_set(state: DualState, working: WorkingSet, count: int, keep: int) -> int:
    """Keep up to `keep` of the newest free members, which stops zigzags, and add the rows of best gain and cost."""
    members, is_member, kept = working.members, working.is_member, 0
    for index in range(count - 1, -1, -1):
        is_member[members[index]] = kept < keep and _is_free(state, members[index])
        kept += is_member[members[index]]
    kept = 0
    for index in range(count):
        members[kept] = members[index]
        kept += is_member[members[index]]
    side = (len(members) - kept) // 2
    for index in range(2 * side):
        working.best[index], working.best_rows[index] = np.finfo(np.float64).max, NO_ROW
    for row in range(len(is_member)):
        if not get(is_member, row):
            residual = get(state.residuals, row)
            push_if_smaller(working.best, working.best_rows, 0, side, -residual - get(state.rise, row), row)
            push_if_smaller(working.best, working.best_rows, side, side, residual + get(state.fall, row), row)
    for index in range(2 * side):
        row = working.best_rows[index]
        if row != NO_ROW and not is_member[row]:
            members[kept], is_member[row] = row, True
            kept += 1
    return kept


@kernel(inline=True)
def _argmax(values: Vector, indices: Vector) -> tuple[float, np.int64]:
    best = greatest(values)
    return best, np.int64(least(select(values == best, indices, 1e9)))


@kernel(inline=True)
def _update_and_select_first(
    working: WorkingSet, length: int, raised: int, lowered: int, step: float
) -> tuple[float, int]:
    """Take a step's effect off the residuals; give the largest gain and its index."""
    work, block, stride = working.work, working.block, working.work.shape[1]
    indices = line(work, INDEX * stride)
    best = indices - np.inf
    for index in range(0, length, LINE_BYTES // work.itemsize):
        change = line(block, (GROUP + lowered) * stride + index) - line(block, (GROUP + raised) * stride + index)
        residuals = multiply_add(change, step, line(work, index))
        store(work, index, residuals)
        gains = residuals + line(work, RISE * stride + index)
        indices, best = select(gains > best, line(work, INDEX * stride + index), indices), maximum(gains, best)
    return _argmax(best, indices)


@kernel(inline=True)
def _select_second(working: WorkingSet, length: int, raised: int, max_gain: float) -> tuple[int, float]:
    """The index whose lowering improves the objective most, and the gap."""
    work, stride = working.work, working.work.shape[1]
    indices, own = line(work, INDEX * stride), get(work, DIAGONAL * stride + raised)
    best = widest = indices * 0.0
    for index in range(0, length, LINE_BYTES // work.itemsize):
        gaps = maximum(max_gain - (line(work, index) + line(work, FALL * stride + index)), 0.0)
        values = line(working.block, (GROUP + raised) * stride + index)
        curvatures = multiply_add(values, -2.0, line(work, DIAGONAL * stride + index) + own)
        decreases = gaps * gaps / maximum(curvatures, _MIN_CURVATURE)
        indices, best = select(decreases > best, line(work, INDEX * stride + index), indices), maximum(decreases, best)
        widest = maximum(gaps, widest)
    return _argmax(best, indices)[1], greatest(widest)


@kernel(inline=True)
def _update_pair(state: DualState, working: WorkingSet, raised: int, lowered: int, max_gain: float) -> float:
    """Move a pair to its best point short of a bound or of zero, where the slope changes."""
    work, up, down = working.work, working.members[raised], working.members[lowered]
    curvature = work[DIAGONAL, raised] + work[DIAGONAL, lowered] - 2 * working.block[GROUP + raised, lowered]
    upper, lower = get(state.multipliers, up), get(state.multipliers, down)
    ceiling, floor = select(upper < 0, 0.0, get(state.high, up)), select(lower > 0, 0.0, get(state.low, down))
    step = (max_gain - (work[RESIDUAL, lowered] + work[FALL, lowered])) / max(curvature, _MIN_CURVATURE)
    step = min(step, ceiling - upper, lower - floor)
    put(state.multipliers, up, select(step == ceiling - upper, ceiling, min(upper + step, ceiling)))
    put(state.multipliers, down, select(step == lower - floor, floor, max(lower - step, floor)))
    for index, row in ((raised, up), (lowered, down)):
        _set_slopes(state, row)
        work[RISE, index], work[FALL, index] = get(state.rise, row), get(state.fall, row)
    return step


@kernel
def solve_subproblem(
    state: DualState, working: WorkingSet, count: int, middle: float, tolerance: float, max_steps: int
) -> int:
    """Step until the members' gap is within `tolerance`, and give the number of steps.

    The state's residuals are left as they were. The working set's are taken from `middle`, which keeps their digits.
    """
    work, lanes = working.work, LINE_BYTES // working.work.itemsize
    length = (count + lanes - 1) // lanes * lanes
    for index in range(length):
        work[RESIDUAL, index], work[RISE, index], work[FALL, index], work[INDEX, index] = 0, -np.inf, np.inf, index
    for index in range(count):
        row = working.members[index]
        working.previous[index] = state.multipliers[row]
        work[RESIDUAL, index] = state.residuals[row] - middle
        work[DIAGONAL, index] = working.block[GROUP + index, index]
        work[RISE, index], work[FALL, index] = state.rise[row], state.fall[row]
    raised, lowered, step = 0, 0, 0.0
    for steps in range(max_steps):
        max_gain, raised = _update_and_select_first(working, length, raised, lowered, step)
        lowered, gap = _select_second(working, length, raised, max_gain)
        if not gap > tolerance:
            return steps
        step = _update_pair(state, working, raised, lowered, max_gain)
    return max_steps


@kernel
def reserve_slots(members: np.ndarray, cache: RowCache, sources: RowBatch) -> int:
    """Give every member a slot, in a cache with room for all rows; list those that had none, and give how many."""
    uncached = 0
    for row in members:
        if not cache.slots[row]:
            cache.slots[row] = cache.free_slots[cache.free_slots[0]]
            cache.free_slots[0] -= 1
            sources.rows[uncached], sources.slots[uncached] = row, cache.slots[row]
            uncached += 1
    return uncached


@kernel
def copy_block(members: np.ndarray, slots: np.ndarray, cached: np.ndarray, block: np.ndarray) -> None:
    """The values among the members, from their `slots` of `cached`."""
    for index in range(len(members)):
        source, to = slots[index] * cached.shape[1], (GROUP + index) * block.shape[1]
        for other in range(len(members)):
            put(block, to + other, get(cached, source + get(members, other)))


@kernel
def collect_changes(
    state: DualState, working: WorkingSet, count: int, cache: RowCache, keeps_all: bool, sources: RowBatch
) -> tuple[int, int]:
    """List the members that moved, those with no cached values first; give how many of those, and how many in all.

    Free rows tend to move again, so they get a slot while there is one, and give it up on reaching a bound.
    """
    moved = uncached = 0
    for is_cached in (False, True):
        for index in range(count):
            row = working.members[index]
            change = working.previous[index] - state.multipliers[row]
            if change == 0 or (cache.slots[row] > 0) != is_cached:
                continue
            working.previous[index] = state.multipliers[row]
            is_wanted = keeps_all or _is_free(state, row)
            if is_wanted and not is_cached and cache.free_slots[0]:
                cache.slots[row] = cache.free_slots[cache.free_slots[0]]
                cache.free_slots[0] -= 1
            sources.rows[moved], sources.slots[moved], sources.weights[moved, 0] = row, cache.slots[row], change
            moved, uncached = moved + 1, uncached + 1 - is_cached
            if is_cached and not is_wanted:
                cache.free_slots[0] += 1
                cache.free_slots[cache.free_slots[0]], cache.slots[row] = cache.slots[row], 0
    return uncached, moved
