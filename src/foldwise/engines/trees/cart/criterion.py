"""The criteria (squared error, Gini and entropy): a node's impurity and value, and its rows' sums in fixed point."""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.cart.keys import LANE_IDS, LANES
from foldwise.engines.trees.cart.state import BITS, CENTRED, ENTROPY, GINI, CartScratch, GrowingTree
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
def x_log_x(x: Vector) -> Vector:
    return x * log(maximum(x, 1e-300))


@kernel(inline=True)
def _regression_impurity(
    tree: GrowingTree, order: np.ndarray, node: np.record, split: np.record, scratch: CartScratch
) -> None:
    # Measured from one of the targets, so that equal ones give exactly 0 and a large offset costs no digits.
    origin, lanes = get(tree.targets, get(order, 0)), load(LANE_IDS, 0, LANES)
    weights = moments = squares = splat(0.0, LANES)
    for index in range(0, split.rows, LANES):
        row_ids = load_indices(order, index, LANES)
        weight = select(lanes < split.rows - index, gather(tree.weights, 0, row_ids, 1), 0.0)
        distances = gather(tree.targets, 0, row_ids, 1) - origin
        store(scratch.weights, index, weight)
        store(scratch.values, index, distances)
        weights += weight
        moments += weight * distances
        squares += weight * distances * distances
    node.weight = total(weights)
    mean, mean_square = total(moments) / node.weight, total(squares) / node.weight
    split.centre, node.value, node.impurity = mean, origin + mean, max(mean_square - mean**2, 0.0)
    split.present, split.criterion, split.spread = 1, CENTRED, np.sqrt(node.impurity + 1e-14 * mean_square)
    scratch.segments[0], scratch.segments[1] = 0, split.rows


@kernel(inline=True)
def _find_segments(
    params: np.record, tree: GrowingTree, order: np.ndarray, split: np.record, scratch: CartScratch
) -> None:
    """Set where each class present starts, and its weight."""
    rows, lanes, present, start = split.rows, load(LANE_IDS, 0, LANES), 0, 0
    for index in range(0, 0 if split.only_counts else rows, LANES):
        weight = (
            splat(1.0, LANES) if params.unweighted else gather(tree.weights, 0, load_indices(order, index, LANES), 1)
        )
        store(scratch.weights, index, weight)
    while start < rows:
        end = get(tree.class_ends, np.int64(get(tree.targets, get(order, start))))
        scratch.segments[present], index, weights = start, start, splat(0.0, LANES)
        if split.only_counts:
            scratch.totals[present, 0] = size = count_below(order[start:rows], end)
            start, present = start + size, present + 1
            continue
        while index + LANES <= rows and get(order, index + LANES - 1) < end:
            weights += load(scratch.weights, index, LANES)
            index += LANES
        inside = (reinterpret(load(order, index, LANES), np.int32) < end) & (lanes < rows - index)
        scratch.totals[present, 0] = total(weights + select(inside, load(scratch.weights, index, LANES), 0.0))
        start, present = index + count_bits(mask_bits(inside)), present + 1
    scratch.segments[present], split.present = rows, present
    store(scratch.weights, rows, splat(0.0, LANES))


@kernel(inline=True)
def _classification_impurity(
    params: np.record, tree: GrowingTree, order: np.ndarray, node: np.record, split: np.record, scratch: CartScratch
) -> None:
    # Random cuts on strips count each class's rows, and then need nothing for each row but its keys.
    split.only_counts = params.unweighted and params.by_strips and params.random_thresholds and split.rows > BITS
    _find_segments(params, tree, order, split, scratch)
    weight, majority, totals = 0.0, 0, scratch.totals
    for segment in range(split.present):
        weight += totals[segment, 0]
        majority = select(totals[segment, 0] > totals[majority, 0], segment, majority)
    node.weight, node.value = weight, get(tree.targets, get(order, scratch.segments[majority]))
    split.ordering_class, split.parent_score, node.impurity, split.spread = majority, 0.0, 0.0, 0.0
    for segment in range(split.present * (split.present > 1)):
        share = totals[segment, 0] / weight
        split.parent_score += x_log_x(share) if params.entropy else share * share
        node.impurity += -x_log_x(share) / LOG_2 if params.entropy else share * (1 - share)
    if node.impurity > 0:
        split.criterion = (
            ENTROPY if params.entropy else CENTRED if split.present == 2 and not split.only_counts else GINI
        )
        split.centre = totals[1, 0] / weight
        split.spread = 2 * split.centre * (totals[0, 0] / weight) if split.criterion == CENTRED else 1.0


@kernel(inline=True)
def compute_impurity(params: np.record, tree: GrowingTree, node: np.record, scratch: CartScratch) -> bool:
    """Say whether the node is impure."""
    split, order = scratch.split[0], tree.order[node.start :]
    split.rows, split.ordering_class = node.stop - node.start, 0
    if split.rows == 1:
        node.weight, node.value, node.impurity = get(tree.weights, order[0]), get(tree.targets, order[0]), 0.0
        return False
    if params.classes:
        _classification_impurity(params, tree, order, node, split, scratch)
    else:
        _regression_impurity(tree, order, node, split, scratch)
    split.weight = node.weight
    return split.spread * node.weight > 1e-290


@kernel(inline=True)
def to_fixed_point(split: np.record, scratch: CartScratch) -> None:
    """Centre and weigh `values`, and fill `packed`. The values' magnitudes add up to at most weight times spread."""
    weight_scale = split.weight_scale = UNITS / split.weight
    value_scale = split.value_scale = weight_scale / split.spread
    if split.only_counts:
        split.weight_units = 0
        for segment in range(split.present):
            scratch.class_units[segment] = scratch.totals[segment, 0] * weight_scale
            split.weight_units += scratch.class_units[segment]
        return
    mean, first_class = split.centre, scratch.segments[1]
    all_weights = all_values = splat(np.int32(0), LANES)
    for index in range(0, split.rows, LANES):
        weight = load(scratch.weights, index, LANES)
        # Among classes, a row's value is 0 in the first and otherwise 1.
        is_first = load(LANE_IDS, 0, LANES) < first_class - index
        centred = weight * (
            (select(is_first, 0.0, 1.0) if split.present > 1 else load(scratch.values, index, LANES)) - mean
        )
        store(scratch.values, index, centred)
        weights, values = convert(weight * weight_scale + 0.5, np.int32), convert(centred * value_scale, np.int32)
        packed = convert(values, np.int64) << 32 | convert(reinterpret(weights, np.uint32), np.int64)
        store(scratch.packed, 2 * index, reinterpret(packed, np.int32))
        all_weights += weights
        all_values += values
    split.weight_units, split.value_units = total(all_weights), total(all_values)
    for segment in range(split.present * (split.criterion != CENTRED)):
        stop, units = get(scratch.segments, segment + 1), splat(np.int32(0), LANES)
        for index in range(get(scratch.segments, segment), stop, LANES):
            weights = convert(load(scratch.weights, index, LANES) * weight_scale + 0.5, np.int32)
            units += select(load(LANE_IDS, 0, LANES) < stop - index, weights, 0)
        scratch.class_units[segment] = total(units)
