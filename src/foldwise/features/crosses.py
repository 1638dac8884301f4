"""The search for feature crosses, on the training rows of one fold, guided by a small booster.

Arithmetic crosses compete for that booster's split gain. A target-encoded cross must show that the rows in one of its
cells share their residuals. A cell with fewer than `min_count` rows is left out, as it would give their targets away.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from foldwise.engines.trees.boosting import BoostingResult, BoostingSettings, fit_small
from foldwise.models.encoders import CrossedEncoder, TreeEncoder
from foldwise.models.encoders.crossed import (
    ArithmeticCross,
    Cross,
    CrossAxis,
    PackedCrosses,
    TargetEncodedCross,
    cells_of,
)
from foldwise.objectives.tasks import has_classes
from foldwise.runtime.threads import checkpoint
from foldwise.store.records import fields_of
from foldwise.table.dataset import Dataset
from foldwise.table.disclosure import microaggregate

_BOOSTER_ROWS, _BOOSTER_ROUNDS, _BOOSTER_TREES = 12_000, 30, 200
_OPERANDS, _MAX_ARITHMETIC, _MIN_GAIN_SHARE = 7, 10, 0.005
_MAX_AXES, _MAX_ENCODINGS, _SHORTLIST, _MAX_OUTCOMES = 16, 8, 24, 4
_MAX_CLASSES = 8  # with more, the noise in the encodings of a few of them cost more than they gave
_SCREENED_VALUES = 100_000
_COARSE_BINS, _MANY_BINS = 12, 24
_SMOOTHING = 10  # a cell's mean is shrunk as if it had this many more rows with no residual
_MIN_Z_SCORE = 4.0  # among a hundred useless candidates, about one in a hundred tables has one this far out
_INNER_FOLDS = 5


def add_crosses(
    encoder: TreeEncoder, matrix: np.ndarray, rows: Dataset, seed: int
) -> tuple[CrossedEncoder, np.ndarray]:
    """The encoder and its training matrix, with the crosses that are found. Target encodings are cross-fitted."""
    columns, categorical = matrix.T, encoder.categorical(matrix.shape[1])
    booster = _SmallBooster(rows, seed)
    sample = columns[:, booster.sampled]
    fit = booster.fit(sample, categorical)
    amounts = len(encoder.number_indices(rows.inputs)) + len(encoder.calendar.transform(rows.inputs.dates[:, :1])[0])
    leading = [int(column) for column in np.argsort(-fit.gains, kind="stable") if fit.gains[column] > 0]

    operands = [column for column in leading if column < amounts and len(np.unique(sample[column])) > 4]
    arithmetic = _arithmetic_crosses(operands[:_OPERANDS], sample, categorical, booster)
    encoded: list[tuple[TargetEncodedCross, np.ndarray]] = []
    # Forward in time a target encoding tells which inner fold a row is in, and a model would read it as a clock.
    if rows.time is None and fit.model.loss.outputs <= _MAX_CLASSES:
        plain = [column for column in leading if column < amounts or categorical[column]]
        axes = [
            axis
            for column in plain[:_MAX_AXES]
            for axis in _axes(column, columns[column], categorical[column], rows.min_count)
        ]
        encoded += _encoded_crosses(axes[:_MAX_AXES], columns, _residuals(fit.model.predict(matrix), rows), rows, seed)
    crosses: tuple[Cross, ...] = (*arithmetic, *(cross for cross, _ in encoded))
    widened = PackedCrosses(crosses).append_to(columns) if crosses else columns
    if encoded:
        cross_fitted = np.vstack([block for _, block in encoded])
        widened[len(widened) - len(cross_fitted) :] = cross_fitted
    return CrossedEncoder(**fields_of(encoder), width=len(columns), crosses=crosses), widened.T


def split_gains(encoder: TreeEncoder, matrix: np.ndarray, rows: Dataset, seed: int) -> np.ndarray:
    """Each column's importance to the small booster."""
    booster = _SmallBooster(rows, seed)
    return booster.fit(matrix.T[:, booster.sampled], encoder.categorical(matrix.shape[1])).gains


