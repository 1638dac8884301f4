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
    windows = ordered[np.add.outer(starts, np.arange(size))]
    # Dividing first cannot overflow, and the clip undoes its rounding.
    means = np.clip((windows / size).sum(axis=-1), windows[..., 0], windows[..., -1])
    return np.where(last - first >= min_count, points, means)
