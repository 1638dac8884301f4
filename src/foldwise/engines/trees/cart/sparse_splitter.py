"""Find a node's best split in a sparse table, exactly, in time that grows with the stored cells.

The node's entries in the drawn columns are *listed* in `scratch.sorted`, in order within each column, as the entry's
number above its row's index in the node. A column's zeros are then one item (for each class), found by subtraction.
"""

import numpy as np

from foldwise.engines.trees.cart.keys import SparseKeys
from foldwise.engines.trees.cart.sampling import draw_columns, put_back_columns, random_cut
from foldwise.engines.trees.cart.sorting import best_of_items, label_segments, radix_sort
from foldwise.engines.trees.cart.splitter import update_best
from foldwise.engines.trees.cart.state import CENTRED, NO_GAIN, CartScratch
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import below, derive

_INDEX = 0xFFFFFFFF
# Sorting an entry takes as long as passing over this many.
_SORTING_COST = 10
# A difference of weights below this share of the node's is rounding.
_LEAST_SHARE = 1e-15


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
