"""Order statistics that may be stored. A minimum, a median or a knot is otherwise one row's value."""

import numpy as np


def microaggregate(points: np.ndarray, values: np.ndarray, min_count: int) -> np.ndarray:
    """Each point that `min_count` of the finite `values` equal, and for any other the mean of that many around it.

    Ascending points stay in order. With a `min_count` of 1 they are unchanged.
    """
    if min_count == 1:
        return points
    ordered = np.sort(values)
    first, last = ordered.searchsorted(points, "left"), ordered.searchsorted(points, "right")
    size = min(min_count, len(ordered))
    starts = np.clip((first + last - size) // 2, 0, len(ordered) - size)
    return np.where(last - first >= min_count, points, mean_of_sorted(ordered[np.add.outer(starts, np.arange(size))]))


def mean_of_sorted(values: np.ndarray) -> np.ndarray:
    """Along the last axis, which ascends. It cannot overflow, and equal values give exactly that value."""
    with np.errstate(over="ignore"):
        return np.clip((values / values.shape[-1]).sum(axis=-1), values[..., 0], values[..., -1])
