"""Isotonic calibration of two classes. Lines join the centres of the pooled blocks, so that rows keep their order."""

import numpy as np

# Bins are cut at the quantiles of each class, so that a rare class is resolved as finely as a common one.
BINS_PER_CLASS = 64


def isotonic_knots(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots from 0 to 1 and the chance of class 1 at each, from `scores` in ascending order."""
    by_class = scores[y == 0], scores[y == 1]
    edges = np.concatenate([scores[:1], *(part[:: 1 + len(part) // BINS_PER_CLASS] for part in by_class)])
    starts = np.searchsorted(scores, np.unique(edges))
    totals, true_positives, moments = _pooled(np.add.reduceat([weight, weight * y, weight * scores], starts, axis=1)).T
    # Half an imagined row of each class keeps a pure block away from 0 and 1.
    levels = (true_positives + 0.5) / (totals + 1)
    # That draws small blocks towards a half, possibly past their neighbours, so order is restored from the middle out.
    low, high = np.split(levels, [np.searchsorted(true_positives / totals, 0.5)])
    levels = np.r_[np.minimum.accumulate(low[::-1])[::-1], np.maximum.accumulate(high)]
    knots, firsts = np.unique(np.r_[moments / totals, 0, 1], return_index=True)
    return knots, np.r_[levels, levels[0] / 2, (1 + levels[-1]) / 2][firsts]


def _pooled(bins: np.ndarray) -> np.ndarray:
    """Pool adjacent violators. A bin is a column of its weight, its hits and its weighted scores; a block is a row."""
    blocks: list[tuple[float, float, float]] = []
    for total, true_positives, moment in bins.T.tolist():
        while blocks and blocks[-1][1] * total >= true_positives * blocks[-1][0]:
            last = blocks.pop()
            total, true_positives, moment = total + last[0], true_positives + last[1], moment + last[2]
        blocks.append((total, true_positives, moment))
    return np.array(blocks)
