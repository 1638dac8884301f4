"""Find a node's best split: draw its columns, and evaluate them in groups of eight."""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.cart.gathering import extremes, gather_group, gather_strips, rank_levels
from foldwise.engines.trees.cart.histogram import KEYS, LaneCuts, lay_out_histogram, score_cuts, score_to_gain
from foldwise.engines.trees.cart.keys import LANE_IDS, LANES, MISSING, TOP, Keys
from foldwise.engines.trees.cart.sampling import column_bits, draw_columns, put_back_columns, random_cuts
from foldwise.engines.trees.cart.sorting import best_cut
from foldwise.engines.trees.cart.state import CENTRED, CUTS, CartScratch
from foldwise.runtime.kernels import kernel
from foldwise.runtime.vectors import (
    convert,
    lane,
    largest,
    load,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
)

# Comparing all pairs of rows beats a histogram up to this many rows, and sorting up to the second number.
_FEW_ROWS, _FEW_ROWS_TO_SORT = 16, 96
_MIN_CUTS = 16
# Gains this close are a tie, which a random priority settles.
_TIE = 1e-12


@kernel(inline=True)
def update_best(split: np.record, gain: float, priority: int, column: int, cut: int, missing_right: bool) -> bool:
    """Keep a split if it is the best so far, and say so."""
    if gain > split.gain * (1 + _TIE) or (gain >= split.gain * (1 - _TIE) and priority > split.priority and gain >= 0):
        split.gain, split.priority = gain, priority
        split.column, split.cut, split.missing_right = column, cut, missing_right
        return True
    return False


