"""The smooth loss that the ensemble is selected on.

Each candidate gives each entry one value that is linear in its response: the probability of the true class, or the
error. So a mix of candidates gives the same mix of values, and the loss of any mix needs no other predictions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.selection.contest import CVContext
from foldwise.selection.validated import Validated

Function = Callable[[np.ndarray], np.ndarray]

_LARGEST_ERROR = 1e100  # whose square is still finite
# A metric that only ranks or decides does not care how confident a mistake was.
_FLOOR, _FLOOR_OF_LOG_LOSS = 1e-3, 1e-15
_ROUNDED_SHARE = 0.2  # of the best mean absolute error: how wide its corner is rounded


@dataclass(frozen=True)
class Surrogate:
    values: np.ndarray  # (candidates, entries)
    shares: np.ndarray  # each entry's share of the weight
    loss: Function  # of mixed values
    slope: Function
    curvature: Function
    has_pole: bool = False  # the loss is infinite at a value of 0

    def mean(self, mixed: np.ndarray) -> np.ndarray:
        return self.loss(mixed) @ self.shares


def surrogate(results: Sequence[Validated], contest: CVContext) -> Surrogate:
    """Squared error for rmse, r2 and a binary brier; absolute error with a rounded corner for mae; else log loss."""
    shares, values = contest.weight / contest.weight.sum(), _values(results, contest)
    if contest.metric == "mae":
        corner = (_ROUNDED_SHARE * (np.abs(values) @ shares).min()) ** 2 + 1 / _LARGEST_ERROR

        def rounded(error: np.ndarray) -> np.ndarray:
            return np.sqrt(error**2 + corner)

        return Surrogate(
            values, shares, rounded, lambda error: error / rounded(error), lambda e: corner / rounded(e) ** 3
        )
    if contest.target.task == "regression" or (contest.metric, contest.target.task) == ("brier", "binary"):
        errors = values if contest.target.task == "regression" else values - 1
        return Surrogate(errors, shares, np.square, lambda error: 2 * error, lambda error: np.full(len(error), 2.0))
    values += _FLOOR_OF_LOG_LOSS if contest.metric == "log_loss" else _FLOOR
    values /= max(values.max(), 1)
    return Surrogate(values, shares, lambda right: -np.log(right), lambda right: -1 / right, lambda p: 1 / p**2, True)


def _values(results: Sequence[Validated], contest: CVContext) -> np.ndarray:
    values = np.empty((len(results), len(contest.y)))
    classes = len(contest.target.classes)
    for fold, span in enumerate(contest.spans):
        y = contest.y[span]
        places = np.arange(len(y)) * classes + y
        for row, result in zip(values, results, strict=True):
            row[span] = result.by_fold[fold].take(places) if classes else result.by_fold[fold] - y
    return np.clip(values, 0 if classes else -_LARGEST_ERROR, _LARGEST_ERROR, out=values)
