"""A category column as keys: each level's rank, at one node, by its mean target or its share of one class.

For regression and two classes the best of all divisions of the levels is a cut in this order.
"""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.state import CENTRED, Scratch
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.vectors import reinterpret

# Rows of `scratch.levels`. `_WEIGHTS` is all zeros between calls.
_WEIGHTS, _MEANS, PRESENT, KEYS = range(4)


@kernel(inner=True)
def rank_levels(rules: Any, visit: Any, bins: np.ndarray, first: int, step: int, scratch: Scratch) -> int:
    """Replace the node's bins, `step` apart from `first`, by keys. List and count the levels present."""
    levels = scratch.levels
    weights, means, present, keys = levels[_WEIGHTS], levels[_MEANS], levels[PRESENT], levels[KEYS]
    start, stop = scratch.segments[visit.ordering_class], scratch.segments[visit.ordering_class + 1]
    count = 0
    for index in range(visit.rows):
        level, weight = get(bins, first + index * step), get(scratch.weights, index)
        if get(weights, level) == 0:
            present[count], means[level] = level, 0.0
            count += 1
        add(weights, level, weight)
        add(means, level, get(scratch.values, index) if visit.scoring == CENTRED else weight * (start <= index < stop))
    for place in range(count):
        level = np.int64(present[place])
        keys[place], weights[level] = means[level] / weights[level], 0.0
    for place in range(count):
        rank = 1
        for other in range(count):
            rank += (get(keys, other) < keys[place]) | ((get(keys, other) == keys[place]) & (other < place))
        means[np.int64(present[place])] = reinterpret(np.float32(rank), np.int32) if rules.random_thresholds else rank
    for place in range(count):
        keys[place] = means[np.int64(present[place])]
    for index in range(visit.rows):
        put(bins, first + index * step, np.int32(get(means, get(bins, first + index * step))))
    return count
