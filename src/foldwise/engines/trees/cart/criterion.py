"""The criteria (squared error, Gini and entropy): a node's impurity and value, and the scores of its cuts.

Cuts are scored for eight columns at once, a column in each lane, from the fixed-point sums to their left. The sums come
from comparing every row with every cut, which is exact and has no branch to mispredict on the small nodes that make up
most of a tree, or else from a histogram over the node's own range of keys. So the resolution grows as nodes shrink, and
a skewed column loses nothing to a fixed set of bins.
"""

from typing import NamedTuple

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.cart.keys import HALF, LANE_IDS, LANES
from foldwise.engines.trees.cart.partitioner import strip_start
from foldwise.engines.trees.cart.state import BITS, CENTRED, CUTS, ENTROPY, GINI, CartScratch, GrowingTree
from foldwise.models.trees.nodes import count_below
from foldwise.runtime.elementary import log
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.vectors import (
    convert,
    count_bits,
    gather,
    lane,
    load,
    load_indices,
    mask_bits,
    maximum,
    minimum,
    permute,
    reinterpret,
    select,
    splat,
    store,
    total,
)

# Fixed-point sums of a whole node come to this, which leaves an int32 room for their rounding.
UNITS = 2.0**30
LOG_2 = float(np.log(2))
# Parts of `scratch.sums`, each with a vector for each cut.
KEYS, WEIGHTS, VALUES, ROWS, ALL_WEIGHTS, LEFT_TERMS, RIGHT_TERMS = range(0, 7 * CUTS * LANES, CUTS * LANES)
_PACKED_HALVES = 2 * LANES


@kernel(inline=True)
def x_log_x(x: Vector) -> Vector:
    return x * log(maximum(x, 1e-300))


@kernel(inline=True)
def _regression_impurity(tree: GrowingTree, order: np.ndarray, node: np.record, scratch: CartScratch) -> None:
    # Measured from one of the targets, so that equal ones give exactly 0 and a large offset costs no digits.
    split, origin, lanes = scratch.split[0], get(tree.targets, get(order, 0)), load(LANE_IDS, 0, LANES)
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
def _find_segments(params: np.record, tree: GrowingTree, order: np.ndarray, scratch: CartScratch) -> None:
    """Set where each class present starts, and its weight."""
    split = scratch.split[0]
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
    params: np.record, tree: GrowingTree, order: np.ndarray, node: np.record, scratch: CartScratch
) -> None:
    split = scratch.split[0]
    # Random cuts on strips count each class's rows, and then need nothing for each row but its keys.
    split.only_counts = params.unweighted and params.by_strips and params.random_thresholds and split.rows > BITS
    _find_segments(params, tree, order, scratch)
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
        _classification_impurity(params, tree, order, node, scratch)
    else:
        _regression_impurity(tree, order, node, scratch)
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


class LaneCuts(NamedTuple):
    """`size` cuts, whose keys are in `scratch.sums`. Only those from `lowest` to below `highest` split anything."""

    size: int
    lowest: Vector
    highest: Vector
    width: int  # lanes in use
    in_histogram: bool  # whether `scratch.cells` has each key's cut


@kernel(inline=True)
def lay_out_histogram(
    keys: np.ndarray, split: np.record, lowest: Vector, shifts: Vector, count: int, width: int, scratch: CartScratch
) -> None:
    """Cut c of a lane takes the keys up to `lowest + ((c + 1) << shift) - 1`."""
    lanes, rows = load(LANE_IDS, 0, LANES), split.rows
    for index in range(0 if split.in_strips else rows):
        cuts = minimum((load(keys, index * LANES, LANES) - lowest) >> shifts, count)
        store(scratch.cells, index * LANES, convert(cuts * LANES + lanes, np.uint16))
    for position in range(width * split.in_strips):
        # Adding to one cell must wait for the last addition, so odd rows take the idle lanes if there are enough.
        target_lanes = (lanes & (width <= HALF)) * HALF + position
        for index in range(strip_start(rows, position), strip_start(rows, position) + rows, LANES):
            cuts = minimum((load(keys, index, LANES) - lane(lowest, position)) >> lane(shifts, position), count)
            store(scratch.cells, index, convert(cuts * LANES + target_lanes, np.uint16))
    for cut in range(count):
        store(scratch.sums, KEYS + cut * LANES, lowest + ((cut + 1) << shifts) - 1)


