"""Which numbers of a wide table follow the target, each taken alone."""

import numpy as np

from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import checkpoint, spans
from foldwise.table.dataset import Dataset

FEWEST_KEPT, MOST_KEPT = 16, 300
_FALSE_DISCOVERIES = 0.3  # a false column costs a model far less than a missed one
_CELLS, _LEAST_ROWS, _CELLS_AT_ONCE, _ROWS_FOR_QUARTILES = 20_000_000, 4_000, 1 << 16, 200
_CLASSES = 32
# Most columns that matter rise or fall with the target, so a bend or a gap must earn a quarter of the p-value.
_HANDICAP = 2 * np.log(4)


def most_kept(numbers: int) -> int:
    return max(min(numbers // 3, MOST_KEPT), FEWEST_KEPT)


def screen(rows: Dataset, seed: int) -> np.ndarray:
    """Ascending positions among the numbers: those that Benjamini and Hochberg's rule finds, within the limits."""
    from scipy.special import chdtrc

    count = len(rows.inputs.numbers)
    statistics, freedom = associations(rows, rows.layout.subset(max(_CELLS // max(count, 1), _LEAST_ROWS), seed))
    order, ranks = np.argsort(-statistics, kind="stable"), np.arange(1, count + 1)
    found = ranks[chdtrc(freedom, statistics[order]) * count <= _FALSE_DISCOVERIES * ranks].max(initial=FEWEST_KEPT)
    return np.sort(order[: min(found, most_kept(count))]).astype(np.int64)


@one_blas_thread()
def associations(rows: Dataset, positions: np.ndarray) -> tuple[np.ndarray, int]:
    """Each number's best chi-square for a trend, a bend or its missing cells, and the degrees of freedom."""
    outcomes, freedom = outcomes_of(rows, positions)
    numbers, found = rows.inputs.numbers, [np.empty(0)]
    for start, stop in spans(len(numbers), max(1, _CELLS_AT_ONCE // len(positions))):
        checkpoint()
        values = numbers[start:stop].take(positions, axis=1)
        scores = _bounded(values)
        trend, bend, gap = (
            len(positions) * np.square(_unit(shape) @ outcomes.T).sum(axis=1)
            for shape in (scores, np.abs(scores), np.isnan(values).astype(np.float32))
        )
        found.append(np.maximum(trend, np.maximum(bend, gap) - _HANDICAP))
    return np.concatenate(found), freedom


def outcomes_of(rows: Dataset, positions: np.ndarray) -> tuple[np.ndarray, int]:
    """Centred lines whose squared lengths add up to the degrees of freedom: the commonest classes, or the ranks."""
    y = rows.y[positions]
    weight = np.ones(len(y)) if rows.weight is None else rows.weight[positions] / rows.weight.max()
    if y.dtype.kind == "i":
        counts = np.bincount(y)
        commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _CLASSES)]
        lines, lengths = y == commonest[:, None], 1 - counts[commonest, None] / len(y)
    else:
        lines, lengths = np.searchsorted(np.sort(y), y)[None], np.ones((1, 1))
    centred = weight * (lines - np.average(lines, axis=1, weights=weight, keepdims=True))
    return (_unit(centred) * np.sqrt(lengths)).astype(np.float32), max(1, round(lengths.sum()))


def _bounded(values: np.ndarray) -> np.ndarray:
    """Like ranks, without sorting every row: from -1 to 1, and 0 at the median or where a value is missing."""
    ordered = np.sort(values[:, :: max(1, values.shape[1] // _ROWS_FOR_QUARTILES)], axis=1)
    places = np.count_nonzero(~np.isnan(ordered), axis=1)[:, None] * np.arange(1, 4) // 4
    low, median, high = np.nan_to_num(np.take_along_axis(ordered, places, axis=1)).T[:, :, None]
    with np.errstate(all="ignore"):
        scores = values - median
        scores /= np.abs(scores) + (high - low)
    scores = scores.astype(np.float32)
    scores[np.isnan(scores)] = 0
    return scores


def _unit(lines: np.ndarray) -> np.ndarray:
    centred = lines - lines.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.sqrt(np.einsum("cr,cr->c", centred, centred)), 1e-12)[:, None]
    return centred
