"""The third step of growth: find a node's best split in its histogram.

A numeric column tries every threshold, or one at random as extra trees do. A category column's levels are sorted by
mean gradient, and the highest or the lowest go right (Fisher, 1958).

`sums` is a group's histogram, `wanted` has a bit for each lane to try, and `scratch` is int32 (2, BINS, LANES). A
candidate's `gain` holds the sum of both sides' scores until `finalize_split` turns it into the gain itself.
"""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.boosting.gain import (
    GainTerms,
    beats,
    fast_score,
    from_fast_score,
    has_enough,
    is_large_enough,
    side_score,
    split_score,
    terms_for,
    value_unit,
)
from foldwise.engines.trees.boosting.quantization import unpack, unpack_two
from foldwise.engines.trees.boosting.state import LANES, BoostingState, GroupedTable, Node, Params, Progress, Split
from foldwise.models.trees.nodes import SET_BYTES
from foldwise.models.trees.search import BINS
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.vectors import (
    convert,
    gather,
    lane,
    load,
    load_indices,
    lowest_bit,
    mask_bits,
    maximum,
    reinterpret,
    select,
    splat,
    store,
)

# A gain below this share of the parent's score is rounding error.
_NOISE = 1e-12
# Two bins of a group fill a vector of 32-bit lanes.
_TWO_BINS = 2 * LANES
_HESSIANS = BINS * LANES
# Levels with fewer rows at a node are too noisy to rank, and stay together on the left.
_LEVEL_ROWS = 10
# Picking out more levels than this at one node mostly fits noise.
_MAX_PICKED_LEVELS = 32
_RANKED = BINS + LANES


@kernel(inline=True)
def may_split(params: Params, node: Node) -> bool:
    return node.rows >= 2 * params.min_leaf_rows and node.depth < params.max_depth


@kernel(inline=True)
def scan_groups(
    state: BoostingState, node: Node, allowed: np.ndarray, first: int, stop: int, task: int, candidate: Split
) -> None:
    """Improve `candidate` with the `allowed` columns of groups `first` to `stop` - 1."""
    params, table, groups = state.params[0], state.table, state.table.groups
    sums, scratch = state.histograms.totals[node.slot], state.scratch.keys[task]
    terms = node_terms(params, state.progress[0], node, sums[groups[first].offset :], groups[first].bins, candidate)
    for group in range(first, stop):
        scan_group(params, terms, table, group, node, allowed, sums[groups[group].offset :], scratch, candidate)


@kernel(inline=True)
def node_terms(
    params: Params, progress: Progress, node: Node, sums: np.ndarray, bins: int, candidate: Split
) -> GainTerms:
    """The node's terms. Sets the candidate's total, which a root takes from the `sums` of any group."""
    candidate.total = node.split.total
    if node.parent < 0:
        candidate.total = 0
        for level in range(bins):
            candidate.total += sums[level * LANES]
    return terms_for(params, progress, candidate.total, node.lower, node.upper)


