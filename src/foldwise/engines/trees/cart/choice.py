"""Choose a node's split: draw its columns, and judge them in groups of eight."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart import lanes
from foldwise.engines.trees.cart.keys import LANES, MISSING, PLACES, Keys, flip_negatives
from foldwise.engines.trees.cart.levels import rank_levels
from foldwise.engines.trees.cart.sorting import best_cut
from foldwise.engines.trees.cart.state import AHEAD, CENTRED, CUTS, Scratch
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, prefetch
from foldwise.runtime.randomness import below, derive, scramble
from foldwise.runtime.vectors import (
    convert,
    gather,
    lane,
    largest,
    load,
    load_indices,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
    widen,
)

_TOP = 2**31 - 1
_HALF = LANES // 2
_KEYS_IN_A_LINE = 16
# Comparing all pairs of rows beats a histogram up to this many rows, and sorting up to the second number.
_FEW_ROWS, _FEW_ROWS_TO_SORT = 16, 96
_MIN_CUTS = 16
# Rows of keys beyond this many bytes are likely to be out of the cache.
_CACHED_BYTES = 1 << 17
# Gains this close are a tie, which a random priority settles.
_TIE = 1e-12


@kernel(inline=True)
def reads_by_column(keys: Keys, rows: int, columns: int) -> bool:
    """Whether these many rows and columns touch fewer cache lines in that copy of the keys."""
    all_rows, padded = keys.by_row.shape
    return columns * min(rows, all_rows // _KEYS_IN_A_LINE) < rows * min(columns, -(-padded // _KEYS_IN_A_LINE))


@kernel(inline=True)
def _gather_columns(
    source: np.ndarray,
    order: np.ndarray,
    rows: int,
    row_step: int,
    columns: Any,
    step: int,
    far: bool,
    block: np.ndarray,
) -> None:
    for index in range(rows):
        later = get(order, index + AHEAD) * row_step
        if far and row_step <= 2 * _KEYS_IN_A_LINE:
            prefetch(source, later)
            prefetch(source, later + row_step - 1)
        elif far:
            for column in columns:
                prefetch(source, later + column)
        store(block, index * LANES, widen(gather(source, get(order, index) * row_step, columns, step), LANES))


@kernel(inline=True)
def _gather_group(
    rules: Any, keys: Keys, order: np.ndarray, rows: int, first: int, width: int, scratch: Scratch
) -> None:
    block, padded = scratch.block, keys.by_row.shape[1]
    if rules.columns == len(keys.categorical):
        for index in range(rows):
            prefetch(keys.by_row, get(order, index + AHEAD) * padded + first)
            store(block, index * LANES, load(keys.by_row, get(order, index) * padded + first, LANES))
        return
    by_column = reads_by_column(keys, rows, rules.columns)
    source, row_step, column_step = (keys.by_column, 1, len(keys.by_row)) if by_column else (keys.by_row, padded, 1)
    far = not by_column and rows * padded * 4 > _CACHED_BYTES
    if width <= _HALF:
        _gather_columns(
            source, order, rows, row_step, load_indices(scratch.drawn, first, _HALF), column_step, far, block
        )
    else:
        _gather_columns(
            source, order, rows, row_step, load_indices(scratch.drawn, first, LANES), column_step, far, block
        )


@kernel(inline=True)
def _extremes(block: np.ndarray, rows: int) -> tuple[Any, Any, Any]:
    """The least key, the least that is not missing, and the greatest."""
    least = below_number = splat(np.int32(_TOP), LANES)
    highest = splat(np.int32(MISSING), LANES)
    for index in range(rows):
        row = load(block, index * LANES, LANES)
        # Less one, a missing key wraps round to the top.
        least, below_number, highest = minimum(least, row), minimum(below_number, row - 1), maximum(highest, row)
    return least, below_number + 1, highest


@kernel(inline=True)
def _offer(visit: Any, gain: float, priority: int, column: int, cut: int, missing_right: bool) -> None:
    if gain > visit.gain * (1 + _TIE) or (gain >= visit.gain * (1 - _TIE) and priority > visit.priority and gain >= 0):
        visit.gain, visit.priority, visit.column, visit.cut, visit.missing_right = (
            gain,
            priority,
            column,
            cut,
            missing_right,
        )


@kernel(inline=True)
def _random_cuts(lowest: Any, highest: Any, bits: Any) -> Any:
    low, high = reinterpret(flip_negatives(lowest), np.float32), reinterpret(flip_negatives(highest), np.float32)
    position = low + (high - low) * (convert(bits >> 7, np.float32) * 2.0**-24)
    return maximum(minimum(flip_negatives(reinterpret(position, np.int32)), highest - 1), lowest)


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
        store(scratch.sums, lanes.KEYS, _random_cuts(first_cut, last_number, bits))
    elif rows <= _FEW_ROWS or (rules.exact and rows <= _FEW_ROWS_TO_SORT and largest(highest - lowest) > rows):
        for cell in range(0, rows * LANES, LANES):
            store(scratch.sums, lanes.KEYS + cell, load(keys, cell, LANES))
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
                _offer(visit, gain, lane(bits, place), lane(columns, place), cut, lane(fills, place) > cut)
            first_cut, spans = select(spans >= CUTS, highest, first_cut), select(spans >= CUTS, 0, spans)
        else:
            wanted = min(max(rows if visit.scoring == CENTRED else rows // visit.present, 2 * _MIN_CUTS) // 2, CUTS - 1)
            # The least shift that brings a span under `wanted`, read from a float's exponent.
            shifts = maximum((reinterpret(convert(spans, np.float32) / wanted, np.int32) >> 23) - 126, 0)
        count = largest(spans >> shifts)
        if not count:
            return
        lanes.lay_out_histogram(keys, rows, lowest, shifts, count, scratch)
    scores, cuts = lanes.score_cuts(
        rules, visit, keys, lanes.Cuts(count, first_cut, highest, width, in_histogram), scratch
    )
    ranks = reinterpret(scores, np.int32)
    top = largest(ranks)
    if top >= 0:
        place = largest(select(ranks == top, bits & -LANES | load(PLACES, 0, LANES), -1)) & (LANES - 1)
        gain, cut = lanes.gain_of(rules, visit, lane(scores, place)), lane(cuts, place)
        _offer(visit, gain, lane(bits, place), lane(columns, place), cut, lane(fills, place) > cut)


@kernel(inline=True)
def _try_group(rules: Any, keys: Keys, order: np.ndarray, key: Any, first: int, width: int, scratch: Scratch) -> bool:
    """Judge `width` of the drawn columns, and say whether any varies. Past the quota, only the first that does."""
    visit, block, columns = scratch.visit[0], scratch.block[0], load(scratch.drawn, first, LANES)
    _gather_group(rules, keys, order, visit.rows, first, width, scratch)
    for place in range(width * keys.has_categories):
        if keys.categorical[lane(columns, place)]:
            rank_levels(rules, visit, block, place, LANES, scratch)
    least, first_number, last_number = _extremes(block, visit.rows)
    places = load(PLACES, 0, LANES)
    varying = mask_bits((least < last_number) & (places < width))
    if not varying:
        return False
    in_use = places < width if first < rules.columns else places == lowest_bit(varying)
    usable = select(in_use & (least < last_number), np.int32(-1), 0)
    bits = reinterpret(scramble(reinterpret(columns, np.uint32), key) >> 1, np.int32)
    gaps = mask_bits((least == MISSING) & (usable != 0))
    # With missing keys, judge them as above all others and then as below; a random threshold takes a random side.
    for side in range(2 if gaps and not rules.random_thresholds else 1):
        lowest, highest, fills, filled = first_number, last_number, splat(np.int32(_TOP), LANES), block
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
    """Leave the best split in `scratch.visit`, with a negative gain if there is none.

    Constant columns count towards the quota, but drawing goes on until one varies.
    """
    visit, columns, swaps = scratch.visit[0], scratch.drawn[0], scratch.drawn[1]
    available, samples = len(keys.categorical), rules.columns < len(keys.categorical)
    visit.gain, visit.priority = -1e-300, -1
    first, any_varies = 0, False
    while first < (rules.columns if any_varies else available):
        width = min(LANES, (rules.columns if first < rules.columns else available) - first)
        for place in range(first, first + width * samples):
            swaps[place] = other = place + below(derive(key, 3 + place), available - place)
            columns[place], columns[other] = columns[other], columns[place]
        any_varies |= _try_group(rules, keys, order, derive(key, 2), first, width, scratch)
        first += width
    # Undone, so that a node's draw depends on its key alone.
    for place in range(first * samples - 1, -1, -1):
        columns[place], columns[swaps[place]] = columns[swaps[place]], columns[place]
