"""The third step of growth: choose a node's best split from its histogram.

An offer's `gain` holds the sum of both sides' scores until `settle` turns it into the gain itself.
"""

from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.trees.boosting.gain import (
    Terms,
    from_plain,
    is_large_enough,
    plain_score,
    side_score,
    split_score,
    value_unit,
)
from foldwise.engines.trees.boosting.packing import unpack
from foldwise.engines.trees.boosting.state import LANES, Table
from foldwise.engines.trees.nodes import SET_BYTES
from foldwise.engines.trees.search import BINS
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import derive, scramble
from foldwise.runtime.vectors import (
    convert,
    gather,
    lane,
    load,
    load_indices,
    mask_bits,
    maximum,
    reinterpret,
    select,
    splat,
    store,
)

# Levels with fewer rows at a node are too noisy to rank, and stay together on the left.
_LEVEL_ROWS = 10
# Picking out more levels than this at one node mostly fits noise.
_MAX_PICKED_LEVELS = 32
# A gain below this share of the parent's score is rounding error.
_NOISE = 1e-12
_RANKED = BINS + LANES
# Scans: with l1, bounds or random thresholds; without them; and without them on a node whose count cannot wrap.
_GENERAL, _PLAIN, _SMALL = range(3)


class _Lanes(NamedTuple):
    """What only the general scan needs."""

    signs: Any
    keys: Any
    random: bool
    lift: float


@kernel(inline=True)
def beats(gain: float, column: int, offer: Any) -> bool:
    """Ties go to the first column, so that the grouping of columns into tasks cannot matter."""
    return gain > offer.gain or (gain == offer.gain and column < offer.column)


@kernel(inline=True)
def _rank_thresholds(
    terms: Terms, sums: np.ndarray, bins: int, left: Any, lanes: _Lanes, mode: int, ranks: np.ndarray
) -> Any:
    """Write a rank for each bin as the last on the left (0 or NaN if not allowed), and give each lane's highest.

    `left` starts the running sums. `mode` is a constant at each call, so each gets a loop of its own.
    """
    _, all_hessian, all_count = unpack(terms.total, terms.count_bits, terms.gradient_shift)
    for last in range(1, bins):
        left += load(sums, last * LANES, LANES)
        units, hessian, count = unpack(left, terms.count_bits, terms.gradient_shift)
        if mode == _SMALL:
            allowed = _is_between(count, terms.min_rows, all_count - terms.min_rows)
            allowed &= _is_between(hessian, terms.min_hessian, all_hessian - terms.min_hessian)
        else:
            allowed = is_large_enough(terms, hessian, count)
            allowed &= is_large_enough(
                terms, all_hessian - hessian, (all_count - count) & ((1 << terms.count_bits) - 1)
            )
        store(ranks, last * LANES, reinterpret(convert(units, np.float32), np.int32))
        # All bits set is a NaN.
        store(
            ranks,
            (BINS + last) * LANES,
            reinterpret(convert(hessian, np.float32), np.int32) | select(allowed, np.int32(0), -1),
        )
    # A second loop, because in one the chain of dependent steps is too long for the CPU to overlap many bins.
    best = splat(np.float32(0), LANES)
    for last in range(1, bins):
        gradients = reinterpret(load(ranks, last * LANES, LANES), np.float32)
        hessians = reinterpret(load(ranks, (BINS + last) * LANES, LANES), np.float32)
        if mode == _GENERAL:
            low, high, score = split_score(terms, gradients, hessians)
            rank = score + lanes.lift
            if lanes.random:
                rank = convert(reinterpret(scramble(lanes.keys, last) >> 8, np.int32) + 1, np.float32)
            rank = select((lanes.signs * (high - low) >= 0.0) & (hessians > 0.0), rank, 0.0)
        else:
            rank = plain_score(terms, gradients, hessians)
        store(ranks, last * LANES, reinterpret(rank, np.int32))
        best = maximum(rank, best)
    return best


