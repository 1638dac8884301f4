"""The exact best cut of one column with many keys, in float64."""

import numpy as np

from foldwise.engines.trees.cart.criterion import LOG_2, x_log_x
from foldwise.engines.trees.cart.keys import LANES
from foldwise.engines.trees.cart.state import CENTRED, GINI, RADIX_BITS, CartScratch
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put

# A later cut must be better by more than rounding.
_MARGIN = 1 + 1e-12


@kernel(inline=True)
def _bit_length(number: int) -> int:
    bits = 0
    while number >> bits:
        bits += 1
    return bits


@kernel(inline=True)
def radix_sort(rows: int, span: int, scratch: CartScratch) -> int:
    """Sort `scratch.sorted[0]` by its high 32 bits, which are below `span`, and give the row that holds the result."""
    # A pass has about as many digits as there are rows.
    source, target, digits = scratch.sorted[0], scratch.sorted[1], scratch.digits
    bits = _bit_length(span - 1)
    passes = -(-bits // min(_bit_length(rows) + 1, RADIX_BITS))
    width = -(-bits // passes)
    mask = (1 << width) - 1
    for shift in range(32, 32 + bits, width):
        for digit in range(mask + 1):
            put(digits, digit, 0)
        for index in range(rows):
            add(digits, get(source, index) >> shift & mask, 1)
        start = 0
        for digit in range(mask + 1):
            count = get(digits, digit)
            put(digits, digit, start)
            start += count
        for index in range(rows):
            entry = get(source, index)
            position = get(digits, entry >> shift & mask)
            put(target, position, entry)
            put(digits, entry >> shift & mask, position + 1)
        source, target = target, source
    return -(-bits // width) % 2


@kernel(inline=True)
def label_segments(split: np.record, scratch: CartScratch) -> None:
    """Where classes are scored one by one, make each row's value its segment."""
    for segment in range(split.present * (split.criterion != CENTRED)):
        for index in range(scratch.segments[segment], scratch.segments[segment + 1]):
            put(scratch.values, index, segment)


@kernel(inline=True)
def _list_items(split: np.record, keys: np.ndarray, lane: int, lowest: int, span: int, scratch: CartScratch) -> int:
    """Fill `scratch.items` in order of key, and count them. Where keys are dense, adding up replaces sorting."""
    items, rows, weights, values = scratch.items, split.rows, scratch.weights, scratch.values
    if split.criterion == CENTRED and span <= 2 * rows:
        for key in range(span):
            items[key].key, items[key].rows, items[key].weight, items[key].value = key, 0, 0.0, 0.0
        for index in range(rows):
            item = items[np.uint64(get(keys, index * LANES + lane) - lowest)]
            item.rows += 1
            item.weight += get(weights, index)
            item.value += get(values, index)
        return span
    for index in range(rows):
        put(scratch.sorted, index, (get(keys, index * LANES + lane) - lowest) << 32 | index)
    label_segments(split, scratch)
    entries = scratch.sorted[radix_sort(rows, span, scratch)]
    for index in range(rows):
        item, entry = items[index], get(entries, index)
        item.key, item.rows = entry >> 32, 1
        item.weight, item.value = get(weights, entry & 0xFFFFFFFF), get(values, entry & 0xFFFFFFFF)
    return rows


@kernel(inline=True)
def _scan(
    params: np.record, split: np.record, criterion: int, count: int, first_key: int, scratch: CartScratch
) -> tuple[float, int]:
    """The best score and key. Weights are shares of the node's, and the terms are those of `criterion.py`."""
    totals, scale, parent = scratch.totals, 1 / split.weight, split.parent_score
    least_rows, most_rows = params.min_samples_leaf, split.rows - params.min_samples_leaf
    least = split.min_weight * scale * (1 - 1e-12)
    for segment in range(split.present * (criterion != CENTRED)):
        totals[segment, 1] = 0.0
    best, best_key, last_key, rows = -1.0, 0, -1, 0
    left = left_terms = 0.0
    right_terms = parent
    for index in range(count):
        item, right = get(scratch.items, index), max(1.0 - left, 1e-15)
        # Comparing scores without the division is much faster.
        if criterion == CENTRED:
            numerator, denominator = left_terms * left_terms, left * right
        elif criterion == GINI:
            numerator, denominator = left_terms * right + (right_terms - parent * right) * left, left * right
        else:
            numerator, denominator = left_terms + right_terms - x_log_x(left) - x_log_x(right) - parent, 1.0
        is_better = numerator > best * _MARGIN * denominator and item.key > last_key >= first_key and item.rows > 0
        if is_better and least_rows <= rows <= most_rows and min(left, right) >= least:
            best, best_key = numerator / denominator, last_key
        weight = item.weight * scale
        last_key, rows, left = item.key if item.rows else last_key, rows + item.rows, left + weight
        if criterion == CENTRED:
            left_terms += item.value * scale
            continue
        segment = int(item.value)
        class_left = totals[segment, 1]
        class_right = totals[segment, 0] * scale - class_left
        totals[segment, 1] = class_left + weight
        if criterion == GINI:
            left_terms += weight * (2 * class_left + weight)
            right_terms -= weight * (2 * class_right - weight)
        else:
            left_terms += x_log_x(class_left + weight) - x_log_x(class_left)
            right_terms += x_log_x(class_right - weight) - x_log_x(class_right)
    return best, best_key


@kernel(inline=True)
def best_of_items(
    params: np.record, split: np.record, count: int, first_key: int, scratch: CartScratch
) -> tuple[float, int]:
    """The gain (negative if there is none) and key of the best cut of `scratch.items`, from `first_key` on."""
    if split.criterion == CENTRED:
        score, key = _scan(params, split, CENTRED, count, first_key, scratch)
        score *= 2 if params.classes else 1
    else:
        score, key = _scan(params, split, split.criterion, count, first_key, scratch)
        score = (max(score, 0.0) if score > -1 else score) / (1.0 if split.criterion == GINI else LOG_2)
    return score * split.weight, key


@kernel(inner=True)
def best_cut(
    params: np.record, split: np.record, keys: np.ndarray, lane: int, bounds: tuple[int, ...], scratch: CartScratch
) -> tuple[float, int]:
    """The gain and key of the best cut in one lane of `keys`. `bounds` are its least key, first cut and greatest."""
    lowest, first_cut, highest = bounds
    count = _list_items(split, keys, lane, lowest, highest - lowest + 1, scratch)
    gain, key = best_of_items(params, split, count, first_cut - lowest, scratch)
    return gain, lowest + key
