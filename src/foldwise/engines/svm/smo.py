"""One round of the dual solver: choose a working set, and improve it pair by pair.

Classification and regression are one problem. Each row has a signed multiplier β between `low` and `high`, and

    minimise ½·βᵀKβ - targetᵀβ + ε·Σ|β|   subject to Σβ = 0.

With the residual r = target - Kβ, raising a β gains r + rise and lowering it costs r + fall, where rise and fall are
∓ε, or ∓∞ at a bound. The *gap* is the largest gain less the smallest cost, and is not positive at the optimum. Pairs
are chosen by second-order information (Fan, Chen and Lin, 2005).
"""

from typing import Any, NamedTuple

import numpy as np

from foldwise.models.svm.tiles import GROUP, LINE_BYTES, Sources, line
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.shortlist import NO_ROW, push_if_smaller
from foldwise.runtime.vectors import greatest, least, load, maximum, minimum, multiply_add, select, store

# The rows of `Bench.work`.
RESIDUAL, RISE, FALL, DIAGONAL, PLACE = range(5)
_MIN_CURVATURE = 1e-12


class State(NamedTuple):
    """Float64 vectors, padded to whole panels with rows that cannot move."""

    multipliers: np.ndarray
    residuals: np.ndarray
    low: np.ndarray
    high: np.ndarray
    rise: np.ndarray
    fall: np.ndarray
    epsilon: float


class Bench(NamedTuple):
    """Room for a working set."""

    members: np.ndarray  # (size,) int64
    before: np.ndarray  # (size,) float64: the members' multipliers as the round began
    block: np.ndarray  # (GROUP + size, row length): their kernel values
    work: np.ndarray  # (5, row length), in the block's type
    best: np.ndarray  # (size,) float64 and
    best_rows: np.ndarray  # (size,) int64: two shortlists
    is_member: np.ndarray  # (rows,) bool


class Cache(NamedTuple):
    slots: np.ndarray  # (rows,) int64: the row of memory that holds a row's kernel values, or 0
    vacant: np.ndarray  # int64: how many slots are vacant, then those slots


@kernel(inline=True)
def _set_slopes(state: State, row: int) -> None:
    value, epsilon = get(state.multipliers, row), state.epsilon
    put(state.rise, row, select(value < get(state.high, row), select(value < 0, epsilon, -epsilon), -np.inf))
    put(state.fall, row, select(value > get(state.low, row), select(value > 0, -epsilon, epsilon), np.inf))


@kernel
def set_slopes(state: State) -> None:
    for row in range(len(state.multipliers)):
        _set_slopes(state, row)


@kernel
def survey(state: State) -> tuple[float, float, int]:
    """The largest gain, the smallest cost, and how many rows could be in a pair that improves."""
    gains = load(state.residuals, 0, 8) + load(state.rise, 0, 8)
    costs = load(state.residuals, 0, 8) + load(state.fall, 0, 8)
    for row in range(8, len(state.residuals), 8):
        gains = maximum(gains, load(state.residuals, row, 8) + load(state.rise, row, 8))
        costs = minimum(costs, load(state.residuals, row, 8) + load(state.fall, row, 8))
    top, bottom, unsettled = greatest(gains), least(costs), 0
    for row in range(len(state.residuals)):
        residual = get(state.residuals, row)
        unsettled += (residual + get(state.rise, row) >= bottom) | (residual + get(state.fall, row) <= top)
    return top, bottom, unsettled


@kernel(inline=True)
def _is_free(state: State, row: int) -> bool:
    return get(state.rise, row) == get(state.fall, row)


@kernel
def choose(state: State, bench: Bench, count: int, keep: int) -> int:
    """Keep up to `keep` of the newest free members, which stops zigzags, and add the rows of best gain and cost."""
    members, is_member, kept = bench.members, bench.is_member, 0
    for place in range(count - 1, -1, -1):
        is_member[members[place]] = kept < keep and _is_free(state, members[place])
        kept += is_member[members[place]]
    kept = 0
    for place in range(count):
        members[kept] = members[place]
        kept += is_member[members[place]]
    side = (len(members) - kept) // 2
    for place in range(2 * side):
        bench.best[place], bench.best_rows[place] = np.finfo(np.float64).max, NO_ROW
    for row in range(len(is_member)):
        if not get(is_member, row):
            residual = get(state.residuals, row)
            push_if_smaller(bench.best, bench.best_rows, 0, side, -residual - get(state.rise, row), row)
            push_if_smaller(bench.best, bench.best_rows, side, side, residual + get(state.fall, row), row)
    for place in range(2 * side):
        row = bench.best_rows[place]
        if row != NO_ROW and not is_member[row]:
            members[kept], is_member[row] = row, True
            kept += 1
    return kept


@kernel(inline=True)
def _first_best(values: Any, places: Any) -> Any:
    best = greatest(values)
    return best, np.int64(least(select(values == best, places, 1e9)))


