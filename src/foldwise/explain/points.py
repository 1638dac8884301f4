"""Values to name in a curve or a condition. A quantile would be one row's value."""

import numpy as np

from foldwise.models.encoders.calendar import DAY
from foldwise.table.disclosure import microaggregate


def round_points(points: np.ndarray, values: np.ndarray, min_count: int, is_date: bool = False) -> np.ndarray:
    """Of the `points`, each that `min_count` of the finite `values` equal, and for any other a round one near it."""
    points = np.unique(points)
    if min_count == 1 or not len(points):
        return points
    ordered, unit = np.sort(values), DAY if is_date else 1
    is_shared = ordered.searchsorted(points, "right") - ordered.searchsorted(points, "left") >= min_count
    # The few highest and lowest values would show even in a round mean.
    if not len(inner := ordered[min_count - 1 : len(ordered) - min_count + 1]):
        return points[is_shared]
    means = np.where(is_shared, points, microaggregate(points, inner, min_count)) / unit
    with np.errstate(over="ignore"):
        gaps = np.diff(means, prepend=-np.inf, append=np.inf)
    gaps = np.where(gaps > 0, gaps, np.inf)
    room = np.minimum(np.minimum(gaps[:-1], gaps[1:]), np.abs(means) / 2)
    digits = -np.floor(np.log10(np.maximum(room / 2, 1e-300))).astype(int)
    if not (ordered / unit % 1).any():
        digits = np.minimum(digits, 0)
    rounded = np.array(list(map(round, means.tolist(), digits.tolist())))
    return np.unique(np.where(is_shared, points, unit * rounded))


def bin_edges(values: np.ndarray, bins: int, min_count: int, is_date: bool = False) -> np.ndarray:
    """The upper ends of about equal bins, but for the last. A value is in the bin that `np.searchsorted` gives."""
    known = np.sort(values[np.isfinite(values)])
    return round_points(
        known[np.arange(1, bins) * len(known) // bins] if len(known) else known, known, min_count, is_date
    )