@kernel(inline=True)
def _is_between(values: Any, low: int, high: int) -> Any:
    """One addition and one signed comparison, for int32 lanes and `low <= high`."""
    return values + (-(2**31) - low) < high - low + 1 - 2**31


@kernel(inline=True)
def _find_rank(sums: np.ndarray, ranks: np.ndarray, index: int, rank: Any) -> tuple[int, int]:
    """The first bin of a lane that has `rank`, and the sums of bins 1 to it."""
    last, left = 1, get(sums, LANES + index)
    while get(ranks, last * LANES + index) != reinterpret(rank, np.int32):
        last += 1
        left += get(sums, last * LANES + index)
    return last, left


@kernel(inner=True)
def scan_numbers(
    rules: Any,
    terms: Terms,
    table: Table,
    group: int,
    sums: np.ndarray,
    allowed: np.ndarray,
    node: Any,
    ranks: np.ndarray,
    offer: Any,
) -> None:
    """Improve `offer` with a group's numeric columns: missing values on the right, then, if there are any, the left."""
    bins, missing = table.groups[group].bins, load(sums, 0, LANES)
    columns, signs = load(table.lane_columns, group * LANES, LANES), load(table.lane_signs, group * LANES, LANES)
    wanted = np.int64(0)
    for index in range(LANES * (terms.hessian >= 2 * terms.min_hessian)):
        if allowed[group * LANES + index] and not table.about[lane(columns, index)].categorical:
            wanted |= 1 << index
    # Bounds can make a score negative, and a rank must be positive.
    lift = -min(side_score(terms, terms.gradient, terms.hessian)[1], 0.0)
    lanes = _Lanes(signs, scramble(reinterpret(columns, np.uint32), derive(node.key, 3)), rules.random_thresholds, lift)
    for missing_left in range(2):
        if not wanted:
            return
        if not rules.plain:
            best = _rank_thresholds(terms, sums, bins, missing * missing_left, lanes, _GENERAL, ranks)
        elif node.rows >> terms.count_bits:
            best = _rank_thresholds(terms, sums, bins, missing * missing_left, lanes, _PLAIN, ranks)
        else:
            best = _rank_thresholds(terms, sums, bins, missing * missing_left, lanes, _SMALL, ranks)
        wanted_lanes, winner = wanted & np.int64(mask_bits(best > 0.0)), -1
        for index in range(LANES):
            if wanted_lanes >> index & 1:
                score = from_plain(terms, lane(best, index)) if rules.plain else lane(best, index) - lift
                if rules.random_thresholds:
                    left = _find_rank(sums, ranks, index, lane(best, index))[1] + sums[index] * missing_left
                    gradient, hessian, _ = unpack(left, terms.count_bits, terms.gradient_shift)
                    score = split_score(terms, np.float64(gradient), np.float64(hessian))[2]
                if beats(score, lane(columns, index), offer):
                    offer.gain, offer.column, winner = score, lane(columns, index), index
        if winner >= 0:
            offer.bin, left = _find_rank(sums, ranks, winner, lane(best, winner))
            _route_missing(terms, left, sums[winner], missing_left, offer)
        wanted &= np.int64(mask_bits(missing != 0))


@kernel(inline=True)
def _route_missing(terms: Terms, left: int, missing: int, missing_left: int, offer: Any) -> None:
    offer.left, offer.missing_right = left + missing * missing_left, not missing_left
    if not missing:
        # The node saw no missing value, so one follows the heavier side.
        offer.missing_right = 2 * unpack(left, terms.count_bits, terms.gradient_shift)[1] < terms.hessian
    elif left + missing == terms.total:
        # Only missing values went right, so every number goes left, however large.
        offer.bin = BINS - 1


