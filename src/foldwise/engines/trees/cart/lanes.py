"""Score cuts of eight columns at once, a column in each lane.

The sums left of each cut come from comparing every row with every cut, which is exact and has no branch to mispredict
on the small nodes that make up most of a tree, or else from a histogram over the node's own range of keys. So the
resolution grows as nodes shrink, and a skewed column loses nothing to a fixed set of bins.
"""

from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.trees.cart.keys import LANES, PLACES
from foldwise.engines.trees.cart.state import CENTRED, CUTS, GINI, Scratch
from foldwise.engines.trees.cart.summary import LOG_2, UNITS, x_log_x
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get
from foldwise.runtime.vectors import convert, lane, load, maximum, minimum, reinterpret, select, splat, store

# Parts of `scratch.sums`, each with a vector for each cut.
KEYS, _WEIGHTS, _VALUES, _ROWS, _ALL_WEIGHTS, _LEFT_TERMS, _RIGHT_TERMS = range(0, 7 * CUTS * LANES, CUTS * LANES)


class Cuts(NamedTuple):
    """`size` cuts, whose keys are in `scratch.sums`. Only those from `lowest` to below `highest` split anything."""

    size: int
    lowest: Any
    highest: Any
    width: int  # lanes in use
    in_histogram: bool  # whether `scratch.cells` has each key's cut


@kernel(inline=True)
def lay_out_histogram(keys: np.ndarray, rows: int, lowest: Any, shifts: Any, count: int, scratch: Scratch) -> None:
    """Cut c of a lane takes the keys up to `lowest + ((c + 1) << shift) - 1`."""
    places = load(PLACES, 0, LANES)
    for index in range(rows):
        cuts = minimum((load(keys, index * LANES, LANES) - lowest) >> shifts, count)
        store(scratch.cells, index * LANES, convert(cuts * LANES + places, np.uint16))
    for cut in range(count):
        store(scratch.sums, KEYS + cut * LANES, lowest + ((cut + 1) << shifts) - 1)


@kernel(inline=True)
def _by_comparison(
    keys: np.ndarray, start: int, stop: int, first: int, step: int, count: int, scratch: Scratch, pairs: bool
) -> None:
    """`pairs` is a constant at each call: whether to take two cuts in each pass over the rows."""
    sums, words = scratch.sums, scratch.words
    for cell in range(0, count * LANES, (1 + pairs) * LANES):
        cut, next_cut = load(sums, KEYS + cell, LANES), load(sums, KEYS + cell + LANES, LANES)
        weights = values = next_weights = next_values = splat(np.int32(0), LANES)
        for index in range(start, stop):
            row, word = load(keys, index * LANES, LANES), 2 * (first + index * step)
            weight, value = get(words, word), get(words, word + 1)
            weights += select(row > cut, np.int32(0), weight)
            values += select(row > cut, np.int32(0), value)
            next_weights += select(row > next_cut, np.int32(0), weight)
            next_values += select(row > next_cut, np.int32(0), value)
        store(sums, _WEIGHTS + cell, weights)
        store(sums, _VALUES + cell, values)
        if pairs:
            store(sums, _WEIGHTS + cell + LANES, next_weights)
            store(sums, _VALUES + cell + LANES, next_values)


@kernel(inline=True)
def _by_histogram(cuts: Cuts, start: int, stop: int, first: int, step: int, scratch: Scratch) -> None:
    """The histogram is all zeros before and after."""
    histogram, cells, width = scratch.histogram, scratch.cells, cuts.width
    for index in range(start, stop):
        word = lane(reinterpret(load(scratch.words, 2 * (first + index * step), 2), np.int64), 0)
        for place in range(LANES):
            if place // 2 * 2 < width:
                add(histogram, get(cells, index * LANES + place), word)
    running = splat(np.int64(0), LANES)
    for cell in range(0, (cuts.size + 1) * LANES, LANES):
        running += load(histogram, cell, LANES)
        store(histogram, cell, splat(np.int64(0), LANES))
        store(scratch.sums, _WEIGHTS + cell, convert(running, np.int32))
        store(scratch.sums, _VALUES + cell, convert(running >> 32, np.int32))


@kernel(inline=True)
def _add_class(visit: Any, segment: int, count: int, scratch: Scratch) -> None:
    sums, whole = scratch.sums, scratch.class_units[segment]
    for cell in range(0, count * LANES, LANES):
        units = load(sums, _WEIGHTS + cell, LANES)
        left, right = convert(units, np.float32) * (1 / UNITS), convert(whole - units, np.float32) * (1 / UNITS)
        if visit.scoring == GINI:
            left, right = left * left, right * right
        else:
            left, right = _x_log_x(left), _x_log_x(right)
        if segment:
            units += load(sums, _ALL_WEIGHTS + cell, LANES)
            left += reinterpret(load(sums, _LEFT_TERMS + cell, LANES), np.float32)
            right += reinterpret(load(sums, _RIGHT_TERMS + cell, LANES), np.float32)
        store(sums, _ALL_WEIGHTS + cell, units)
        store(sums, _LEFT_TERMS + cell, reinterpret(left, np.int32))
        store(sums, _RIGHT_TERMS + cell, reinterpret(right, np.int32))