@kernel(inline=True)
def _by_comparison(
    keys: np.ndarray, start: int, stop: int, first: int, step: int, count: int, scratch: CartScratch, pairs: bool
) -> None:
    """`pairs` is a constant at each call: whether to take two cuts in each pass over the rows."""
    sums, packed = scratch.sums, scratch.packed
    for cell in range(0, count * LANES, (1 + pairs) * LANES):
        cut, next_cut = load(sums, KEYS + cell, LANES), load(sums, KEYS + cell + LANES, LANES)
        weights = values = next_weights = next_values = splat(np.int32(0), LANES)
        for index in range(start, stop):
            row, word = load(keys, index * LANES, LANES), 2 * (first + index * step)
            weight, value = get(packed, word), get(packed, word + 1)
            weights += select(row > cut, np.int32(0), weight)
            values += select(row > cut, np.int32(0), value)
            next_weights += select(row > next_cut, np.int32(0), weight)
            next_values += select(row > next_cut, np.int32(0), value)
        store(sums, WEIGHTS + cell, weights)
        store(sums, VALUES + cell, values)
        if pairs:
            store(sums, WEIGHTS + cell + LANES, next_weights)
            store(sums, VALUES + cell + LANES, next_values)


@kernel(inline=True)
def _by_strips(split: np.record, width: int, start: int, stop: int, counts: bool, scratch: CartScratch) -> None:
    """As `_by_comparison`, for one cut in each lane. `counts` adds up rows, and not their packed sums."""
    lanes, cuts = load(LANE_IDS, 0, LANES), load(scratch.sums, KEYS, LANES)
    for position in range(width):
        rows, packed, strip = splat(np.int32(0), LANES), splat(0, LANES), strip_start(split.rows, position)
        for index in range(start, stop, LANES):
            goes_left = (load(scratch.block, strip + index, LANES) <= lane(cuts, position)) & (lanes < stop - index)
            if counts or split.only_counts:
                rows += convert(goes_left, np.int32)
            else:
                packed += select(goes_left, reinterpret(load(scratch.packed, 2 * index, _PACKED_HALVES), np.int64), 0)
        word = total(packed) + np.int64(total(rows) * (1.0 if counts else split.weight_scale))
        put(scratch.sums, WEIGHTS + position, word)
        put(scratch.sums, VALUES + position, word >> 32)