@kernel(inline=True)
def _evaluate_cuts(
    params: np.record,
    split: np.record,
    keys: np.ndarray,
    ends: tuple[Vector, ...],
    columns: Vector,
    width: int,
    bits: Vector,
    fills: Vector,
    scratch: CartScratch,
) -> None:
    """Update `split` with the best cut of `keys`, in which `fills` stand for missing keys.

    For each lane, `ends` has the least key, the least and greatest that were not missing, and the greatest key; `bits`
    has 31 random ones.
    """
    lowest, first_cut, last_number, highest = ends
    rows, count, in_histogram = split.rows, split.rows, False
    if params.random_thresholds:
        count = 1
        store(scratch.sums, KEYS, random_cuts(first_cut, last_number, bits))
    elif rows <= _FEW_ROWS or (params.exact and rows <= _FEW_ROWS_TO_SORT and largest(highest - lowest) > rows):
        for cell in range(0, rows * LANES, LANES):
            store(scratch.sums, KEYS + cell, load(keys, cell, LANES))
    else:
        spans, in_histogram = highest - lowest, True
        if params.exact:
            shifts, to_sort = splat(np.int32(0), LANES), mask_bits((spans >= CUTS) & (first_cut < highest))
            while to_sort:
                index = lowest_bit(to_sort)
                to_sort &= to_sort - np.uint64(1)
                bounds = lane(lowest, index), lane(first_cut, index), lane(highest, index)
                gain, cut = best_cut(params, split, keys, index, bounds, scratch)
                update_best(split, gain, lane(bits, index), lane(columns, index), cut, lane(fills, index) > cut)
            first_cut, spans = select(spans >= CUTS, highest, first_cut), select(spans >= CUTS, 0, spans)
        else:
            class_rows = rows if split.criterion == CENTRED else rows // split.present
            wanted = min(max(class_rows, 2 * _MIN_CUTS) // 2, CUTS - 1)
            # The least shift that brings a span under `wanted`, read from a float's exponent.
            shifts = maximum((reinterpret(convert(spans, np.float32) / wanted, np.int32) >> 23) - 126, 0)
        count = largest(spans >> shifts)
        if not count:
            return
        lay_out_histogram(keys, split, lowest, shifts, count, width, scratch)
    scores, cuts = score_cuts(params, split, keys, LaneCuts(count, first_cut, highest, width, in_histogram), scratch)
    ranks = reinterpret(scores, np.int32)
    top = largest(ranks)
    if top >= 0:
        index = largest(select(ranks == top, bits & -LANES | load(LANE_IDS, 0, LANES), -1)) & (LANES - 1)
        gain, cut = score_to_gain(params, split, lane(scores, index)), lane(cuts, index)
        if update_best(split, gain, lane(bits, index), lane(columns, index), cut, lane(fills, index) > cut):
            split.best_lane = index


@kernel(inline=True)
def _evaluate_group(
    params: np.record, keys: Keys, order: np.ndarray, key: np.uint64, first: int, width: int, scratch: CartScratch
) -> bool:
    """Evaluate `width` of the drawn columns, and say whether any varies. Past the quota, only the first that does."""
    split, block, columns = scratch.split[0], scratch.block[0], load(scratch.drawn, first, LANES)
    if split.in_strips:
        least, last_number = gather_strips(keys, order, split.rows, first, width, scratch)
        first_number = least
    else:
        gather_group(params, keys, order, split.rows, first, width, scratch)
        for index in range(width * keys.has_categories):
            if keys.categorical[lane(columns, index)]:
                rank_levels(params, split, block, index, LANES, scratch)
        least, first_number, last_number = extremes(block, split.rows)
    lanes = load(LANE_IDS, 0, LANES)
    varying = mask_bits((least < last_number) & (lanes < width))
    if not varying:
        return False
    in_use = lanes < width if first < params.max_features else lanes == lowest_bit(varying)
    usable = select(in_use & (least < last_number), np.int32(-1), 0)
    bits, at_random = column_bits(columns, key), params.random_thresholds
    has_missing = mask_bits((least == MISSING) & (usable != 0))
    # With missing keys, try them as above all others and then as below; a random threshold takes a random side.
    for side in range(2 if has_missing and not at_random else 1):
        lowest, highest, fills, filled = first_number, last_number, splat(np.int32(TOP), LANES), block
        if has_missing:
            # A lane with nothing but missing keys needs a range that cannot overflow.
            lowest, highest = select(highest == MISSING, 0, lowest), select(highest == MISSING, 0, highest)
            margin = splat(np.int32(1), LANES) if params.exact or at_random else ((highest - lowest) >> 3) + 1
            on_left = select(lowest < highest, bits >> 3 & 1, 0) if at_random else splat(np.int32(side), LANES)
            fills, filled = select(on_left == 1, lowest - margin, highest + margin), scratch.block[1]
            lowest = select(least == MISSING, minimum(lowest, fills), lowest)
            highest = select(least == MISSING, maximum(highest, fills), highest)
            for cell in range(0, split.rows * LANES, LANES):
                row = load(block, cell, LANES)
                store(filled, cell, select(row == MISSING, fills, row))
        if side:
            usable = select(least == MISSING, usable, 0)
        ends = lowest, select(usable != 0, first_number, highest), last_number, highest
        _evaluate_cuts(params, split, filled, ends, columns, width, bits, fills, scratch)
    return True


@kernel(inline=True)
def find_best_split(params: np.record, keys: Keys, order: np.ndarray, key: np.uint64, scratch: CartScratch) -> None:
    """Leave the best split of the drawn columns in `scratch.split`.

    Constant columns count towards the quota, but drawing goes on until one varies.
    """
    available, is_sampled = len(keys.categorical), params.max_features < len(keys.categorical)
    split, first, any_varies = scratch.split[0], 0, False
    split.in_strips = params.by_strips and split.rows > _FEW_ROWS
    while first < (params.max_features if any_varies else available):
        width = min(LANES, (params.max_features if first < params.max_features else available) - first)
        width = 1 if split.in_strips and first else width
        draw_columns(key, first, first + width * is_sampled, available, scratch)
        any_varies |= _evaluate_group(params, keys, order, key, first, width, scratch)
        first += width
    put_back_columns(first * is_sampled, scratch)
