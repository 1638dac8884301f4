"""The exact best cut of one column with many keys, in float64."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.keys import LANES
from foldwise.engines.trees.cart.state import CENTRED, GINI, RADIX_BITS, Scratch
from foldwise.engines.trees.cart.summary import LOG_2, x_log_x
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
def radix_sort(rows: int, span: int, scratch: Scratch) -> int:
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
            place = get(digits, entry >> shift & mask)
            put(target, place, entry)
            put(digits, entry >> shift & mask, place + 1)
        source, target = target, source
    return -(-bits // width) % 2


@kernel(inline=True)
def label_segments(visit: Any, scratch: Scratch) -> None:
    """Where classes are scored one by one, make each row's value its segment."""
    for segment in range(visit.present * (visit.scoring != CENTRED)):
        for index in range(scratch.segments[segment], scratch.segments[segment + 1]):
            put(scratch.values, index, segment)


@kernel(inline=True)
def _list_items(visit: Any, keys: np.ndarray, place: int, lowest: int, span: int, scratch: Scratch) -> int:
    """Fill `scratch.items` in order of key, and count them. Where keys are dense, adding up replaces sorting."""
    items, rows, weights, values = scratch.items, visit.rows, scratch.weights, scratch.values
    if visit.scoring == CENTRED and span <= 2 * rows:
        for key in range(span):
            items[key].key, items[key].rows, items[key].weight, items[key].value = key, 0, 0.0, 0.0
        for index in range(rows):
            item = items[np.uint64(get(keys, index * LANES + place) - lowest)]
            item.rows += 1
            item.weight += get(weights, index)
            item.value += get(values, index)
        return span
    for index in range(rows):
        put(scratch.sorted, index, (get(keys, index * LANES + place) - lowest) << 32 | index)
    label_segments(visit, scratch)
    entries = scratch.sorted[radix_sort(rows, span, scratch)]
    for index in range(rows):
        item, entry = items[index], get(entries, index)
        item.key, item.rows, item.weight, item.value = (
            entry >> 32,
            1,
            get(weights, entry & 0xFFFFFFFF),
            get(values, entry & 0xFFFFFFFF),
        )
    return rows


@kernel(inline=True)
def _scan(rules: Any, visit: Any, scoring: int, count: int, first_key: int, scratch: Scratch) -> tuple[float, int]:
    """The best score and key. Weights are shares of the node's, and the terms are those of `left_sums.py`."""
    totals, scale, parent = scratch.totals, 1 / visit.weight, visit.parent_score
    least_rows, most_rows = rules.min_leaf_rows, visit.rows - rules.min_leaf_rows
    least = visit.min_weight * scale * (1 - 1e-12)
    for segment in range(visit.present * (scoring != CENTRED)):
        totals[segment, 1] = 0.0
    best, best_key, last_key, rows = -1.0, 0, -1, 0
    left = left_terms = 0.0
    right_terms = parent
    for index in range(count):
        item, right = get(scratch.items, index), max(1.0 - left, 1e-15)
        # The score is above / below; comparing without the division is much faster.
        if scoring == CENTRED:
            above, below = left_terms * left_terms, left * right
        elif scoring == GINI:
            above, below = left_terms * right + (right_terms - parent * right) * left, left * right
        else:
            above, below = left_terms + right_terms - x_log_x(left) - x_log_x(right) - parent, 1.0
        is_better = above > best * _MARGIN * below and item.key > last_key >= first_key and item.rows > 0
        if is_better and least_rows <= rows <= most_rows and min(left, right) >= least:
            best, best_key = above / below, last_key
        weight = item.weight * scale
        last_key, rows, left = item.key if item.rows else last_key, rows + item.rows, left + weight
        if scoring == CENTRED:
            left_terms += item.value * scale
            continue
        segment = int(item.value)
        here = totals[segment, 1]
        there = totals[segment, 0] * scale - here
        totals[segment, 1] = here + weight
        if scoring == GINI:
            left_terms += weight * (2 * here + weight)
            right_terms -= weight * (2 * there - weight)
        else:
            left_terms += x_log_x(here + weight) - x_log_x(here)
            right_terms += x_log_x(there - weight) - x_log_x(there)
    return best, best_key


@kernel(inline=True)
def best_of_items(rules: Any, visit: Any, count: int, first_key: int, scratch: Scratch) -> tuple[float, int]:
    """The gain (negative if there is none) and key of the best cut of `scratch.items`, from `first_key` on."""
    if visit.scoring == CENTRED:
        score, key = _scan(rules, visit, CENTRED, count, first_key, scratch)
        score *= 2 if rules.classes else 1
    else:
        score, key = _scan(rules, visit, visit.scoring, count, first_key, scratch)
        score = (max(score, 0.0) if score > -1 else score) / (1.0 if visit.scoring == GINI else LOG_2)
    return score * visit.weight, key


@kernel(inner=True)
def best_cut(
    rules: Any, visit: Any, keys: np.ndarray, place: int, lowest: int, first_cut: int, highest: int, scratch: Scratch
) -> tuple[float, int]:
    """The gain and key of the best cut, from `first_cut` on, of lane `place` of `keys`."""
    count = _list_items(visit, keys, place, lowest, highest - lowest + 1, scratch)
    gain, key = best_of_items(rules, visit, count, first_cut - lowest, scratch)
    return gain, lowest + key