@kernel(inline=True)
def _by_histogram(
    cuts: LaneCuts, start: int, stop: int, first: int, step: int, strip: int, scratch: CartScratch
) -> None:
    """`strip` is the length of one, or the constant 0. The histogram is all zeros before and after."""
    histogram, cells, width = scratch.histogram, scratch.cells, cuts.width
    for index in range(start, stop):
        word = lane(reinterpret(load(scratch.packed, 2 * (first + index * step), 2), np.int64), 0)
        for position in range(LANES):
            if (position if strip else position // 2 * 2) < width:
                add(histogram, get(cells, position * strip + index if strip else index * LANES + position), word)
    running = splat(np.int64(0), LANES)
    for cell in range(0, (cuts.size + 1) * LANES, LANES):
        running += load(histogram, cell, LANES)
        store(histogram, cell, splat(np.int64(0), LANES))
        weights, values = convert(running, np.int32), convert(running >> 32, np.int32)
        if strip and width <= HALF:
            other_half = load(LANE_IDS, 0, LANES) ^ HALF
            weights, values = weights + permute(weights, other_half), values + permute(values, other_half)
        store(scratch.sums, WEIGHTS + cell, weights)
        store(scratch.sums, VALUES + cell, values)


@kernel(inline=True)
def _add_class(split: np.record, segment: int, count: int, scratch: CartScratch) -> None:
    sums, whole = scratch.sums, scratch.class_units[segment]
    for cell in range(0, count * LANES, LANES):
        units = load(sums, WEIGHTS + cell, LANES)
        left, right = convert(units, np.float32) * (1 / UNITS), convert(whole - units, np.float32) * (1 / UNITS)
        if split.criterion == GINI:
            left, right = left * left, right * right
        else:
            left, right = narrow_x_log_x(left), narrow_x_log_x(right)
        if segment:
            units += load(sums, ALL_WEIGHTS + cell, LANES)
            left += reinterpret(load(sums, LEFT_TERMS + cell, LANES), np.float32)
            right += reinterpret(load(sums, RIGHT_TERMS + cell, LANES), np.float32)
        store(sums, ALL_WEIGHTS + cell, units)
        store(sums, LEFT_TERMS + cell, reinterpret(left, np.int32))
        store(sums, RIGHT_TERMS + cell, reinterpret(right, np.int32))


@kernel(inline=True)
def narrow_x_log_x(shares: Vector) -> Vector:
    return convert(x_log_x(convert(shares, np.float64)), np.float32)


@kernel(inline=True)
def sum_left(params: np.record, split: np.record, keys: np.ndarray, cuts: LaneCuts, scratch: CartScratch) -> None:
    """One pass to count rows if leaves must have several, then one for all rows or one for each class."""
    for segment in range(-(params.min_samples_leaf > 1), 1 if split.criterion == CENTRED else split.present):
        start, stop = 0, split.rows
        if segment >= 0 and split.criterion != CENTRED:
            start, stop = scratch.segments[segment], scratch.segments[segment + 1]
        first, step = (len(scratch.packed) - 1, 0) if segment < 0 else (0, 1)
        if cuts.in_histogram and split.in_strips:
            # The `max` only tells the compiler that this is not 0.
            _by_histogram(cuts, start, stop, first, step, max(strip_start(split.rows, 1), 1), scratch)
        elif cuts.in_histogram:
            _by_histogram(cuts, start, stop, first, step, 0, scratch)
        elif split.in_strips:
            _by_strips(split, cuts.width, start, stop, segment < 0, scratch)
        elif cuts.size == 1:
            _by_comparison(keys, start, stop, first, step, 1, scratch, False)
        else:
            _by_comparison(keys, start, stop, first, step, cuts.size, scratch, True)
        if segment < 0:
            for cell in range(0, cuts.size * LANES, LANES):
                store(scratch.sums, ROWS + cell, load(scratch.sums, WEIGHTS + cell, LANES))
        elif split.criterion != CENTRED:
            _add_class(split, segment, cuts.size, scratch)


@kernel(inline=True)
def _score(split: np.record, criterion: int, sums: np.ndarray, cell: int, units: Vector, drift: float) -> Vector:
    left, right = convert(maximum(units, 1), np.float32), convert(maximum(split.weight_units - units, 1), np.float32)
    if criterion == CENTRED:
        surplus = convert(load(sums, VALUES + cell, LANES), np.float32) - left * drift
        return surplus * surplus / (left * right)
    left, right = left * (1 / UNITS), right * (1 / UNITS)
    left_terms = reinterpret(load(sums, LEFT_TERMS + cell, LANES), np.float32)
    right_terms = reinterpret(load(sums, RIGHT_TERMS + cell, LANES), np.float32)
    if criterion == GINI:
        return maximum(left_terms / left + right_terms / right - split.parent_score, 0.0)
    return maximum(
        (left_terms - narrow_x_log_x(left)) + (right_terms - narrow_x_log_x(right)) - split.parent_score, 0.0
    )


@kernel(inline=True)
def _best(
    params: np.record, split: np.record, criterion: int, limited: bool, cuts: LaneCuts, sums: np.ndarray
) -> tuple[Vector, Vector]:
    # Rounding leaves the centred values a small sum, which is taken out again in proportion to weight.
    drift, least = split.value_units / split.weight_units, np.int64(split.min_weight * split.weight_scale * (1 - 1e-6))
    best, best_keys = splat(np.float32(-1), LANES), cuts.lowest
    for cell in range(0, cuts.size * LANES, LANES):
        keys = load(sums, KEYS + cell, LANES)
        units = load(sums, (WEIGHTS if criterion == CENTRED else ALL_WEIGHTS) + cell, LANES)
        score = select(
            (keys >= cuts.lowest) & (keys < cuts.highest), _score(split, criterion, sums, cell, units, drift), -1.0
        )
        if limited:
            score = select((units >= least) & (split.weight_units - units >= least), score, -1.0)
            if params.min_samples_leaf > 1:
                rows = load(sums, ROWS + cell, LANES)
                score = select(
                    (rows >= params.min_samples_leaf) & (split.rows - rows >= params.min_samples_leaf), score, -1.0
                )
            # Cuts come in the order of rows, and among equals the lowest is wanted.
            best_keys = select((score == best) & (keys < best_keys), keys, best_keys)
        best_keys = select(score > best, keys, best_keys)
        best = maximum(score, best)
    return best, best_keys


@kernel(inline=True)
def score_cuts(
    params: np.record, split: np.record, keys: np.ndarray, cuts: LaneCuts, scratch: CartScratch
) -> tuple[Vector, Vector]:
    """Each lane's best score (-1 if it has none) and cut."""
    sum_left(params, split, keys, cuts, scratch)
    limited = params.exact or params.min_samples_leaf > 1 or split.min_weight > 0
    if split.criterion == CENTRED and not limited:
        return _best(params, split, CENTRED, False, cuts, scratch.sums)
    return _best(params, split, split.criterion, limited, cuts, scratch.sums)


@kernel(inline=True)
def score_to_gain(params: np.record, split: np.record, score: float) -> float:
    """A score as the decrease in impurity times weight."""
    if split.criterion == CENTRED:
        return score * split.weight * (split.weight_scale / split.value_scale) ** 2 * (2 if params.classes else 1)
    return score * split.weight / (1.0 if split.criterion == GINI else LOG_2)
