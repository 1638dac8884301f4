"""Find a node's best split among its drawn columns. A dense table's are evaluated in groups of eight.

A sparse table's are searched exactly, in time that grows with the stored cells. The node's entries in the drawn columns
are *listed* in `scratch.sorted`, in order within each column, as the entry's number above its row's index in the node.
A column's zeros are then one item (for each class), found by subtraction.
"""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.cart.criterion import KEYS, LaneCuts, lay_out_histogram, score_cuts, score_to_gain
from foldwise.engines.trees.cart.keys import LANE_IDS, LANES, MISSING, TOP, Keys, SparseKeys
from foldwise.engines.trees.cart.partitioner import extremes, gather_group, gather_strips, rank_levels
from foldwise.engines.trees.cart.sampling import column_bits, draw_columns, put_back_columns, random_cut, random_cuts
from foldwise.engines.trees.cart.sorting import best_cut, best_of_items, label_segments, radix_sort
from foldwise.engines.trees.cart.state import CENTRED, CUTS, NO_GAIN, CartScratch
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import below, derive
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
_INDEX = 0xFFFFFFFF
# Sorting an entry takes as long as passing over this many.
_SORTING_COST = 10
# A difference of weights below this share of the node's is rounding.
_LEAST_SHARE = 1e-15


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


@kernel(inline=True)
def _list_by_column(keys: SparseKeys, order: np.ndarray, columns: np.ndarray, scratch: CartScratch) -> int:
    count, marks = 0, scratch.row_marks
    for index in range(len(order)):
        put(marks, get(order, index), index + 1)
    for column in columns:
        for entry in range(get(keys.column_starts, column), get(keys.column_starts, column + 1)):
            mark = get(marks, get(keys.rows, entry))
            put(scratch.sorted, count, (entry << 32) + mark - 1)
            count += mark > 0
    for row in order:
        put(marks, row, 0)
    return count


@kernel(inline=True)
def _list_by_row(keys: SparseKeys, order: np.ndarray, columns: np.ndarray, scratch: CartScratch) -> int:
    count, marks, takes_all = 0, scratch.column_marks, len(columns) == len(keys.categorical)
    for column in columns[: 0 if takes_all else len(columns)]:
        put(marks, column, True)
    for index in range(len(order)):
        row = get(order, index)
        for cell in range(get(keys.row_starts, row), get(keys.row_starts, row + 1)):
            put(scratch.sorted, count, np.int64(get(keys.entries_by_row, cell)) << 32 | index)
            count += takes_all or get(marks, get(keys.columns_by_row, cell))
    for column in columns[: 0 if takes_all else len(columns)]:
        put(marks, column, False)
    return count


@kernel(inline=True)
def _list_entries(keys: SparseKeys, order: np.ndarray, drawn: int, scratch: CartScratch) -> tuple[int, int]:
    """Give the half of `scratch.sorted` that has the list for the first `drawn` columns, and its length.

    Large nodes sift those columns' entries, which are in order. Small ones sort their own rows'.
    """
    columns, entries = scratch.drawn[0][:drawn], max(len(keys.rows), 1)
    in_columns, in_rows = entries if drawn == len(keys.categorical) else 0, 0
    for column in columns[: 0 if in_columns else drawn]:
        in_columns += get(keys.column_starts, column + 1) - get(keys.column_starts, column)
    for row in order:
        in_rows += get(keys.row_starts, row + 1) - get(keys.row_starts, row)
    if in_columns + _SORTING_COST * drawn < in_rows * (1 + _SORTING_COST * in_columns / entries):
        return 0, _list_by_column(keys, order, columns, scratch)
    count = _list_by_row(keys, order, columns, scratch)
    return radix_sort(count, max(entries, 2), scratch), count


