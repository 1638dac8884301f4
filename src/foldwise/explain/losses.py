"""Scores that every row has a part in, so that their differences have standard errors; and samples to take them on."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from foldwise.fitted.record import Fitted
from foldwise.objectives.losses import Loss
from foldwise.objectives.tasks import has_classes
from foldwise.table.dataset import Dataset


@dataclass(frozen=True)
class RowLoss:
    """The objective's loss, measured in a unit that keeps squares from overflowing or vanishing."""

    loss: Loss
    unit: float

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        loss, record = fitted.objective.loss, fitted.pooled or fitted.results.out_of_fold
        return cls(loss, float(np.abs(record.y).max(initial=0) if loss.degree and record else 0) or 1.0)

    @property
    def metric(self) -> str:
        return self.loss.metric

    def __call__(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return self.loss(y / self.unit, prediction / self.unit) if self.loss.degree else self.loss(y, prediction)

    def score(self, mean: float) -> float:
        """The metric, from the mean of the rows' losses."""
        return float(self.unit * self.loss.to_score(mean))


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
    strata = rows.y[among] if has_classes(rows.y) else np.zeros(len(among), np.int64)
    sizes = np.bincount(strata)
    chances = np.minimum(count * np.sqrt(sizes) / np.sqrt(sizes).sum() / np.maximum(sizes, 1), 1)[strata]
    shuffled = random.permutation(len(among))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    chosen = np.sort(order[np.diff(np.floor(np.cumsum(chances[order]) + 0.5), prepend=0) > 0])
    return among[chosen], weight[among[chosen]] / chances[chosen]


def out_of_fold_sample(fitted: Fitted, rows: Dataset, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of up to `most` rows that have an out-of-fold prediction, and that prediction."""
    record = fitted.out_of_fold
    entries = np.flatnonzero(record.repeats == record.repeats.min())
    if len(entries) > most:
        entries = np.sort(np.random.default_rng(seed).choice(entries, most, replace=False))
    return rows.positions_of(record.rows[entries]), record.prediction[entries]
