"""Weighted quantiles by selection, in linear time."""

import numpy as np

from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import below, derive


@kernel(inline=True)
def _move_forward(
    values: np.ndarray, weights: np.ndarray, start: int, stop: int, pivot: float, equal: bool
) -> tuple[int, float]:
    """Move the values below `pivot` (with `equal`, at it) to the front; give their end and their weight."""
    end, moved = start, 0.0
    for index in range(start, stop):
        value, weight = get(values, index), get(weights, index)
        put(values, index, get(values, end))
        put(weights, index, get(weights, end))
        put(values, end, value)
        put(weights, end, weight)
        moves = value == pivot if equal else value < pivot
        moved += weight * moves
        end += moves
    return end, moved


@kernel
def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """The value of least pinball loss, or the middle of them if there are many. Reorders both float64 arrays."""
    wanted = 0.0
    for weight in weights:
        wanted += weight
    slack = wanted * 1e-12
    wanted *= share
    start, stop, pivot = 0, len(values), 0.0
    while start < stop:
        pivot = values[start + below(derive(start, stop), stop - start)]
        lower_end, lower = _move_forward(values, weights, start, stop, pivot, False)
        if lower > 0 and lower >= wanted - slack:
            stop = lower_end
            continue
        start, level = _move_forward(values, weights, lower_end, stop, pivot, True)
        wanted -= lower + level
        if wanted <= slack and level > 0:
            break
    following = np.inf
    if wanted >= -slack:
        for index in range(start, len(values)):
            if weights[index] > 0:
                following = min(following, values[index])
    return pivot if following == np.inf else pivot / 2 + following / 2
