"""The third step of growth: choose a node's best split from its histogram.

An offer's `gain` holds the sum of both sides' scores until `settle` turns it into the gain itself.
"""

from typing import Any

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
from foldwise.runtime.vectors import convert, lane, load, mask_bits, reinterpret, select, splat, store, total

# Levels with fewer rows at a node are too noisy to rank, and stay together on the left.
_LEVEL_ROWS = 10
# Picking out more levels than this at one node mostly fits noise.
_MAX_PICKED_LEVELS = 32
# A gain below this share of the parent's score is rounding error.
_NOISE = 1e-12
_RANKED = BINS + LANES


@kernel(inline=True)
def beats(gain: float, column: int, offer: Any) -> bool:
    """Ties go to the first column, so that the grouping of columns into tasks cannot matter."""
    return gain > offer.gain or (gain == offer.gain and column < offer.column)


@kernel(inline=True)
def _scan(terms: Terms, sums: np.ndarray, bins: int, left: Any, signs: Any, keys: Any, random: bool, plain: bool) -> Any:
    """Each lane's best score (-1 if it has none) and last bin on the left. `left` starts the running sums."""
    _, all_hessian, all_count = unpack(terms.total, terms.count_bits, terms.gradient_shift)
    best = best_rank = splat(np.float32(-1), LANES)
    best_bin = splat(np.int32(0), LANES)
    for last in range(1, bins):
        left += load(sums, last * LANES, LANES)
        units, hessian, count = unpack(left, terms.count_bits, terms.gradient_shift)
        allowed = is_large_enough(terms, hessian, count)
        allowed &= is_large_enough(terms, all_hessian - hessian, (all_count - count) & ((1 << terms.count_bits) - 1))
        if plain:
            rank = score = plain_score(terms, convert(units, np.float32), convert(hessian, np.float32))
        else:
            low, high, score = split_score(terms, convert(units, np.float32), convert(hessian, np.float32))
            allowed &= signs * (high - low) >= 0.0
            rank = convert(reinterpret(scramble(keys, last) >> 8, np.int32), np.float32) if random else score
        better = allowed & (rank > best_rank)
        best_rank, best_bin = select(better, rank, best_rank), select(better, last, best_bin)
        best = best_rank if plain else select(better, score, best)
    return best, best_bin


@kernel(inner=True)
def scan_numbers(
    rules: Any, terms: Terms, table: Table, group: int, sums: np.ndarray, allowed: np.ndarray, key: Any, offer: Any
) -> None:
    """Improve `offer` with a group's numeric columns: missing values on the right, then, if there are any, the left."""
    bins, missing = table.groups[group].bins, load(sums, 0, LANES)
    columns, signs = load(table.lane_columns, group * LANES, LANES), load(table.lane_signs, group * LANES, LANES)
    wanted = 0
    for index in range(LANES):
        if allowed[group * LANES + index] and not table.about[lane(columns, index)].categorical:
            wanted |= 1 << index
    keys = scramble(reinterpret(columns, np.uint32), derive(key, 3))
    for side in range(2):
        if not wanted:
            return
        left = missing * side
        if rules.plain:
            scores, lasts = _scan(terms, sums, bins, left, signs, keys, False, True)
        else:
            scores, lasts = _scan(terms, sums, bins, left, signs, keys, rules.random_thresholds, False)
        for index in range(LANES):
            score, column = np.float64(lane(scores, index)), lane(columns, index)
            if wanted >> index & 1 and score >= 0:
                score = from_plain(terms, score) if rules.plain else score
                if beats(score, column, offer):
                    offer.gain, offer.column, offer.bin, offer.missing_right = score, column, lane(lasts, index), not side
        wanted &= np.int64(mask_bits(missing != 0))


@kernel(inline=True)
def _rank_levels(terms: Terms, smoothing: float, sums: np.ndarray, bins: int, keys: np.ndarray) -> int:
    """Order the well-filled levels by their smoothed mean gradient into `keys[_RANKED:]`, and count them."""
    levels, mean = 0, terms.gradient / terms.hessian
    for level in range(bins):
        gradient, hessian, count = unpack(get(sums, level * LANES), terms.count_bits, terms.gradient_shift)
        bits = reinterpret(np.float32((gradient - mean * hessian) / (hessian + smoothing)), np.int32)
        # An integer that sorts as the float does, with the level in its low byte, which also breaks ties.
        put(keys, levels, (bits ^ (bits >> 31 & 0x7FFFFFFF)) & ~255 | level)
        levels += (count >= min(_LEVEL_ROWS, terms.min_rows)) | (hessian >= terms.sure_hessian)
    store(keys, levels, splat(np.int32(0x7FFFFFFF), LANES))
    for index in range(levels):
        key, smaller = get(keys, index), splat(np.int32(0), LANES)
        for other in range(0, levels, LANES):
            smaller += convert(load(keys, other, LANES) < key, np.int32)
        put(keys, _RANKED + total(smaller), key & 255)
    return levels


@kernel(inner=True)
def scan_levels(terms: Terms, smoothing: float, column: int, sums: np.ndarray, bins: int, keys: np.ndarray, offer: Any) -> None:
    """Improve `offer` by sending the highest or the lowest levels of one category column to the right."""
    levels = _rank_levels(terms, smoothing, sums, bins, keys)
    best, best_picked, best_first, best_left = -1.0, 0, 0, 0
    for descending in range(2):
        left = terms.total
        for picked in range(1, min((levels + 1) // 2, _MAX_PICKED_LEVELS) + 1):
            left -= get(sums, get(keys, _RANKED + (levels - picked if descending else picked - 1)) * LANES)
            gradient, hessian, count = unpack(left, terms.count_bits, terms.gradient_shift)
            _, right_hessian, right_count = unpack(terms.total - left, terms.count_bits, terms.gradient_shift)
            if is_large_enough(terms, hessian, count) and is_large_enough(terms, right_hessian, right_count):
                score = split_score(terms, np.float64(gradient), np.float64(hessian))[2]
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


@kernel(inner=True)
def complete(terms: Terms, sums: np.ndarray, offer: Any) -> None:
    """Give a numeric offer its left sums, and a side for values that the node never saw. `sums` starts at its lane."""
    left, missing = 0, sums[0]
    for last in range(1, offer.bin + 1):
        left += get(sums, last * LANES)
    if not missing:
        offer.missing_right = 2 * unpack(left, terms.count_bits, terms.gradient_shift)[1] < terms.hessian
    elif not offer.missing_right:
        left += missing
    elif left + missing == terms.total:
        offer.bin = BINS - 1
    offer.left = left


@kernel(inline=True)
def settle(rules: Any, progress: Any, terms: Terms, split: Any) -> float:
    """Set the winning offer's gain in the loss's own units (0 if it is not worth taking); give the values' midpoint."""
    gradient, hessian, _ = unpack(split.left, terms.count_bits, terms.gradient_shift)
    low, high, score = split_score(terms, np.float64(gradient), np.float64(hessian))
    parent, unit = side_score(terms, terms.gradient, terms.hessian)[1], value_unit(rules, progress)
    gain = (score - parent) / (unit * rules.gradient_unit * progress.gradient_scale)
    split.gain = gain if score - parent > _NOISE * abs(parent) and gain > rules.min_gain else 0.0
    return (low + high) / 2 / unit