@kernel(inline=True)
def _shift_and_pick(bench: Bench, length: int, raised: int, lowered: int, step: Any) -> Any:
    """Take a step's effect off the residuals; give the largest gain and its place."""
    work, block, stride = bench.work, bench.block, bench.work.shape[1]
    places = line(work, PLACE * stride)
    best = places - np.inf
    for place in range(0, length, LINE_BYTES // work.itemsize):
        change = line(block, (GROUP + lowered) * stride + place) - line(block, (GROUP + raised) * stride + place)
        residuals = multiply_add(change, step, line(work, place))
        store(work, place, residuals)
        gains = residuals + line(work, RISE * stride + place)
        places, best = select(gains > best, line(work, PLACE * stride + place), places), maximum(gains, best)
    return _first_best(best, places)


@kernel(inline=True)
def _pick_partner(bench: Bench, length: int, raised: int, top: Any) -> Any:
    """The place whose lowering improves the objective most, and the gap."""
    work, stride = bench.work, bench.work.shape[1]
    places, own = line(work, PLACE * stride), get(work, DIAGONAL * stride + raised)
    best = widest = places * 0.0
    for place in range(0, length, LINE_BYTES // work.itemsize):
        gaps = maximum(top - (line(work, place) + line(work, FALL * stride + place)), 0.0)
        values = line(bench.block, (GROUP + raised) * stride + place)
        curvatures = multiply_add(values, -2.0, line(work, DIAGONAL * stride + place) + own)
        merits = gaps * gaps / maximum(curvatures, _MIN_CURVATURE)
        places, best = select(merits > best, line(work, PLACE * stride + place), places), maximum(merits, best)
        widest = maximum(gaps, widest)
    return _first_best(best, places)[1], greatest(widest)


@kernel(inline=True)
def _step(state: State, bench: Bench, raised: int, lowered: int, top: float) -> float:
    """Move a pair to its best point short of a bound or of zero, where the slope changes."""
    work, up, down = bench.work, bench.members[raised], bench.members[lowered]
    curvature = work[DIAGONAL, raised] + work[DIAGONAL, lowered] - 2 * bench.block[GROUP + raised, lowered]
    upper, lower = get(state.multipliers, up), get(state.multipliers, down)
    ceiling, floor = select(upper < 0, 0.0, get(state.high, up)), select(lower > 0, 0.0, get(state.low, down))
    step = (top - (work[RESIDUAL, lowered] + work[FALL, lowered])) / max(curvature, _MIN_CURVATURE)
    step = min(step, ceiling - upper, lower - floor)
    put(state.multipliers, up, select(step == ceiling - upper, ceiling, min(upper + step, ceiling)))
    put(state.multipliers, down, select(step == lower - floor, floor, max(lower - step, floor)))
    for place, row in ((raised, up), (lowered, down)):
        _set_slopes(state, row)
        work[RISE, place], work[FALL, place] = get(state.rise, row), get(state.fall, row)
    return step


@kernel
def improve(state: State, bench: Bench, count: int, middle: float, tolerance: float, max_steps: int) -> int:
    """Step until the members' gap is within `tolerance`, and give the number of steps.

    The state's residuals are left as they were. The bench's are taken from `middle`, which keeps their digits.
    """
    work, lanes = bench.work, LINE_BYTES // bench.work.itemsize
    length = (count + lanes - 1) // lanes * lanes
    for place in range(length):
        work[RESIDUAL, place], work[RISE, place], work[FALL, place], work[PLACE, place] = 0, -np.inf, np.inf, place
    for place in range(count):
        row = bench.members[place]
        bench.before[place] = state.multipliers[row]
        work[RESIDUAL, place], work[DIAGONAL, place] = state.residuals[row] - middle, bench.block[GROUP + place, place]
        work[RISE, place], work[FALL, place] = state.rise[row], state.fall[row]
    raised, lowered, step = 0, 0, 0.0
    for steps in range(max_steps):
        top, raised = _shift_and_pick(bench, length, raised, lowered, step)
        lowered, gap = _pick_partner(bench, length, raised, top)
        if not gap > tolerance:
            return steps
        step = _step(state, bench, raised, lowered, top)
    return max_steps


@kernel
def reserve(members: np.ndarray, cache: Cache, sources: Sources) -> int:
    """Give every member a slot, in a cache with room for all rows; list those that had none, and give how many."""
    fresh = 0
    for row in members:
        if not cache.slots[row]:
            cache.slots[row] = cache.vacant[cache.vacant[0]]
            cache.vacant[0] -= 1
            sources.rows[fresh], sources.slots[fresh] = row, cache.slots[row]
            fresh += 1
    return fresh


@kernel
def copy_block(members: np.ndarray, slots: np.ndarray, memory: np.ndarray, block: np.ndarray) -> None:
    """The values among the members, from their `slots` of `memory`."""
    for place in range(len(members)):
        source, to = slots[place] * memory.shape[1], (GROUP + place) * block.shape[1]
        for other in range(len(members)):
            put(block, to + other, get(memory, source + get(members, other)))


@kernel
def book(state: State, bench: Bench, count: int, cache: Cache, keeps_all: bool, sources: Sources) -> tuple[int, int]:
    """List the members that moved, those with no cached values first; give how many of those, and how many in all.

    Free rows tend to move again, so they get a slot while there is one, and give it up on reaching a bound.
    """
    moved = fresh = 0
    for is_cached in (False, True):
        for place in range(count):
            row = bench.members[place]
            change = bench.before[place] - state.multipliers[row]
            if change == 0 or (cache.slots[row] > 0) != is_cached:
                continue
            bench.before[place] = state.multipliers[row]
            is_wanted = keeps_all or _is_free(state, row)
            if is_wanted and not is_cached and cache.vacant[0]:
                cache.slots[row] = cache.vacant[cache.vacant[0]]
                cache.vacant[0] -= 1
            sources.rows[moved], sources.slots[moved], sources.weights[moved, 0] = row, cache.slots[row], change
            moved, fresh = moved + 1, fresh + 1 - is_cached
            if is_cached and not is_wanted:
                cache.vacant[0] += 1
                cache.vacant[cache.vacant[0]], cache.slots[row] = cache.slots[row], 0
    return fresh, moved