@kernel(inline=True)
def scan_group(
    params: Params,
    terms: GainTerms,
    table: GroupedTable,
    group: int,
    node: Node,
    allowed: np.ndarray,
    sums: np.ndarray,
    scratch: np.ndarray,
    candidate: Split,
) -> None:
    """Improve `candidate` with the group's `allowed` columns."""
    columns, signs = load(table.lane_columns, group * LANES, LANES), load(table.lane_signs, group * LANES, LANES)
    wanted = np.int64(mask_bits(load(allowed, group * LANES, LANES) != 0)) * (terms.hessian >= 2 * terms.min_hessian)
    numbers, categories = wanted & table.groups[group].numeric, wanted & ~table.groups[group].numeric
    if numbers:
        # Lanes are in order of falling bin count, and a scan takes two bins at a time.
        own = sums[: (table.column_info[table.lane_columns[group, lowest_bit(numbers)]].bins + 1) // 2 * 2 * LANES]
        if params.random_thresholds:
            _draw_thresholds(terms, derive(node.key, 3), table, group, numbers, own, scratch, candidate)
        else:
            _scan_thresholds(params.unconstrained, terms, node.rows, columns, signs, numbers, own, scratch, candidate)
    while categories:
        index = lowest_bit(categories)
        categories &= categories - 1
        column = table.lane_columns[group, index]
        _scan_categories(
            params.unconstrained, terms, column, sums[index:], table.column_info[column].bins, scratch, candidate
        )


@kernel(inline=True)
def finalize_split(params: Params, progress: Progress, terms: GainTerms, split: Split) -> float:
    """Set the winner's gain in the loss's own units (0 if it is not worth taking), and give its values' midpoint."""
    gradient, hessian, _ = unpack(split.left, terms.count_bits, terms.gradient_shift)
    low, high, score = split_score(terms, np.float64(gradient), np.float64(hessian))
    parent, unit = side_score(terms, terms.gradient, terms.hessian)[1], value_unit(params, progress)
    gain = (score - parent) / (unit * params.gradient_unit * progress.gradient_scale)
    split.gain = gain if score - parent > _NOISE * abs(parent) and gain > params.min_gain else 0.0
    return (low + high) / 2 / unit


@kernel(inline=True)
def _is_between(values: Vector, low: int, high: int) -> Vector:
    """One addition and one signed comparison, for int32 lanes and `low <= high`."""
    return values + (-(2**31) - low) < high - low + 1 - 2**31


@kernel(inline=True)
def _list_left_sides(
    terms: GainTerms, sums: np.ndarray, cells: int, left: Vector, can_wrap: bool, scratch: np.ndarray
) -> None:
    """Add the bins to `left`, and write each sum's gradient and hessian as float32. NaN marks too small a side."""
    _, all_hessian, all_count = unpack(terms.total, terms.count_bits, terms.gradient_shift)
    for cell in range(0, cells, _TWO_BINS):
        first = left + load(sums, cell, LANES)
        left = first + load(sums, cell + LANES, LANES)
        gradient, hessian, count = unpack_two(first, left, terms.count_bits, terms.gradient_shift)
        if can_wrap:
            right_count = (all_count - count) & ((1 << terms.count_bits) - 1)
            allowed = is_large_enough(terms, hessian, count) & is_large_enough(
                terms, all_hessian - hessian, right_count
            )
        else:
            allowed = _is_between(count, terms.min_rows, all_count - terms.min_rows)
            allowed &= _is_between(hessian, terms.min_hessian, all_hessian - terms.min_hessian)
        store(scratch, cell, reinterpret(convert(gradient, np.float32), np.int32))
        store(scratch, _HESSIANS + cell, select(allowed, reinterpret(convert(hessian, np.float32), np.int32), -1))
    # Bin 0 holds the missing values, and has no threshold.
    store(scratch, _HESSIANS, splat(np.int32(-1), LANES))


@kernel(inline=True)
def _rank_unconstrained(terms: GainTerms, cells: int, ranks: np.ndarray) -> Vector:
    """Replace each left side by its rank, and give each lane's highest.

    A loop of its own, because with the sums the chain of dependent steps is too long for the CPU to overlap many bins.
    """
    best = splat(np.float32(0), _TWO_BINS)
    for cell in range(0, cells, _TWO_BINS):
        gradients = reinterpret(load(ranks, cell, _TWO_BINS), np.float32)
        rank = fast_score(terms, gradients, reinterpret(load(ranks, _HESSIANS + cell, _TWO_BINS), np.float32))
        store(ranks, cell, reinterpret(rank, np.int32))
        best = maximum(rank, best)
    store(ranks, _HESSIANS, reinterpret(best, np.int32))
    return reinterpret(maximum(load(ranks, _HESSIANS, LANES), load(ranks, _HESSIANS + LANES, LANES)), np.float32)


@kernel(inline=True)
def _rank_with_bounds(terms: GainTerms, cells: int, signs: Vector, lift: float, ranks: np.ndarray) -> Vector:
    best = splat(np.float32(0), LANES)
    for cell in range(0, cells, LANES):
        hessians = reinterpret(load(ranks, _HESSIANS + cell, LANES), np.float32)
        low, high, score = split_score(terms, reinterpret(load(ranks, cell, LANES), np.float32), hessians)
        rank = select((signs * (high - low) >= 0.0) & (hessians > 0.0), score + lift, 0.0)
        store(ranks, cell, reinterpret(rank, np.int32))
        best = maximum(rank, best)
    return best


@kernel(inline=True)
def _find_rank(sums: np.ndarray, ranks: np.ndarray, index: int, rank: Vector) -> tuple[int, int]:
    """The first bin of a lane that has `rank`, and the sums of bins 1 to it."""
    last, left = 1, get(sums, LANES + index)
    while get(ranks, last * LANES + index) != reinterpret(rank, np.int32):
        last += 1
        left += get(sums, last * LANES + index)
    return last, left


@kernel(inline=True)
def _route_missing(terms: GainTerms, left: int, missing: int, missing_left: int, candidate: Split) -> None:
    candidate.left, candidate.missing_right = left + missing * missing_left, not missing_left
    if not missing:
        # The node saw no missing value, so one follows the heavier side.
        candidate.missing_right = 2 * unpack(left, terms.count_bits, terms.gradient_shift)[1] < terms.hessian
    elif left + missing == terms.total:
        # Only missing values went right, so every number goes left, however large.
        candidate.bin = BINS - 1


@kernel(inner=True)
def _scan_thresholds(
    unconstrained: bool,
    terms: GainTerms,
    rows: int,
    columns: Vector,
    signs: Vector,
    wanted: int,
    sums: np.ndarray,
    scratch: np.ndarray,
    candidate: Split,
) -> None:
    """Improve `candidate` with every threshold: missing values on the right, then, if there are any, the left."""
    missing = load(sums, 0, LANES)
    # Bounds can make a score negative, and a rank must be positive.
    lift = 0.0 if unconstrained else -min(side_score(terms, terms.gradient, terms.hessian)[1], 0.0)
    for missing_left in range(2):
        if not wanted:
            return
        start = missing * (missing_left - 1)
        if rows >> terms.count_bits:  # two calls, so that each gets a loop of its own
            _list_left_sides(terms, sums, len(sums), start, True, scratch)
        else:
            _list_left_sides(terms, sums, len(sums), start, False, scratch)
        best = (
            _rank_unconstrained(terms, len(sums), scratch)
            if unconstrained
            else _rank_with_bounds(terms, len(sums), signs, lift, scratch)
        )
        ranked, winner = wanted & np.int64(mask_bits(best > 0.0)), -1
        while ranked:
            index = lowest_bit(ranked)
            ranked &= ranked - 1
            score = from_fast_score(terms, lane(best, index)) if unconstrained else lane(best, index) - lift
            if beats(score, lane(columns, index), candidate):
                candidate.gain, candidate.column, winner = score, lane(columns, index), index
        if winner >= 0:
            candidate.bin, left = _find_rank(sums, scratch, winner, lane(best, winner))
            _route_missing(terms, left, sums[winner], missing_left, candidate)
        wanted &= int(np.int64(mask_bits(missing != 0)))


@kernel(inline=True)
def _draw_bin(
    terms: GainTerms, running: np.ndarray, index: int, bins: int, start: int, key: np.uint64
) -> tuple[int, int]:
    """One of a lane's allowed thresholds (or 0), and the sums of bins 1 to it. The left side also holds `start`.

    The allowed ones are a run, so each miss narrows the search, and all stay equally likely.
    """
    low, high = 1, bins
    while low < high:
        key = derive(key, 0)
        last = low + below(key, high - low)
        left = lane(reinterpret(load(running, 2 * (last * LANES + index), 2), np.int64), 0)
        if not has_enough(terms, start + left):
            low = last + 1
        elif not has_enough(terms, terms.total - start - left):
            high = last
        else:
            return last, left
    return 0, 0


@kernel(inner=True)
def _draw_thresholds(
    terms: GainTerms,
    key: np.uint64,
    table: GroupedTable,
    group: int,
    wanted: int,
    sums: np.ndarray,
    scratch: np.ndarray,
    candidate: Split,
) -> None:
    """Improve `candidate` with one threshold of each column, for each side that its missing values can take."""
    running = splat(np.int64(0), LANES)
    for cell in range(LANES, len(sums), LANES):
        running += load(sums, cell, LANES)
        store(scratch, 2 * cell, reinterpret(running, np.int32))
    while wanted:
        index = lowest_bit(wanted)
        wanted &= wanted - 1
        column, missing = table.lane_columns[group, index], sums[index]
        for missing_left in range(1 + (missing != 0)):
            start = missing * missing_left
            last, left = _draw_bin(terms, scratch, index, table.column_info[column].bins, start, derive(key, column))
            gradient, hessian, _ = unpack(start + left, terms.count_bits, terms.gradient_shift)
            low, high, score = split_score(terms, np.float64(gradient), np.float64(hessian))
            if last and table.lane_signs[group, index] * (high - low) >= 0 and beats(score, column, candidate):
                candidate.gain, candidate.column, candidate.bin = score, column, last
                _route_missing(terms, left, missing, missing_left, candidate)


@kernel(inline=True)
def _sort_categories(terms: GainTerms, sums: np.ndarray, bins: int, keys: np.ndarray) -> int:
    """Order the well-filled levels by their smoothed mean gradient into `keys[_RANKED:]`, and count them."""
    levels, mean = 0, np.float32(terms.gradient / terms.hessian)
    for level in range(bins):
        _, hessian, count = unpack(get(sums, level * LANES), terms.count_bits, terms.gradient_shift)
        put(keys, levels, level)
        levels += (count >= min(_LEVEL_ROWS, terms.min_rows)) | (hessian >= terms.sufficient_hessian)
    store(keys, levels, splat(np.int32(0), LANES))
    for first in range(0, levels, LANES):
        words = gather(sums, 0, load_indices(keys, first, LANES), LANES)
        gradients, hessians, _ = unpack(words, terms.count_bits, terms.gradient_shift)
        surplus = convert(gradients, np.float32) - mean * convert(hessians, np.float32)
        bits = reinterpret(surplus / (convert(hessians, np.float32) + terms.smoothing), np.int32)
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
def _scan_categories(
    unconstrained: bool, terms: GainTerms, column: int, sums: np.ndarray, bins: int, keys: np.ndarray, candidate: Split
) -> None:
    """Improve `candidate` by sending the highest or the lowest levels of one category column to the right."""
    levels = _sort_categories(terms, sums, bins, keys)
    best, best_picked, best_first, best_left = -np.inf, 0, 0, 0
    for descending in range(2):
        left = terms.total
        for picked in range(1, min((levels + 1) // 2, _MAX_PICKED_LEVELS) + 1):
            left -= get(sums, get(keys, _RANKED + (levels - picked if descending else picked - 1)) * LANES)
            if has_enough(terms, left) and has_enough(terms, terms.total - left):
                gradient, hessian, _ = unpack(left, terms.count_bits, terms.gradient_shift)
                sides = np.float64(gradient), np.float64(hessian)
                score = (
                    from_fast_score(terms, fast_score(terms, sides[0], sides[1]))
                    if unconstrained
                    else split_score(terms, sides[0], sides[1])[2]
                )
                if score > best:
                    best, best_picked, best_first, best_left = score, picked, (levels - picked) * descending, left
    if best_picked and beats(best, column, candidate):
        candidate.gain, candidate.column, candidate.left = best, column, best_left
        # Levels that the node never saw follow the heavier side.
        unseen = 255 * (2 * unpack(best_left, terms.count_bits, terms.gradient_shift)[1] < terms.hessian)
        for byte in range(SET_BYTES):
            candidate.level_set[byte] = unseen
        for level in range(bins):
            candidate.level_set[level >> 3] &= ~(np.int64(get(sums, level * LANES) != 0) << (level & 7))
        for index in range(best_first, best_first + best_picked):
            level = get(keys, _RANKED + index)
            candidate.level_set[level >> 3] |= 1 << (level & 7)
