"""A node's weight, value and impurity, and its rows' sums in the form that splits are scored from."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.keys import LANES, PLACES
from foldwise.engines.trees.cart.state import BITS, CENTRED, ENTROPY, GINI, Scratch, Tree
from foldwise.models.trees.nodes import count_below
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
    origin, places = get(tree.targets, get(order, 0)), load(PLACES, 0, LANES)
    weights = moments = squares = splat(0.0, LANES)
    for index in range(0, visit.rows, LANES):
        eight = load_indices(order, index, LANES)
        own = select(places < visit.rows - index, gather(tree.weights, 0, eight, 1), 0.0)
        distances = gather(tree.targets, 0, eight, 1) - origin
        store(scratch.weights, index, own)
        store(scratch.values, index, distances)
        weights += own
        moments += own * distances
        squares += own * distances * distances
    node.weight = total(weights)
    visit.mean, mean_square = total(moments) / node.weight, total(squares) / node.weight
    node.value, node.impurity = origin + visit.mean, max(mean_square - visit.mean**2, 0.0)
    visit.present, visit.scoring, visit.spread = 1, CENTRED, np.sqrt(node.impurity + 1e-14 * mean_square)
    scratch.segments[0], scratch.segments[1] = 0, visit.rows


@kernel(inline=True)
def _find_segments(rules: Any, tree: Tree, order: np.ndarray, visit: Any, scratch: Scratch) -> None:
    """Set where each class present starts, and its weight."""
    rows, places, present, start = visit.rows, load(PLACES, 0, LANES), 0, 0
    for index in range(0, 0 if visit.only_counts else rows, LANES):
        own = splat(1.0, LANES) if rules.unweighted else gather(tree.weights, 0, load_indices(order, index, LANES), 1)
        store(scratch.weights, index, own)
    while start < rows:
        end = get(tree.class_ends, np.int64(get(tree.targets, get(order, start))))
        scratch.segments[present], index, weights = start, start, splat(0.0, LANES)
        if visit.only_counts:
            scratch.totals[present, 0] = size = count_below(order[start:rows], end)
            start, present = start + size, present + 1
            continue
        while index + LANES <= rows and get(order, index + LANES - 1) < end:
            weights += load(scratch.weights, index, LANES)
            index += LANES
        inside = (reinterpret(load(order, index, LANES), np.int32) < end) & (places < rows - index)
        scratch.totals[present, 0] = total(weights + select(inside, load(scratch.weights, index, LANES), 0.0))
        start, present = index + count_bits(mask_bits(inside)), present + 1
    scratch.segments[present], visit.present = rows, present
    store(scratch.weights, rows, splat(0.0, LANES))


@kernel(inline=True)
def _summarise_classes(rules: Any, tree: Tree, order: np.ndarray, node: Any, visit: Any, scratch: Scratch) -> None:
    # Random cuts on strips count each class's rows, and then need nothing for each row but its keys.
    visit.only_counts = rules.unweighted and rules.by_strips and rules.random_thresholds and visit.rows > BITS
    _find_segments(rules, tree, order, visit, scratch)
    weight, heaviest, totals = 0.0, 0, scratch.totals
    for segment in range(visit.present):
        weight += totals[segment, 0]
        heaviest = select(totals[segment, 0] > totals[heaviest, 0], segment, heaviest)
    node.weight, node.value = weight, get(tree.targets, get(order, scratch.segments[heaviest]))
    visit.ordering_class, visit.parent_score, node.impurity, visit.spread = heaviest, 0.0, 0.0, 0.0
    for segment in range(visit.present * (visit.present > 1)):
        share = totals[segment, 0] / weight
        visit.parent_score += x_log_x(share) if rules.entropy else share * share
        node.impurity += -x_log_x(share) / LOG_2 if rules.entropy else share * (1 - share)
    if node.impurity > 0:
        visit.scoring = ENTROPY if rules.entropy else CENTRED if visit.present == 2 and not visit.only_counts else GINI
        visit.mean = totals[1, 0] / weight
        visit.spread = 2 * visit.mean * (totals[0, 0] / weight) if visit.scoring == CENTRED else 1.0


@kernel(inline=True)
def summarise(rules: Any, tree: Tree, node: Any, scratch: Scratch) -> bool:
    """Say whether the node is impure."""
    visit, order = scratch.visit[0], tree.order[node.start :]
    visit.rows, visit.ordering_class = node.stop - node.start, 0
    if visit.rows == 1:
        node.weight, node.value, node.impurity = get(tree.weights, order[0]), get(tree.targets, order[0]), 0.0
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
    if visit.only_counts:
        visit.weight_units = 0
        for segment in range(visit.present):
            scratch.class_units[segment] = scratch.totals[segment, 0] * weight_scale
            visit.weight_units += scratch.class_units[segment]
        return
    mean, first_class = visit.mean, scratch.segments[1]
    all_weights = all_values = splat(np.int32(0), LANES)
    for index in range(0, visit.rows, LANES):
        own = load(scratch.weights, index, LANES)
        # Among classes, a row's value is 0 in the first and otherwise 1.
        is_first = load(PLACES, 0, LANES) < first_class - index
        centred = own * (
            (select(is_first, 0.0, 1.0) if visit.present > 1 else load(scratch.values, index, LANES)) - mean
        )
        store(scratch.values, index, centred)
        weights, values = convert(own * weight_scale + 0.5, np.int32), convert(centred * value_scale, np.int32)
        words = convert(values, np.int64) << 32 | convert(reinterpret(weights, np.uint32), np.int64)
        store(scratch.words, 2 * index, reinterpret(words, np.int32))
        all_weights += weights
        all_values += values
    visit.weight_units, visit.value_units = total(all_weights), total(all_values)
    for segment in range(visit.present * (visit.scoring != CENTRED)):
        stop, units = get(scratch.segments, segment + 1), splat(np.int32(0), LANES)
        for index in range(get(scratch.segments, segment), stop, LANES):
            weights = convert(load(scratch.weights, index, LANES) * weight_scale + 0.5, np.int32)
            units += select(load(PLACES, 0, LANES) < stop - index, weights, 0)
        scratch.class_units[segment] = total(units)
