"""Whether labelled rows are those that the model was trained on. It keeps no copy to compare them with."""

import numpy as np

from foldwise.explain.losses import RowLoss, drawn, estimate
from foldwise.fitted.record import Fitted
from foldwise.table.dataset import Dataset

_ROWS_SCORED = 2_000
# New rows do a little better than validated ones, since the shipped model has seen more rows than those of the folds.
_LEAST_GAIN = 0.2


def is_fitted_table(fitted: Fitted, rows: Dataset) -> bool:
    """By the labels at the positions that the model validated."""
    record = fitted.out_of_fold
    _, given, known = np.intersect1d(rows.rows, record.rows, return_indices=True)
    labels = record.y[known]
    return len(np.unique(labels)) > 1 and np.array_equal(rows.y[given], labels)


def seem_memorised(fitted: Fitted, rows: Dataset, threads: int) -> bool:
    """In any order: the model does better on its training rows than on others, and far better on these too."""
    choice, record, loss = fitted.results.ranking.choice, fitted.out_of_fold, RowLoss.of(fitted)
    if choice.train_score is not None and abs(choice.train_score - choice.cv_mean) <= 2 * choice.cv_se:
        return False
    positions, weight = drawn(rows, np.arange(len(rows)), _ROWS_SCORED, np.random.default_rng(0))
    prediction = fitted.blend.predict(rows.inputs.take(positions), threads)
    given = np.average(loss(rows.y[positions], prediction), weights=weight)
    usual, error = estimate(loss(record.y, record.prediction), record.weight)
    # By the spread of the validated losses: a few rows without a mistake have almost none of their own.
    luck = error * np.sqrt(len(record.rows) / len(positions))
    return bool(usual - given > max(3 * luck, _LEAST_GAIN * usual))