@kernel(inline=True)
def _rank_levels(terms: Terms, smoothing: float, sums: np.ndarray, bins: int, keys: np.ndarray) -> int:
    """Order the well-filled levels by their smoothed mean gradient into `keys[_RANKED:]`, and count them."""
    levels, mean = 0, np.float32(terms.gradient / terms.hessian)
    for level in range(bins):
        _, hessian, count = unpack(get(sums, level * LANES), terms.count_bits, terms.gradient_shift)
        put(keys, levels, level)
        levels += (count >= min(_LEVEL_ROWS, terms.min_rows)) | (hessian >= terms.sure_hessian)
    store(keys, levels, splat(np.int32(0), LANES))
    for first in range(0, levels, LANES):
        words = gather(sums, 0, load_indices(keys, first, LANES), LANES)
        gradients, hessians, _ = unpack(words, terms.count_bits, terms.gradient_shift)
        surplus = convert(gradients, np.float32) - mean * convert(hessians, np.float32)
        bits = reinterpret(surplus / (convert(hessians, np.float32) + smoothing), np.int32)
        # An integer that sorts as the float does, with the level in its low byte, which also breaks ties.
        store(keys, first, (bits ^ (bits >> 31 & 0x7FFFFFFF)) & ~255 | load(keys, first, LANES))
    for first in range(0, levels, LANES):
        own, smaller = load(keys, first, LANES), splat(np.int32(0), LANES)
        for other in range(levels):
            smaller += convert(get(keys, other) < own, np.int32)
        store(keys, 2 * _RANKED + first, smaller)
    for index in range(levels):
        put(keys, _RANKED + get(keys, 2 * _RANKED + index), get(keys, index) & 255)
    return levels


@kernel(inner=True)
def scan_levels(
    plain: bool, terms: Terms, smoothing: float, column: int, sums: np.ndarray, bins: int, keys: np.ndarray, offer: Any
) -> None:
    """Improve `offer` by sending the highest or the lowest levels of one category column to the right."""
    levels = _rank_levels(terms, smoothing, sums, bins, keys)
    best, best_picked, best_first, best_left = -np.inf, 0, 0, 0
    for descending in range(2):
        left = terms.total
        for picked in range(1, min((levels + 1) // 2, _MAX_PICKED_LEVELS) + 1):
            left -= get(sums, get(keys, _RANKED + (levels - picked if descending else picked - 1)) * LANES)
            gradient, hessian, count = unpack(left, terms.count_bits, terms.gradient_shift)
            _, right_hessian, right_count = unpack(terms.total - left, terms.count_bits, terms.gradient_shift)
            if is_large_enough(terms, hessian, count) and is_large_enough(terms, right_hessian, right_count):
                sides = np.float64(gradient), np.float64(hessian)
                score = (
                    from_plain(terms, plain_score(terms, sides[0], sides[1]))
                    if plain
                    else split_score(terms, sides[0], sides[1])[2]
                )
                if score > best:
                    best, best_picked, best_first, best_left = score, picked, (levels - picked) * descending, left
    if best_picked and beats(best, column, offer):
        offer.gain, offer.column, offer.left = best, column, best_left
        # Levels that the node never saw follow the heavier side.
        unseen = 255 * (2 * unpack(best_left, terms.count_bits, terms.gradient_shift)[1] < terms.hessian)
        for byte in range(SET_BYTES):
            offer.level_set[byte] = unseen
        for level in range(bins):
            offer.level_set[level >> 3] &= ~(np.int64(get(sums, level * LANES) != 0) << (level & 7))
        for place in range(best_first, best_first + best_picked):
            level = get(keys, _RANKED + place)
            offer.level_set[level >> 3] |= 1 << (level & 7)


@kernel(inline=True)
def settle(rules: Any, progress: Any, terms: Terms, split: Any) -> float:
    """Set the winning offer's gain in the loss's own units (0 if it is not worth taking); give the values' midpoint."""
    gradient, hessian, _ = unpack(split.left, terms.count_bits, terms.gradient_shift)
    low, high, score = split_score(terms, np.float64(gradient), np.float64(hessian))
    parent, unit = side_score(terms, terms.gradient, terms.hessian)[1], value_unit(rules, progress)
    gain = (score - parent) / (unit * rules.gradient_unit * progress.gradient_scale)
    split.gain = gain if score - parent > _NOISE * abs(parent) and gain > rules.min_gain else 0.0
    return (low + high) / 2 / unit
