"""The best split of a category column: its levels are ranked, and the highest or the lowest go right."""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting.gain import Terms, beats, from_plain, has_enough, plain_score, split_score
from foldwise.engines.trees.boosting.packing import unpack
from foldwise.engines.trees.boosting.state import LANES
from foldwise.models.trees.nodes import SET_BYTES
from foldwise.models.trees.search import BINS
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.vectors import convert, gather, load, load_indices, reinterpret, splat, store

# Levels with fewer rows at a node are too noisy to rank, and stay together on the left.
_LEVEL_ROWS = 10
# Picking out more levels than this at one node mostly fits noise.
_MAX_PICKED_LEVELS = 32
_RANKED = BINS + LANES


@kernel(inline=True)
def _rank_levels(terms: Terms, sums: np.ndarray, bins: int, keys: np.ndarray) -> int:
    """Order the well-filled levels by their smoothed mean gradient into `keys[_RANKED:]`, and count them."""
    levels, mean = 0, np.float32(terms.gradient / terms.hessian)
    for level in range(bins):
        _, hessian, count = unpack(get(sums, level * LANES), terms.count_bits, terms.gradient_shift)
        put(keys, levels, level)
        levels += (count >= min(_LEVEL_ROWS, terms.min_rows)) | (hessian >= terms.sure_hessian)
    store(keys, levels, splat(np.int32(0), LANES))
    for first in range(0, levels, LANES):
        words = gather(sums, 0, load_indices(keys, first, LANES), LANES)
        gradients, hessians, _ = unpack(words, terms.count_bits, terms.gradient_shift)
        surplus = convert(gradients, np.float32) - mean * convert(hessians, np.float32)
        bits = reinterpret(surplus / (convert(hessians, np.float32) + terms.smoothing), np.int32)
        # An integer that sorts as the float does, with the level in its low byte, which also breaks ties.
        store(keys, first, (bits ^ (bits >> 31 & 0x7FFFFFFF)) & ~255 | load(keys, first, LANES))
    for first in range(0, levels, LANES):
        own, smaller = load(keys, first, LANES), splat(np.int32(0), LANES)
        for other in range(levels):
            smaller += convert(get(keys, other) < own, np.int32)
        store(keys, 2 * _RANKED + first, smaller)
    for index in range(levels):
        put(keys, _RANKED + get(keys, 2 * _RANKED + index), get(keys, index) & 255)
    return levels


@kernel(inner=True)
def scan_levels(
    plain: bool, terms: Terms, column: int, sums: np.ndarray, bins: int, keys: np.ndarray, offer: Any
) -> None:
    """Improve `offer` by sending the highest or the lowest levels of one category column to the right."""
    levels = _rank_levels(terms, sums, bins, keys)
    best, best_picked, best_first, best_left = -np.inf, 0, 0, 0
    for descending in range(2):
        left = terms.total
        for picked in range(1, min((levels + 1) // 2, _MAX_PICKED_LEVELS) + 1):
            left -= get(sums, get(keys, _RANKED + (levels - picked if descending else picked - 1)) * LANES)
            if has_enough(terms, left) and has_enough(terms, terms.total - left):
                gradient, hessian, _ = unpack(left, terms.count_bits, terms.gradient_shift)
                sides = np.float64(gradient), np.float64(hessian)
                score = (
                    from_plain(terms, plain_score(terms, sides[0], sides[1]))
                    if plain
                    else split_score(terms, sides[0], sides[1])[2]
                )
                if score > best:
                    best, best_picked, best_first, best_left = score, picked, (levels - picked) * descending, left
    if best_picked and beats(best, column, offer):
        offer.gain, offer.column, offer.left = best, column, best_left
        # Levels that the node never saw follow the heavier side.
        unseen = 255 * (2 * unpack(best_left, terms.count_bits, terms.gradient_shift)[1] < terms.hessian)
        for byte in range(SET_BYTES):
            offer.level_set[byte] = unseen
        for level in range(bins):
            offer.level_set[level >> 3] &= ~(np.int64(get(sums, level * LANES) != 0) << (level & 7))
        for place in range(best_first, best_first + best_picked):
            level = get(keys, _RANKED + place)
            offer.level_set[level >> 3] |= 1 << (level & 7)