@kernel(inline=True)
def _x_log_x(shares: Any) -> Any:
    return convert(x_log_x(convert(shares, np.float64)), np.float32)


@kernel(inline=True)
def _sum_left(rules: Any, visit: Any, keys: np.ndarray, cuts: Cuts, scratch: Scratch) -> None:
    """One pass to count rows if leaves must have several, then one for all rows or one for each class."""
    for segment in range(-(rules.min_leaf_rows > 1), 1 if visit.scoring == CENTRED else visit.present):
        start, stop = 0, visit.rows
        if segment >= 0 and visit.scoring != CENTRED:
            start, stop = scratch.segments[segment], scratch.segments[segment + 1]
        first, step = (len(scratch.words) - 1, 0) if segment < 0 else (0, 1)
        if cuts.in_histogram:
            _by_histogram(cuts, start, stop, first, step, scratch)
        elif cuts.size == 1:
            _by_comparison(keys, start, stop, first, step, 1, scratch, False)
        else:
            _by_comparison(keys, start, stop, first, step, cuts.size, scratch, True)
        if segment < 0:
            for cell in range(0, cuts.size * LANES, LANES):
                store(scratch.sums, _ROWS + cell, load(scratch.sums, _WEIGHTS + cell, LANES))
        elif visit.scoring != CENTRED:
            _add_class(visit, segment, cuts.size, scratch)


@kernel(inline=True)
def _score(visit: Any, scoring: int, sums: np.ndarray, cell: int, units: Any, drift: float) -> Any:
    left, right = convert(maximum(units, 1), np.float32), convert(maximum(visit.weight_units - units, 1), np.float32)
    if scoring == CENTRED:
        surplus = convert(load(sums, _VALUES + cell, LANES), np.float32) - left * drift
        return surplus * surplus / (left * right)
    left, right = left * (1 / UNITS), right * (1 / UNITS)
    left_terms = reinterpret(load(sums, _LEFT_TERMS + cell, LANES), np.float32)
    right_terms = reinterpret(load(sums, _RIGHT_TERMS + cell, LANES), np.float32)
    if scoring == GINI:
        return maximum(left_terms / left + right_terms / right - visit.parent_score, 0.0)
    return maximum((left_terms - _x_log_x(left)) + (right_terms - _x_log_x(right)) - visit.parent_score, 0.0)


@kernel(inline=True)
def _best(rules: Any, visit: Any, scoring: int, limited: bool, cuts: Cuts, sums: np.ndarray) -> tuple[Any, Any]:
    # Rounding leaves the centred values a small sum, which is taken out again in proportion to weight.
    drift, least = visit.value_units / visit.weight_units, np.int64(visit.min_weight * visit.weight_scale * (1 - 1e-6))
    best, best_keys = splat(np.float32(-1), LANES), cuts.lowest
    for cell in range(0, cuts.size * LANES, LANES):
        keys, units = (
            load(sums, KEYS + cell, LANES),
            load(sums, (_WEIGHTS if scoring == CENTRED else _ALL_WEIGHTS) + cell, LANES),
        )
        score = select(
            (keys >= cuts.lowest) & (keys < cuts.highest), _score(visit, scoring, sums, cell, units, drift), -1.0
        )
        if limited:
            score = select((units >= least) & (visit.weight_units - units >= least), score, -1.0)
            if rules.min_leaf_rows > 1:
                rows = load(sums, _ROWS + cell, LANES)
                score = select((rows >= rules.min_leaf_rows) & (visit.rows - rows >= rules.min_leaf_rows), score, -1.0)
            # Cuts come in the order of rows, and among equals the lowest is wanted.
            best_keys = select((score == best) & (keys < best_keys), keys, best_keys)
        best_keys = select(score > best, keys, best_keys)
        best = maximum(score, best)
    return best, best_keys


@kernel(inline=True)
def score_cuts(rules: Any, visit: Any, keys: np.ndarray, cuts: Cuts, scratch: Scratch) -> tuple[Any, Any]:
    """Each lane's best score (-1 if it has none) and cut."""
    _sum_left(rules, visit, keys, cuts, scratch)
    limited = rules.exact or rules.min_leaf_rows > 1 or visit.min_weight > 0
    if visit.scoring == CENTRED and not limited:
        return _best(rules, visit, CENTRED, False, cuts, scratch.sums)
    return _best(rules, visit, visit.scoring, limited, cuts, scratch.sums)


@kernel(inline=True)
def gain_of(rules: Any, visit: Any, score: float) -> float:
    """A score as the fall in impurity times weight."""
    if visit.scoring == CENTRED:
        return score * visit.weight * (visit.weight_scale / visit.value_scale) ** 2 * (2 if rules.classes else 1)
    return score * visit.weight / (1.0 if visit.scoring == GINI else LOG_2)