class _SmallBooster:
    """Boosts on one sample of the rows."""

    def __init__(self, rows: Dataset, seed: int) -> None:
        self.sampled = rows.layout.subset(_BOOSTER_ROWS, seed)
        self._y = rows.y[self.sampled]
        self._weight = None if rows.weight is None else rows.weight[self.sampled] / rows.weight.mean()
        self._classes = max(2, int(rows.y.max()) + 1) if has_classes(rows.y) else 0
        rounds = min(_BOOSTER_ROUNDS, -(-_BOOSTER_TREES // max(self._classes, 1)))
        self._settings = BoostingSettings(
            rounds, 0.25, max_leaves=8, min_leaf_rows=10, l2=1.0, column_share=0.5, seed=seed
        )

    def fit(self, sample: np.ndarray, categorical: np.ndarray) -> BoostingResult:
        """`sample` is (columns, sampled rows)."""
        return fit_small(sample.T, categorical, self._y, self._weight, self._settings, classes=self._classes)


def _arithmetic_crosses(
    operands: list[int], sample: np.ndarray, categorical: np.ndarray, booster: _SmallBooster
) -> list[ArithmeticCross]:
    candidates = [
        ArithmeticCross(operation, left, right)
        for left, right in combinations(operands, 2)
        for operation in ("difference", "product", "ratio")
    ]
    if not candidates:
        return []
    widened = PackedCrosses(candidates).append_to(sample)
    gains = booster.fit(widened, np.append(categorical, np.zeros(len(candidates), bool))).gains
    earned = gains[len(sample) :]
    best = np.argsort(-earned, kind="stable")[:_MAX_ARITHMETIC]
    return [candidates[index] for index in best if earned[index] > _MIN_GAIN_SHARE * gains.sum()]


def _axes(column: int, values: np.ndarray, is_code: bool, min_count: int) -> Iterator[CrossAxis]:
    """Each value by itself if values recur, their whole parts (a date's days), and a few wide bins.

    An axis is saved, so its ends are no single row's values.
    """
    finite = values[np.isfinite(values)]
    distinct, counts = np.unique(finite, return_counts=True)
    if len(distinct) < 2 or not np.abs(distinct[[0, -1]]).max() < 1e15:
        return
    finest, common = float(np.diff(distinct).min()), distinct[counts >= min_count]
    if len(distinct) <= len(values) / 3 and len(common) > 1:
        low, span = float(common[0]), float(common[-1] - common[0])
        if span <= finest * 20 * len(values):
            yield CrossAxis(column, low - finest / 2, finest, round(span / finest) + 1)
    low, high = microaggregate(distinct[[0, -1]], finite, min_count).tolist()
    span = high - low
    if finest < 0.5 and _MANY_BINS < span <= len(values) / 3:
        yield CrossAxis(column, float(np.floor(low)), 1.0, int(span) + 2)
    if len(distinct) > _MANY_BINS and not is_code:
        start, stop = microaggregate(np.quantile(distinct, [0.01, 0.99]), finite, min_count)
        if (step := float(stop - start) / _COARSE_BINS) > 0:
            yield CrossAxis(column, float(start), step, _COARSE_BINS)


def _residuals(prediction: np.ndarray, rows: Dataset) -> np.ndarray:
    """(outcomes, rows), weighted, with a mean square of 1."""
    if prediction.ndim == 1:
        residuals = (rows.y - prediction)[None]
    else:
        residuals = (rows.y == np.arange(prediction.shape[1])[:, None]) - prediction.T
        hardest = np.argsort(-np.square(residuals).sum(axis=1), kind="stable")[:_MAX_OUTCOMES]
        residuals = residuals[np.sort(hardest) if len(residuals) > 2 else [1]]
    residuals = residuals / (np.abs(residuals).max() or 1.0)
    if rows.weight is not None:
        residuals *= rows.weight / rows.weight.mean()
    return residuals / (np.sqrt(np.square(residuals).mean()) or 1.0)


def _z_score(cells: np.ndarray, residuals: np.ndarray, min_count: float) -> float:
    """How much rows in one cell share their residuals, in standard deviations of what chance gives."""
    total = variance = 0.0
    is_kept = min_count <= 2 or np.bincount(cells) >= min_count  # a row alone adds nothing
    for values in residuals:
        squares = values * values
        sums, energy, fourth = (np.bincount(cells, part) for part in (values, squares, squares * squares))
        shrunk = is_kept / (energy + _SMOOTHING)
        total += ((sums * sums - energy) * shrunk).sum()
        variance += 2 * ((energy * energy - fourth) * shrunk * shrunk).sum()
    return total / np.sqrt(variance) if variance > 0 else 0.0


def _encoded_crosses(
    axes: list[CrossAxis], columns: np.ndarray, residuals: np.ndarray, rows: Dataset, seed: int
) -> Iterator[tuple[TargetEncodedCross, np.ndarray]]:
    """Greedily: what a chosen cross explains is taken out before the next is judged."""
    bins = {axis: axis.bins(columns) for axis in axes}
    candidates: list[tuple[CrossAxis, ...]] = [(axis,) for axis in axes if axis.size > _MANY_BINS]
    candidates += [
        (first, second)
        for first, second in combinations(axes, 2)
        if first.column != second.column and _MANY_BINS < first.size * second.size <= 2 * len(rows)
    ]
    stride = -(-residuals.size // _SCREENED_VALUES)
    screened, min_screened = slice(None, None, stride), rows.min_count / stride
    thinned = {axis: np.ascontiguousarray(values[screened]) for axis, values in bins.items()}
    unexplained = residuals[:, screened].copy()
    folds = None
    for _ in range(_MAX_ENCODINGS):
        checkpoint()
        scores = {
            key: _z_score(cells_of(key, [thinned[axis] for axis in key]), unexplained, min_screened)
            for key in candidates
        }
        candidates = sorted((key for key in candidates if scores[key] > _MIN_Z_SCORE), key=lambda key: -scores[key])
        if not candidates:
            return
        best, candidates = candidates[0], candidates[1:_SHORTLIST]
        if folds is None:
            folds = np.zeros(len(rows), np.int64)
            for number, fold in enumerate(rows.layout.folds(_INNER_FOLDS, seed)):
                folds[fold.held_out] = number
        cells = cells_of(best, [bins[axis] for axis in best])
        if np.bincount(cells).max() < rows.min_count:
            continue
        yield _target_encode(best, cells, residuals, folds, rows.min_count)
        cells = cells_of(best, [thinned[axis] for axis in best])
        others = np.bincount(cells)[cells] - 1 + _SMOOTHING
        unexplained -= [(np.bincount(cells, values)[cells] - values) / others for values in unexplained]


def _target_encode(
    axes: tuple[CrossAxis, ...], cells: np.ndarray, residuals: np.ndarray, folds: np.ndarray, min_count: int
) -> tuple[TargetEncodedCross, np.ndarray]:
    occupied = np.bincount(cells) > 0
    indices = (np.cumsum(occupied) - 1)[cells]
    size, slots = int(occupied.sum()) * _INNER_FOLDS, indices * _INNER_FOLDS + folds
    counts = np.bincount(slots, minlength=size).reshape(-1, _INNER_FOLDS)
    sums = np.array([np.bincount(slots, values, size).reshape(counts.shape) for values in residuals])
    rows, totals = counts.sum(axis=1, keepdims=True), sums.sum(axis=2, keepdims=True)
    means = np.ascontiguousarray((totals / (rows + _SMOOTHING))[:, :, 0].T)
    from_other_folds = (totals - sums) / (rows - counts + _SMOOTHING)
    is_kept = rows[:, 0] >= min_count
    from_other_folds[:, ~is_kept] = 0
    cross = TargetEncodedCross(axes, np.flatnonzero(occupied)[is_kept], means[is_kept])
    return cross, from_other_folds.reshape(len(sums), -1)[:, slots]