@kernel(inline=True)
def _list_sparse_items(split: np.record, keys: SparseKeys, run: np.ndarray, zero_key: int, scratch: CartScratch) -> int:
    """Fill `scratch.items` from one column's listed entries and its zeros, and count them."""
    items, by_class, negatives = scratch.items, split.criterion != CENTRED, 0
    groups = split.present if by_class else 1
    while negatives < len(run) and get(keys.keys, get(run, negatives) >> 32) < zero_key:
        negatives += 1
    for segment in range(groups):
        zeros = get(items, negatives + segment)
        zeros.key, zeros.value = zero_key, segment
        zeros.rows = scratch.segments[segment + 1] - scratch.segments[segment] if by_class else split.rows
        zeros.weight = scratch.totals[segment, 0] if by_class else split.weight
    weights = values = 0.0
    for position in range(len(run)):
        item, index = get(items, position + groups * (position >= negatives)), get(run, position) & _INDEX
        weight, value = get(scratch.weights, index), get(scratch.values, index)
        item.key, item.rows, item.weight, item.value = get(keys.keys, get(run, position) >> 32), 1, weight, value
        weights, values = weights + weight, values + value
        if by_class:
            zeros = get(items, negatives + int(value))
            zeros.rows, zeros.weight = zeros.rows - 1, max(zeros.weight - weight, _LEAST_SHARE * split.weight)
    if not by_class:
        zeros = get(items, negatives)
        zeros.rows, zeros.value = split.rows - len(run), -values
        zeros.weight = max(split.weight - weights, _LEAST_SHARE * split.weight)
    return len(run) + groups


@kernel(inline=True)
def _range(split: np.record, keys: SparseKeys, run: np.ndarray, zero_key: int) -> tuple[int, int]:
    lowest, highest = get(keys.keys, run[0] >> 32), get(keys.keys, run[-1] >> 32)
    return (min(lowest, zero_key), max(highest, zero_key)) if len(run) < split.rows else (lowest, highest)


@kernel(inline=True)
def _evaluate_columns(
    params: np.record, keys: SparseKeys, listed: np.ndarray, key: np.uint64, only_one: bool, scratch: CartScratch
) -> tuple[bool, tuple[int, int]]:
    """Whether any column varies, and the chosen one's part of `listed`. `only_one` takes a random one that varies."""
    split, chosen, start, top_ticket = scratch.split[0], (0, 0), 0, -1
    while start < len(listed):
        column = get(keys.columns, get(listed, start) >> 32)
        first, end, stop = get(keys.column_starts, column), get(keys.column_starts, column + 1), start + 1
        while stop < len(listed) and first <= get(listed, stop) >> 32 < end:
            stop += 1
        run, start, zero_key = listed[start:stop], stop, get(keys.zero_keys, column)
        (lowest, highest), ticket = (
            _range(split, keys, run, zero_key),
            below(derive(key, -3 - column), 2**32) * only_one,
        )
        if lowest == highest or ticket < top_ticket:
            continue
        if only_one:
            split.gain, split.priority = NO_GAIN, -1
        top_ticket, count = ticket, _list_sparse_items(split, keys, run, zero_key, scratch)
        drawn_cut, priority = random_cut(lowest, highest, column, key)
        for item in scratch.items[: count * params.random_thresholds]:
            item.key = item.key > drawn_cut
        gain, cut = best_of_items(params, split, count, 0, scratch)
        if update_best(split, gain, priority, column, drawn_cut if params.random_thresholds else cut, False):
            chosen = stop - len(run), stop
    return top_ticket >= 0, chosen


@kernel(inner=True)
def find_sparse_split(
    params: np.record, keys: SparseKeys, order: np.ndarray, key: np.uint64, scratch: CartScratch
) -> int:
    """As `find_best_split`, and leave the chosen column's strip in `scratch.block`. Count the entries listed."""
    split, available = scratch.split[0], len(keys.categorical)
    drawn, own = params.max_features * (params.max_features < available), order[: split.rows]
    label_segments(split, scratch)
    draw_columns(key, 0, drawn, available, scratch)
    for only_one in range(1 + (drawn > 0)):
        half, count = _list_entries(keys, own, available if only_one else params.max_features, scratch)
        listed = scratch.sorted[half][:count]
        any_varies, (start, stop) = _evaluate_columns(params, keys, listed, key, only_one > 0, scratch)
        if any_varies:
            break
    put_back_columns(drawn, scratch)
    for index in range(split.rows):
        put(scratch.block, index, keys.zero_keys[split.column])
    for entry in listed[start:stop]:
        put(scratch.block, entry & _INDEX, get(keys.keys, entry >> 32))
    return count
