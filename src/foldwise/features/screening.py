"""Univariate feature selection among the numbers of a wide table, by chi-square tests and Benjamini-Hochberg (1995)."""

import numpy as np

from foldwise.objectives.tasks import has_classes
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import checkpoint, spans
from foldwise.table.dataset import Dataset

MIN_KEPT, MAX_KEPT = 16, 300
_FALSE_DISCOVERY_RATE = 0.3  # a false column costs a model far less than a missed one
_CELLS, _MIN_ROWS, _CELLS_AT_ONCE, _ROWS_FOR_QUARTILES = 20_000_000, 4_000, 1 << 16, 200
_CLASSES = 32
# Most columns that matter rise or fall with the target, so a bend or missingness must earn a quarter of the p-value.
_PENALTY = 2 * np.log(4)


def most_kept(numbers: int) -> int:
    return max(min(numbers // 3, MAX_KEPT), MIN_KEPT)


def screen(rows: Dataset, seed: int) -> np.ndarray:
    """Ascending positions among the numbers: those that Benjamini and Hochberg's rule finds, within the limits."""
    from scipy.special import chdtrc

    count = len(rows.inputs.numbers)
    statistics, freedom = associations(rows, rows.layout.subset(max(_CELLS // max(count, 1), _MIN_ROWS), seed))
    order, ranks = np.argsort(-statistics, kind="stable"), np.arange(1, count + 1)
    found = ranks[chdtrc(freedom, statistics[order]) * count <= _FALSE_DISCOVERY_RATE * ranks].max(initial=MIN_KEPT)
    return np.sort(order[: min(found, most_kept(count))]).astype(np.int64)


@one_blas_thread()
def associations(rows: Dataset, positions: np.ndarray) -> tuple[np.ndarray, int]:
    """Each number's best chi-square for a trend, a bend or its missing cells, and the degrees of freedom."""
    outcomes, freedom = outcomes_of(rows, positions)
    numbers, found = rows.inputs.numbers, [np.empty(0)]
    for start, stop in spans(len(numbers), max(1, _CELLS_AT_ONCE // len(positions))):
        checkpoint()
        values = numbers[start:stop].take(positions, axis=1)
        scores = _soft_ranks(values)
        trend, bend, missing = (
            len(positions) * np.square(_normalised(shape) @ outcomes.T).sum(axis=1)
            for shape in (scores, np.abs(scores), np.isnan(values).astype(np.float32))
        )
        found.append(np.maximum(trend, np.maximum(bend, missing) - _PENALTY))
    return np.concatenate(found), freedom


def outcomes_of(rows: Dataset, positions: np.ndarray) -> tuple[np.ndarray, int]:
    """Centred vectors whose squared lengths add up to the degrees of freedom: the commonest classes, or the ranks."""
    y = rows.y[positions]
    weight = np.ones(len(y)) if rows.weight is None else rows.weight[positions] / rows.weight.max()
    if has_classes(y):
        counts = np.bincount(y)
        commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _CLASSES)]
        vectors, lengths = y == commonest[:, None], 1 - counts[commonest, None] / len(y)
    else:
        vectors, lengths = np.searchsorted(np.sort(y), y)[None], np.ones((1, 1))
    centred = weight * (vectors - np.average(vectors, axis=1, weights=weight, keepdims=True))
    return (_normalised(centred) * np.sqrt(lengths)).astype(np.float32), max(1, round(lengths.sum()))


def _soft_ranks(values: np.ndarray) -> np.ndarray:
    """Like ranks, without sorting every row: from -1 to 1, and 0 at the median or where a value is missing."""
    ordered = np.sort(values[:, :: max(1, values.shape[1] // _ROWS_FOR_QUARTILES)], axis=1)
    quartiles = np.count_nonzero(~np.isnan(ordered), axis=1)[:, None] * np.arange(1, 4) // 4
    low, median, high = np.nan_to_num(np.take_along_axis(ordered, quartiles, axis=1)).T[:, :, None]
    with np.errstate(all="ignore"):
        scores = values - median
        scores /= np.abs(scores) + (high - low)
    scores = scores.astype(np.float32)
    scores[np.isnan(scores)] = 0
    return scores


def _normalised(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.sqrt(np.einsum("cr,cr->c", centred, centred)), 1e-12)[:, None]
    return centred
