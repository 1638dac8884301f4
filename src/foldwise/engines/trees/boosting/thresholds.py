"""The best threshold of a group's numeric columns, or one drawn at random for each.

`sums` is the group's histogram, `wanted` has a bit for each lane to try, and `scratch` is int32 (2, BINS, LANES).
"""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting.gain import (
    Terms,
    beats,
    from_plain,
    has_enough,
    is_large_enough,
    plain_score,
    side_score,
    split_score,
)
from foldwise.engines.trees.boosting.packing import unpack, unpack_two
from foldwise.engines.trees.boosting.state import LANES, Table
from foldwise.models.trees.search import BINS
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.vectors import (
    convert,
    lane,
    load,
    lowest_bit,
    mask_bits,
    maximum,
    reinterpret,
    select,
    splat,
    store,
)

# Two bins of a group fill a vector of 32-bit lanes.
_TWO_BINS = 2 * LANES
_HESSIANS = BINS * LANES


@kernel(inline=True)
def _is_between(values: Any, low: int, high: int) -> Any:
    """One addition and one signed comparison, for int32 lanes and `low <= high`."""
    return values + (-(2**31) - low) < high - low + 1 - 2**31


@kernel(inline=True)
def _list_left_sides(
    terms: Terms, sums: np.ndarray, cells: int, left: Any, can_wrap: bool, scratch: np.ndarray
) -> None:
    """Add the bins to `left`, and write each sum's gradient and hessian as float32. NaN marks a side too small."""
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
def _rank_plainly(terms: Terms, cells: int, ranks: np.ndarray) -> Any:
    """Replace each left side by its rank, and give each lane's highest.

    A loop of its own, because with the sums the chain of dependent steps is too long for the CPU to overlap many bins.
    """
    best = splat(np.float32(0), _TWO_BINS)
    for cell in range(0, cells, _TWO_BINS):
        gradients = reinterpret(load(ranks, cell, _TWO_BINS), np.float32)
        rank = plain_score(terms, gradients, reinterpret(load(ranks, _HESSIANS + cell, _TWO_BINS), np.float32))
        store(ranks, cell, reinterpret(rank, np.int32))
        best = maximum(rank, best)
    store(ranks, _HESSIANS, reinterpret(best, np.int32))
    return reinterpret(maximum(load(ranks, _HESSIANS, LANES), load(ranks, _HESSIANS + LANES, LANES)), np.float32)


@kernel(inline=True)
def _rank_with_bounds(terms: Terms, cells: int, signs: Any, lift: float, ranks: np.ndarray) -> Any:
    best = splat(np.float32(0), LANES)
    for cell in range(0, cells, LANES):
        hessians = reinterpret(load(ranks, _HESSIANS + cell, LANES), np.float32)
        low, high, score = split_score(terms, reinterpret(load(ranks, cell, LANES), np.float32), hessians)
        rank = select((signs * (high - low) >= 0.0) & (hessians > 0.0), score + lift, 0.0)
        store(ranks, cell, reinterpret(rank, np.int32))
        best = maximum(rank, best)
    return best


@kernel(inline=True)
def _find_rank(sums: np.ndarray, ranks: np.ndarray, index: int, rank: Any) -> tuple[int, int]:
    """The first bin of a lane that has `rank`, and the sums of bins 1 to it."""
    last, left = 1, get(sums, LANES + index)
    while get(ranks, last * LANES + index) != reinterpret(rank, np.int32):
        last += 1
        left += get(sums, last * LANES + index)
    return last, left


@kernel(inline=True)
def _route_missing(terms: Terms, left: int, missing: int, missing_left: int, offer: Any) -> None:
    offer.left, offer.missing_right = left + missing * missing_left, not missing_left
    if not missing:
        # The node saw no missing value, so one follows the heavier side.
        offer.missing_right = 2 * unpack(left, terms.count_bits, terms.gradient_shift)[1] < terms.hessian
    elif left + missing == terms.total:
        # Only missing values went right, so every number goes left, however large.
        offer.bin = BINS - 1


@kernel(inner=True)
def scan_thresholds(
    plain: bool,
    terms: Terms,
    rows: int,
    columns: Any,
    signs: Any,
    wanted: int,
    sums: np.ndarray,
    scratch: np.ndarray,
    offer: Any,
) -> None:
    """Improve `offer` with every threshold: missing values on the right, then, if there are any, the left."""
    missing = load(sums, 0, LANES)
    # Bounds can make a score negative, and a rank must be positive.
    lift = 0.0 if plain else -min(side_score(terms, terms.gradient, terms.hessian)[1], 0.0)
    for missing_left in range(2):
        if not wanted:
            return
        start = missing * (missing_left - 1)
        if rows >> terms.count_bits:  # two calls, so that each gets a loop of its own
            _list_left_sides(terms, sums, len(sums), start, True, scratch)
        else:
            _list_left_sides(terms, sums, len(sums), start, False, scratch)
        best = (
            _rank_plainly(terms, len(sums), scratch)
            if plain
            else _rank_with_bounds(terms, len(sums), signs, lift, scratch)
        )
        ranked, winner = wanted & np.int64(mask_bits(best > 0.0)), -1
        while ranked:
            index = lowest_bit(ranked)
            ranked &= ranked - 1
            score = from_plain(terms, lane(best, index)) if plain else lane(best, index) - lift
            if beats(score, lane(columns, index), offer):
                offer.gain, offer.column, winner = score, lane(columns, index), index
        if winner >= 0:
            offer.bin, left = _find_rank(sums, scratch, winner, lane(best, winner))
            _route_missing(terms, left, sums[winner], missing_left, offer)
        wanted &= int(np.int64(mask_bits(missing != 0)))


@kernel(inline=True)
def _draw_bin(terms: Terms, running: np.ndarray, index: int, bins: int, start: int, key: Any) -> tuple[int, int]:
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
def draw_thresholds(
    terms: Terms, key: Any, table: Table, group: int, wanted: int, sums: np.ndarray, scratch: np.ndarray, offer: Any
) -> None:
    """Improve `offer` with one threshold of each column, for each side that its missing values can take."""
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
            last, left = _draw_bin(terms, scratch, index, table.about[column].bins, start, derive(key, column))
            gradient, hessian, _ = unpack(start + left, terms.count_bits, terms.gradient_shift)
            low, high, score = split_score(terms, np.float64(gradient), np.float64(hessian))
            if last and table.lane_signs[group, index] * (high - low) >= 0 and beats(score, column, offer):
                offer.gain, offer.column, offer.bin = score, column, last
                _route_missing(terms, left, missing, missing_left, offer)
