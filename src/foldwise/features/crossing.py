"""The search for crosses, on the training rows of one fold, guided by a rough booster.

Formulas compete for that booster's gain. A statistic must show that rows in one cell share their residuals.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from foldwise.engines.trees.binning import bin_table
from foldwise.engines.trees.boosting import BoostingResult, BoostingSettings, boost
from foldwise.engines.trees.losses import BoostingLoss
from foldwise.features.bundle import Bundle
from foldwise.features.crosses import CrossAxis, Formula, Statistic, cells_of
from foldwise.features.encoders import TreeEncoder
from foldwise.runtime.threads import checkpoint
from foldwise.table.dataset import Dataset

_ROUGH_ROWS, _ROUGH_ROUNDS, _ROUGH_TREES = 12_000, 30, 200
_OPERANDS, _MAX_FORMULAS, _LEAST_GAIN_SHARE = 7, 10, 0.005
_MAX_AXES, _MAX_STATISTICS, _SHORTLIST, _MAX_OUTCOMES = 16, 8, 24, 4
_MAX_CLASSES = 8  # with more, the noise in statistics of a few of them cost more than they gave
_SCREENED_VALUES = 100_000
_COARSE_STEPS, _MANY_STEPS = 12, 24
_PRIOR_ROWS = 10
_LEAST_DEVIATIONS = 4.0  # among a hundred useless statistics, about one in a hundred tables has one this far out
_INNER_FOLDS = 5


def find_crosses(
    encoder: TreeEncoder, matrix: np.ndarray, rows: Dataset, seed: int
) -> tuple[tuple[Formula | Statistic, ...], np.ndarray]:
    """The crosses, and the (columns, rows) of the matrix and of them, in which statistics are cross-fitted."""
    columns, categorical = matrix.T, encoder.categorical(matrix.shape[1])
    sampled = rows.layout.subset(_ROUGH_ROWS, seed)
    sample = columns[:, sampled]
    rough = _rough_fit(sample, categorical, rows, sampled, seed)
    measured = len(encoder.number_places(rows.inputs)) + len(encoder.calendar.amounts(rows.inputs.take(sampled[:1])))
    leading = [int(column) for column in np.argsort(-rough.gains, kind="stable") if rough.gains[column] > 0]

    operands = [column for column in leading if column < measured and len(np.unique(sample[column])) > 4]
    formulas = _formulas(operands[:_OPERANDS], sample, categorical, rows, sampled, seed)
    found: list[tuple[Statistic, np.ndarray]] = []
    # Forward in time a statistic tells which inner fold a row is in, and a model would read it as a clock.
    if rows.time is None and rough.model.loss.outputs <= _MAX_CLASSES:
        plain = [column for column in leading if column < measured or categorical[column]]
        axes = [axis for column in plain[:_MAX_AXES] for axis in _axes(column, columns[column], categorical[column])]
        residuals = _residuals(rough.model.predict(matrix), rows)
        found += _statistics(axes[:_MAX_AXES], columns, residuals, rows, seed)
    crosses: tuple[Formula | Statistic, ...] = (*formulas, *(statistic for statistic, _ in found))
    widened = Bundle(crosses).after(columns) if crosses else columns
    if found:
        blocks = np.vstack([block for _, block in found])
        widened[len(widened) - len(blocks) :] = blocks
    return crosses, widened


def rough_gains(encoder: TreeEncoder, matrix: np.ndarray, rows: Dataset, seed: int) -> np.ndarray:
    sampled = rows.layout.subset(_ROUGH_ROWS, seed)
    return _rough_fit(matrix.T[:, sampled], encoder.categorical(matrix.shape[1]), rows, sampled, seed).gains


def _rough_fit(
    sample: np.ndarray, categorical: np.ndarray, rows: Dataset, sampled: np.ndarray, seed: int
) -> BoostingResult:
    classes = max(2, int(rows.y.max()) + 1) if rows.y.dtype.kind == "i" else 0
    loss = BoostingLoss("log_loss" if classes else "squared_error", classes)
    rounds = min(_ROUGH_ROUNDS, -(-_ROUGH_TREES // loss.outputs))
    settings = BoostingSettings(rounds, 0.25, max_leaves=8, min_leaf_rows=10, l2=1.0, column_share=0.5, seed=seed)
    weight = None if rows.weight is None else rows.weight[sampled] / rows.weight.mean()
    return boost(bin_table(sample.T, categorical, max_bins=63, seed=seed), rows.y[sampled], weight, loss, settings)


def _formulas(
    operands: list[int], sample: np.ndarray, categorical: np.ndarray, rows: Dataset, sampled: np.ndarray, seed: int
) -> list[Formula]:
    offered = [
        Formula(operation, left, right)
        for left, right in combinations(operands, 2)
        for operation in ("difference", "product", "ratio")
    ]
    if not offered:
        return []
    widened = Bundle(offered).after(sample)
    gains = _rough_fit(widened, np.append(categorical, np.zeros(len(offered), bool)), rows, sampled, seed).gains
    earned = gains[len(sample) :]
    best = np.argsort(-earned, kind="stable")[:_MAX_FORMULAS]
    return [offered[place] for place in best if earned[place] > _LEAST_GAIN_SHARE * gains.sum()]


def _axes(column: int, values: np.ndarray, is_code: bool) -> Iterator[CrossAxis]:
    """Each value by itself if values recur, their whole parts (a date's days), and a few wide steps."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2 or not np.abs(distinct[[0, -1]]).max() < 1e15:
        return
    low, span = float(distinct[0]), float(distinct[-1] - distinct[0])
    finest = float(np.diff(distinct).min())
    if len(distinct) <= len(values) / 3 and span <= finest * 20 * len(values):
        yield CrossAxis(column, low - finest / 2, finest, round(span / finest) + 1)
    if finest < 0.5 and _MANY_STEPS < span <= len(values) / 3:
        yield CrossAxis(column, float(np.floor(low)), 1.0, int(span) + 2)
    if len(distinct) > _MANY_STEPS and not is_code:
        start, stop = np.quantile(distinct, [0.01, 0.99])
        if (step := float(stop - start) / _COARSE_STEPS) > 0:
            yield CrossAxis(column, float(start), step, _COARSE_STEPS)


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


def _agreement(cells: np.ndarray, residuals: np.ndarray) -> float:
    """How much rows in one cell share their residuals, in standard deviations of what chance gives."""
    total = variance = 0.0
    for values in residuals:
        squares = values * values
        sums, energy, fourth = (np.bincount(cells, part) for part in (values, squares, squares * squares))
        shrunk = 1 / (energy + _PRIOR_ROWS)
        total += ((sums * sums - energy) * shrunk).sum()
        variance += 2 * ((energy * energy - fourth) * shrunk * shrunk).sum()
    return total / np.sqrt(variance) if variance > 0 else 0.0


def _statistics(
    axes: list[CrossAxis], columns: np.ndarray, residuals: np.ndarray, rows: Dataset, seed: int
) -> Iterator[tuple[Statistic, np.ndarray]]:
    """Greedily: what a chosen statistic explains is taken out before the next is judged."""
    steps = {axis: axis.steps(columns) for axis in axes}
    offered: list[tuple[CrossAxis, ...]] = [(axis,) for axis in axes if axis.size > _MANY_STEPS]
    offered += [
        (first, second)
        for first, second in combinations(axes, 2)
        if first.column != second.column and _MANY_STEPS < first.size * second.size <= 2 * len(rows)
    ]
    screened = slice(None, None, -(-residuals.size // _SCREENED_VALUES))
    thinned = {axis: np.ascontiguousarray(values[screened]) for axis, values in steps.items()}
    left = residuals[:, screened].copy()
    folds = None
    for _ in range(_MAX_STATISTICS):
        checkpoint()
        scores = {key: _agreement(cells_of(key, [thinned[axis] for axis in key]), left) for key in offered}
        offered = sorted((key for key in offered if scores[key] > _LEAST_DEVIATIONS), key=lambda key: -scores[key])
        if not offered:
            return
        best, offered = offered[0], offered[1:_SHORTLIST]
        if folds is None:
            folds = np.zeros(len(rows), np.int64)
            for number, fold in enumerate(rows.layout.folds(_INNER_FOLDS, seed)):
                folds[fold.held_out] = number
        yield _statistic(best, cells_of(best, [steps[axis] for axis in best]), residuals, folds)
        cells = cells_of(best, [thinned[axis] for axis in best])
        others = np.bincount(cells)[cells] - 1 + _PRIOR_ROWS
        left -= [(np.bincount(cells, values)[cells] - values) / others for values in left]


def _statistic(
    axes: tuple[CrossAxis, ...], cells: np.ndarray, residuals: np.ndarray, folds: np.ndarray
) -> tuple[Statistic, np.ndarray]:
    occupied = np.bincount(cells) > 0
    places = (np.cumsum(occupied) - 1)[cells]
    size, slots = int(occupied.sum()) * _INNER_FOLDS, places * _INNER_FOLDS + folds
    counts = np.bincount(slots, minlength=size).reshape(-1, _INNER_FOLDS)
    sums = np.array([np.bincount(slots, values, size).reshape(counts.shape) for values in residuals])
    rows, totals = counts.sum(axis=1, keepdims=True), sums.sum(axis=2, keepdims=True)
    effects = np.ascontiguousarray((totals / (rows + _PRIOR_ROWS))[:, :, 0].T)
    from_other_folds = (totals - sums) / (rows - counts + _PRIOR_ROWS)
    return Statistic(axes, np.flatnonzero(occupied), effects), from_other_folds.reshape(len(sums), -1)[:, slots]
