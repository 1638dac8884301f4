"""Choose a node's split: draw its columns, and judge them in groups of eight."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.draws import column_bits, draw_columns, put_back_columns, random_cuts
from foldwise.engines.trees.cart.gathering import extremes, gather_group, gather_strips
from foldwise.engines.trees.cart.keys import LANES, MISSING, PLACES, TOP, Keys
from foldwise.engines.trees.cart.lanes import gain_of, score_cuts
from foldwise.engines.trees.cart.left_sums import KEYS, Cuts, lay_out_histogram
from foldwise.engines.trees.cart.levels import rank_levels
from foldwise.engines.trees.cart.sorting import best_cut
from foldwise.engines.trees.cart.state import CENTRED, CUTS, Scratch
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
def offer(visit: Any, gain: float, priority: int, column: int, cut: int, missing_right: bool) -> bool:
    """Keep a split if it is the best so far, and say so."""
    if gain > visit.gain * (1 + _TIE) or (gain >= visit.gain * (1 - _TIE) and priority > visit.priority and gain >= 0):
        visit.gain, visit.priority = gain, priority
        visit.column, visit.cut, visit.missing_right = column, cut, missing_right
        return True
    return False


@kernel(inline=True)
def _judge(
    rules: Any,
    visit: Any,
    keys: np.ndarray,
    ends: Any,
    columns: Any,
    width: int,
    bits: Any,
    fills: Any,
    scratch: Scratch,
) -> None:
    """Offer the best cut of `keys`, which has none missing. `ends` has the least key, number and greatest of each lane.

    `bits` are 31 random ones for each lane, and `fills` is what stands for missing.
    """
    lowest, first_cut, last_number, highest = ends
    rows, count, in_histogram = visit.rows, visit.rows, False
    if rules.random_thresholds:
        count = 1
        store(scratch.sums, KEYS, random_cuts(first_cut, last_number, bits))
    elif rows <= _FEW_ROWS or (rules.exact and rows <= _FEW_ROWS_TO_SORT and largest(highest - lowest) > rows):
        for cell in range(0, rows * LANES, LANES):
            store(scratch.sums, KEYS + cell, load(keys, cell, LANES))
    else:
        spans, in_histogram = highest - lowest, True
        if rules.exact:
            shifts, to_sort = splat(np.int32(0), LANES), mask_bits((spans >= CUTS) & (first_cut < highest))
            while to_sort:
                place = lowest_bit(to_sort)
                to_sort &= to_sort - np.uint64(1)
                gain, cut = best_cut(
                    rules,
                    visit,
                    keys,
                    place,
                    lane(lowest, place),
                    lane(first_cut, place),
                    lane(highest, place),
                    scratch,
                )
                offer(visit, gain, lane(bits, place), lane(columns, place), cut, lane(fills, place) > cut)
            first_cut, spans = select(spans >= CUTS, highest, first_cut), select(spans >= CUTS, 0, spans)
        else:
            wanted = min(max(rows if visit.scoring == CENTRED else rows // visit.present, 2 * _MIN_CUTS) // 2, CUTS - 1)
            # The least shift that brings a span under `wanted`, read from a float's exponent.
            shifts = maximum((reinterpret(convert(spans, np.float32) / wanted, np.int32) >> 23) - 126, 0)
        count = largest(spans >> shifts)
        if not count:
            return
        lay_out_histogram(keys, visit, lowest, shifts, count, width, scratch)
    scores, cuts = score_cuts(rules, visit, keys, Cuts(count, first_cut, highest, width, in_histogram), scratch)
    ranks = reinterpret(scores, np.int32)
    top = largest(ranks)
    if top >= 0:
        place = largest(select(ranks == top, bits & -LANES | load(PLACES, 0, LANES), -1)) & (LANES - 1)
        gain, cut = gain_of(rules, visit, lane(scores, place)), lane(cuts, place)
        if offer(visit, gain, lane(bits, place), lane(columns, place), cut, lane(fills, place) > cut):
            visit.place = place


@kernel(inline=True)
def _try_group(rules: Any, keys: Keys, order: np.ndarray, key: Any, first: int, width: int, scratch: Scratch) -> bool:
    """Judge `width` of the drawn columns, and say whether any varies. Past the quota, only the first that does."""
    visit, block, columns = scratch.visit[0], scratch.block[0], load(scratch.drawn, first, LANES)
    if visit.in_strips:
        least, last_number = gather_strips(keys, order, visit.rows, first, width, scratch)
        first_number = least
    else:
        gather_group(rules, keys, order, visit.rows, first, width, scratch)
        for place in range(width * keys.has_categories):
            if keys.categorical[lane(columns, place)]:
                rank_levels(rules, visit, block, place, LANES, scratch)
        least, first_number, last_number = extremes(block, visit.rows)
    places = load(PLACES, 0, LANES)
    varying = mask_bits((least < last_number) & (places < width))
    if not varying:
        return False
    in_use = places < width if first < rules.columns else places == lowest_bit(varying)
    usable = select(in_use & (least < last_number), np.int32(-1), 0)
    bits = column_bits(columns, key)
    gaps = mask_bits((least == MISSING) & (usable != 0))
    # With missing keys, judge them as above all others and then as below; a random threshold takes a random side.
    for side in range(2 if gaps and not rules.random_thresholds else 1):
        lowest, highest, fills, filled = first_number, last_number, splat(np.int32(TOP), LANES), block
        if gaps:
            # A lane with nothing but missing keys needs a range that cannot overflow.
            lowest, highest = select(highest == MISSING, 0, lowest), select(highest == MISSING, 0, highest)
            margin = (
                splat(np.int32(1), LANES) if rules.exact or rules.random_thresholds else ((highest - lowest) >> 3) + 1
            )
            on_left = (
                select(lowest < highest, bits >> 3 & 1, 0) if rules.random_thresholds else splat(np.int32(side), LANES)
            )
            fills, filled = select(on_left == 1, lowest - margin, highest + margin), scratch.block[1]
            lowest = select(least == MISSING, minimum(lowest, fills), lowest)
            highest = select(least == MISSING, maximum(highest, fills), highest)
            for cell in range(0, visit.rows * LANES, LANES):
                row = load(block, cell, LANES)
                store(filled, cell, select(row == MISSING, fills, row))
        if side:
            usable = select(least == MISSING, usable, 0)
        ends = lowest, select(usable != 0, first_number, highest), last_number, highest
        _judge(rules, visit, filled, ends, columns, width, bits, fills, scratch)
    return True


@kernel(inline=True)
def choose_split(rules: Any, keys: Keys, order: np.ndarray, key: Any, scratch: Scratch) -> None:
    """Offer each drawn column's best split to `scratch.visit`.

    Constant columns count towards the quota, but drawing goes on until one varies.
    """
    available, samples = len(keys.categorical), rules.columns < len(keys.categorical)
    visit, first, any_varies = scratch.visit[0], 0, False
    visit.in_strips = rules.by_strips and visit.rows > _FEW_ROWS
    while first < (rules.columns if any_varies else available):
        width = min(LANES, (rules.columns if first < rules.columns else available) - first)
        width = 1 if visit.in_strips and first else width
        draw_columns(key, first, first + width * samples, available, scratch)
        any_varies |= _try_group(rules, keys, order, key, first, width, scratch)
        first += width
    put_back_columns(first * samples, scratch)
