"""Scores that every row has a part in, so that their differences have standard errors; and samples to take them on."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from foldwise.fitted.record import Fitted
from foldwise.table.dataset import Dataset

_LEAST_PROBABILITY = np.finfo(np.float64).eps


@dataclass(frozen=True)
class RowLoss:
    metric: str  # log_loss, rmse or mae
    unit: float  # of errors, so that their squares neither overflow nor vanish

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        if fitted.target.task != "regression":
            return cls("log_loss", 1.0)
        unit = float(np.abs(fitted.results.out_of_fold.y).max(initial=0)) or 1.0
        return cls("mae" if fitted.results.setup.metric == "mae" else "rmse", unit)

    def __call__(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        if self.metric == "log_loss":
            return -np.log(np.maximum(prediction[np.arange(len(y)), y], _LEAST_PROBABILITY))
        errors = np.abs(y / self.unit - prediction / self.unit)
        return errors if self.metric == "mae" else errors**2

    def score(self, mean: float) -> float:
        """The metric, from the mean of the rows' losses."""
        return float(self.unit * (np.sqrt(max(mean, 0)) if self.metric == "rmse" else mean))


class Estimate(NamedTuple):
    mean: float
    error: float


def estimate(values: np.ndarray, weight: np.ndarray) -> Estimate:
    """A weighted mean and its standard error."""
    shares = weight / weight.sum()
    mean = (shares * values).sum()
    return Estimate(float(mean), float(np.sqrt(np.square(shares * (values - mean)).sum())))


def weights_of(rows: Dataset) -> np.ndarray:
    return np.ones(len(rows)) if rows.weight is None else rows.weight / rows.weight.max()


def stratified_sample(
    rows: Dataset, among: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """About `count` of the positions `among`, and weights by which they stand for all.

    Rare classes are drawn more often than they occur, since a few of their rows hold much of the loss.
    """
    weight = weights_of(rows)
    if len(among) <= count:
        return among, weight[among]
    strata = rows.y[among] if rows.y.dtype.kind == "i" else np.zeros(len(among), np.int64)
    sizes = np.bincount(strata)
    chances = np.minimum(count * np.sqrt(sizes) / np.sqrt(sizes).sum() / np.maximum(sizes, 1), 1)[strata]
    shuffled = random.permutation(len(among))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    chosen = np.sort(order[np.diff(np.floor(np.cumsum(chances[order]) + 0.5), prepend=0) > 0])
    return among[chosen], weight[among[chosen]] / chances[chosen]


def out_of_fold_sample(fitted: Fitted, rows: Dataset, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of up to `most` rows that have an out-of-fold prediction, and that prediction."""
    record = fitted.results.out_of_fold
    entries = np.flatnonzero(record.repeats == record.repeats.min())
    if len(entries) > most:
        entries = np.sort(np.random.default_rng(seed).choice(entries, most, replace=False))
    order = np.argsort(rows.rows, kind="stable")
    return order[np.searchsorted(rows.rows[order], record.rows[entries])], record.prediction[entries]
