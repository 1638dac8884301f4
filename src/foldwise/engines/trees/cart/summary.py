"""A node's weight, value and impurity, and its rows' sums in the form that splits are scored from."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.keys import LANES, PLACES
from foldwise.engines.trees.cart.state import CENTRED, ENTROPY, GINI, Scratch, Tree
from foldwise.runtime.elementary import log
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get
from foldwise.runtime.vectors import (
    convert,
    count_bits,
    gather,
    load,
    load_indices,
    mask_bits,
    maximum,
    reinterpret,
    select,
    splat,
    store,
    total,
)

# Fixed-point sums of a whole node come to this, which leaves an int32 room for their rounding.
UNITS = 2.0**30
LOG_2 = float(np.log(2))


@kernel(inline=True)
def x_log_x(x: Any) -> Any:
    return x * log(maximum(x, 1e-300))


@kernel(inline=True)
def _summarise_numbers(tree: Tree, order: np.ndarray, node: Any, visit: Any, scratch: Scratch) -> None:
    # Measured from one of the targets, so that equal ones give exactly 0 and a large offset costs no digits.
    origin, places = get(tree.pairs, 2 * np.int64(order[0]) + 1), load(PLACES, 0, LANES)
    weights = moments = squares = splat(0.0, LANES)
    for index in range(0, visit.rows, LANES):
        eight = load_indices(order, index, LANES)
        own = select(places < visit.rows - index, gather(tree.pairs, 0, eight, 2), 0.0)
        distances = gather(tree.pairs, 1, eight, 2) - origin
        store(scratch.weights, index, own)
        store(scratch.values, index, distances)
        weights += own
        moments += own * distances
        squares += own * distances * distances
    node.weight = total(weights)
    visit.mean, mean_square = total(moments) / node.weight, total(squares) / node.weight
    node.value, node.impurity = origin + visit.mean, max(mean_square - visit.mean**2, 0.0)
    visit.present, visit.scoring, visit.spread = 1, CENTRED, np.sqrt(node.impurity + 1e-14 * mean_square)
    scratch.segments[0, 0], scratch.segments[1, 0] = 0, visit.rows


@kernel(inline=True)
def _find_segments(tree: Tree, order: np.ndarray, visit: Any, scratch: Scratch) -> None:
    """Set where each class present starts, and its weight. `values` becomes 0 for the first class, else 1."""
    first, last = get(tree.pairs, 2 * np.int64(order[0]) + 1), get(tree.pairs, 2 * np.int64(order[visit.rows - 1]) + 1)
    places, in_first, strangers = load(PLACES, 0, LANES), 0, np.uint64(0)
    firsts = others = splat(0.0, LANES)
    for index in range(0, visit.rows, LANES):
        eight, inside = load_indices(order, index, LANES), places < visit.rows - index
        own, labels = select(inside, gather(tree.pairs, 0, eight, 2), 0.0), gather(tree.pairs, 1, eight, 2)
        store(scratch.weights, index, own)
        store(scratch.values, index, select(labels == first, 0.0, splat(1.0, LANES)))
        firsts += select(labels == first, own, 0.0)
        others += select(labels == first, 0.0, own)
        in_first += count_bits(mask_bits(labels == first) & mask_bits(inside))
        strangers |= mask_bits((labels != first) & (labels != last)) & mask_bits(inside)
    segments, totals = scratch.segments, scratch.totals
    segments[0, 0], segments[1, 0], totals[0, 0], totals[1, 0] = 0, in_first, total(firsts), total(others)
    present, index = 1 if strangers or first == last else 2, in_first if strangers else visit.rows
    while index < visit.rows:
        segments[present, 0] = index
        label, weight = get(tree.pairs, 2 * np.int64(get(order, index)) + 1), 0.0
        while index < visit.rows and get(tree.pairs, 2 * np.int64(get(order, index)) + 1) == label:
            weight += get(scratch.weights, index)
            index += 1
        totals[present, 0] = weight
        present += 1
    segments[present, 0], visit.present = visit.rows, present


@kernel(inline=True)
def _summarise_classes(rules: Any, tree: Tree, order: np.ndarray, node: Any, visit: Any, scratch: Scratch) -> None:
    _find_segments(tree, order, visit, scratch)
    weight, heaviest, totals = 0.0, 0, scratch.totals
    for segment in range(visit.present):
        weight += totals[segment, 0]
        heaviest = select(totals[segment, 0] > totals[heaviest, 0], segment, heaviest)
    node.weight, node.value = weight, tree.pairs[order[scratch.segments[heaviest, 0]], 1]
    visit.ordering_class, visit.parent_score, node.impurity, visit.spread = heaviest, 0.0, 0.0, 0.0
    for segment in range(visit.present * (visit.present > 1)):
        share = totals[segment, 0] / weight
        visit.parent_score += x_log_x(share) if rules.entropy else share * share
        node.impurity += -x_log_x(share) / LOG_2 if rules.entropy else share * (1 - share)
    if node.impurity > 0:
        visit.scoring = ENTROPY if rules.entropy else CENTRED if visit.present == 2 else GINI
        visit.mean = totals[1, 0] / weight
        visit.spread = np.sqrt(visit.mean * totals[0, 0] / weight) if visit.scoring == CENTRED else 1.0


@kernel(inline=True)
def summarise(rules: Any, tree: Tree, node: Any, scratch: Scratch) -> bool:
    """Say whether the node is impure."""
    visit, order = scratch.visit[0], tree.order[node.start :]
    visit.rows, visit.ordering_class = node.stop - node.start, 0
    if visit.rows == 1:
        node.weight, node.value, node.impurity = tree.pairs[order[0], 0], tree.pairs[order[0], 1], 0.0
        return False
    if rules.classes:
        _summarise_classes(rules, tree, order, node, visit, scratch)
    else:
        _summarise_numbers(tree, order, node, visit, scratch)
    visit.weight = node.weight
    return visit.spread * node.weight > 1e-290


@kernel(inline=True)
def to_fixed_point(visit: Any, scratch: Scratch) -> None:
    """Centre and weigh `values`, and fill `words`. The values' magnitudes add up to at most weight times spread."""
    weight_scale = visit.weight_scale = UNITS / visit.weight
    value_scale = visit.value_scale = weight_scale / visit.spread
    mean, all_weights, all_values = visit.mean, splat(np.int32(0), LANES), splat(np.int32(0), LANES)
    for index in range(0, visit.rows, LANES):
        own = load(scratch.weights, index, LANES)
        centred = own * (load(scratch.values, index, LANES) - mean)
        store(scratch.values, index, centred)
        weights, values = convert(own * weight_scale + 0.5, np.int32), convert(centred * value_scale, np.int32)
        words = convert(values, np.int64) << 32 | convert(reinterpret(weights, np.uint32), np.int64)
        store(scratch.words, 2 * index, reinterpret(words, np.int32))
        all_weights += weights
        all_values += values
    visit.weight_units, visit.value_units = total(all_weights), total(all_values)
    for segment in range(visit.present * (visit.scoring != CENTRED)):
        units = 0
        for index in range(scratch.segments[segment, 0], scratch.segments[segment + 1, 0]):
            units += get(scratch.words, 2 * index)
        scratch.segments[segment, 1] = units
