"""The sums left of each cut of eight columns, a column in each lane.

They come from comparing every row with every cut, which is exact and has no branch to mispredict on the small nodes
that make up most of a tree, or else from a histogram over the node's own range of keys. So the resolution grows as
nodes shrink, and a skewed column loses nothing to a fixed set of bins.
"""

from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.trees.cart.gathering import strip_start
from foldwise.engines.trees.cart.keys import HALF, LANES, PLACES
from foldwise.engines.trees.cart.state import CENTRED, CUTS, GINI, Scratch
from foldwise.engines.trees.cart.summary import UNITS, x_log_x
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.vectors import (
    convert,
    lane,
    load,
    minimum,
    permute,
    reinterpret,
    select,
    splat,
    store,
    total,
)

# Parts of `scratch.sums`, each with a vector for each cut.
KEYS, WEIGHTS, VALUES, ROWS, ALL_WEIGHTS, LEFT_TERMS, RIGHT_TERMS = range(0, 7 * CUTS * LANES, CUTS * LANES)
_WORD_HALVES = 2 * LANES


class Cuts(NamedTuple):
    """`size` cuts, whose keys are in `scratch.sums`. Only those from `lowest` to below `highest` split anything."""

    size: int
    lowest: Any
    highest: Any
    width: int  # lanes in use
    in_histogram: bool  # whether `scratch.cells` has each key's cut


@kernel(inline=True)
def lay_out_histogram(
    keys: np.ndarray, visit: Any, lowest: Any, shifts: Any, count: int, width: int, scratch: Scratch
) -> None:
    """Cut c of a lane takes the keys up to `lowest + ((c + 1) << shift) - 1`."""
    places, rows = load(PLACES, 0, LANES), visit.rows
    for index in range(0 if visit.in_strips else rows):
        cuts = minimum((load(keys, index * LANES, LANES) - lowest) >> shifts, count)
        store(scratch.cells, index * LANES, convert(cuts * LANES + places, np.uint16))
    for place in range(width * visit.in_strips):
        # Adding to one cell must wait for the last addition, so odd rows take the idle lanes if there are enough.
        own = (places & (width <= HALF)) * HALF + place
        for index in range(strip_start(rows, place), strip_start(rows, place) + rows, LANES):
            cuts = minimum((load(keys, index, LANES) - lane(lowest, place)) >> lane(shifts, place), count)
            store(scratch.cells, index, convert(cuts * LANES + own, np.uint16))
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
        store(sums, WEIGHTS + cell, weights)
        store(sums, VALUES + cell, values)
        if pairs:
            store(sums, WEIGHTS + cell + LANES, next_weights)
            store(sums, VALUES + cell + LANES, next_values)


@kernel(inline=True)
def _by_strips(visit: Any, width: int, start: int, stop: int, counts: bool, scratch: Scratch) -> None:
    """As `_by_comparison`, for one cut in each lane. `counts` adds up rows, and not their words."""
    places, cuts = load(PLACES, 0, LANES), load(scratch.sums, KEYS, LANES)
    for place in range(width):
        rows, words, strip = splat(np.int32(0), LANES), splat(0, LANES), strip_start(visit.rows, place)
        for index in range(start, stop, LANES):
            goes_left = (load(scratch.block, strip + index, LANES) <= lane(cuts, place)) & (places < stop - index)
            if counts or visit.only_counts:
                rows += convert(goes_left, np.int32)
            else:
                words += select(goes_left, reinterpret(load(scratch.words, 2 * index, _WORD_HALVES), np.int64), 0)
        word = total(words) + np.int64(total(rows) * (1.0 if counts else visit.weight_scale))
        put(scratch.sums, WEIGHTS + place, word)
        put(scratch.sums, VALUES + place, word >> 32)


@kernel(inline=True)
def _by_histogram(cuts: Cuts, start: int, stop: int, first: int, step: int, strip: int, scratch: Scratch) -> None:
    """`strip` is the length of one, or the constant 0. The histogram is all zeros before and after."""
    histogram, cells, width = scratch.histogram, scratch.cells, cuts.width
    for index in range(start, stop):
        word = lane(reinterpret(load(scratch.words, 2 * (first + index * step), 2), np.int64), 0)
        for place in range(LANES):
            if (place if strip else place // 2 * 2) < width:
                add(histogram, get(cells, place * strip + index if strip else index * LANES + place), word)
    running = splat(np.int64(0), LANES)
    for cell in range(0, (cuts.size + 1) * LANES, LANES):
        running += load(histogram, cell, LANES)
        store(histogram, cell, splat(np.int64(0), LANES))
        weights, values = convert(running, np.int32), convert(running >> 32, np.int32)
        if strip and width <= HALF:
            other_half = load(PLACES, 0, LANES) ^ HALF
            weights, values = weights + permute(weights, other_half), values + permute(values, other_half)
        store(scratch.sums, WEIGHTS + cell, weights)
        store(scratch.sums, VALUES + cell, values)


@kernel(inline=True)
def _add_class(visit: Any, segment: int, count: int, scratch: Scratch) -> None:
    sums, whole = scratch.sums, scratch.class_units[segment]
    for cell in range(0, count * LANES, LANES):
        units = load(sums, WEIGHTS + cell, LANES)
        left, right = convert(units, np.float32) * (1 / UNITS), convert(whole - units, np.float32) * (1 / UNITS)
        if visit.scoring == GINI:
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
def narrow_x_log_x(shares: Any) -> Any:
    return convert(x_log_x(convert(shares, np.float64)), np.float32)


@kernel(inline=True)
def sum_left(rules: Any, visit: Any, keys: np.ndarray, cuts: Cuts, scratch: Scratch) -> None:
    """One pass to count rows if leaves must have several, then one for all rows or one for each class."""
    for segment in range(-(rules.min_leaf_rows > 1), 1 if visit.scoring == CENTRED else visit.present):
        start, stop = 0, visit.rows
        if segment >= 0 and visit.scoring != CENTRED:
            start, stop = scratch.segments[segment], scratch.segments[segment + 1]
        first, step = (len(scratch.words) - 1, 0) if segment < 0 else (0, 1)
        if cuts.in_histogram and visit.in_strips:
            # The `max` only tells the compiler that this is not 0.
            _by_histogram(cuts, start, stop, first, step, max(strip_start(visit.rows, 1), 1), scratch)
        elif cuts.in_histogram:
            _by_histogram(cuts, start, stop, first, step, 0, scratch)
        elif visit.in_strips:
            _by_strips(visit, cuts.width, start, stop, segment < 0, scratch)
        elif cuts.size == 1:
            _by_comparison(keys, start, stop, first, step, 1, scratch, False)
        else:
            _by_comparison(keys, start, stop, first, step, cuts.size, scratch, True)
        if segment < 0:
            for cell in range(0, cuts.size * LANES, LANES):
                store(scratch.sums, ROWS + cell, load(scratch.sums, WEIGHTS + cell, LANES))
        elif visit.scoring != CENTRED:
            _add_class(visit, segment, cuts.size, scratch)
