"""Metrics of class probabilities: the proper scoring rules, and the areas under ROC and precision-recall curves."""

from abc import abstractmethod

import numpy as np

from foldwise.objectives.intervals import ScoreSample, beta_interval, class_pulls, log_interval, mean_pull
from foldwise.objectives.losses import LOG_LOSS, SQUARED_ERROR, LogLoss, Loss, Surrogate
from foldwise.objectives.metrics.base import MeanMetric, Metric
from foldwise.objectives.outcome import Curve, Outcome
from foldwise.objectives.tasks import CLASSIFICATION
from foldwise.table.target import Target


class MeanLogLoss(MeanMetric):
    name = "log_loss"
    tasks = CLASSIFICATION
    higher_is_better = False
    bounds = (0, np.inf)
    pseudo_count = 0.1

    def row_values(self, outcome: Outcome) -> np.ndarray:
        return LOG_LOSS(outcome.y, outcome.prediction)

    def interval_ends(self, sample: ScoreSample) -> np.ndarray:
        # A mistake too rare to have shown among n rows had a probability of about 1 / n, and so a loss of log n.
        share = self.pull(sample.outcome)
        return log_interval(sample, (0, self.pseudo_count), min_pull=-share * np.log(share))

    def loss(self, target: Target) -> Loss:
        return LogLoss(floor=1e-15)


class BrierScore(MeanMetric):
    name, title = "brier", "Brier score"
    tasks = CLASSIFICATION
    higher_is_better = False
    bounds = (0, 2)

    def row_values(self, outcome: Outcome) -> np.ndarray:
        errors = outcome.prediction.astype(np.float64)
        errors[np.arange(len(errors)), outcome.y] -= 1
        return np.einsum("ij,ij->i", errors, errors) / (2 if outcome.target.is_binary else 1)

    def bounds_for(self, target: Target) -> tuple[float, float]:
        return (0, 1) if target.is_binary else self.bounds

    def surrogate(self, target: Target, y: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> Surrogate:
        if target.is_binary:
            return SQUARED_ERROR.surrogate(np.ones(len(y)), predictions, shares)
        return super().surrogate(target, y, predictions, shares)


class CurveArea(Metric):
    """Of the positive class, or the macro average of each class against the rest."""

    tasks = CLASSIFICATION
    higher_is_better = True
    reads = "ranks"
    bounds = (0, 1)
    inflation = 0  # of the variance, for each share of the score that rests on one row

    @abstractmethod
    def area(self, curve: Curve) -> float: ...

    @abstractmethod
    def level_gradients(self, curve: Curve) -> tuple[np.ndarray, np.ndarray]:
        """At each level, the derivatives for a row of the class and for another row."""

    def compute(self, outcome: Outcome) -> float:
        if len(outcome.present_classes) < 2:
            return np.nan
        return min(float(np.mean([self.area(curve) for curve in outcome.curves()])), 1.0)

    def gradient(self, outcome: Outcome, score: float) -> np.ndarray:
        total = np.zeros(len(outcome.y))
        for curve in outcome.curves():
            of_positives, of_negatives = self.level_gradients(curve)
            gradient = of_negatives.take(curve.levels)
            gradient[curve.is_class] = of_positives[curve.levels[curve.is_class]]
            total += gradient
        return total / len(outcome.scored_classes)

    def pull(self, outcome: Outcome) -> float:
        return mean_pull(class_pulls(outcome, outcome.y)[outcome.scored_classes])

    def interval_ends(self, sample: ScoreSample) -> np.ndarray:
        # Under a good ranking, a misplaced row is misplaced by a little, and not behind all the others.
        pull, room = self.pull(sample.outcome), 1 - sample.score
        pulls = pull * np.array([min(np.sqrt(room) + 0.75 * np.sqrt(pull), 1), room])
        return beta_interval(sample, 0, 1, pulls, self.pseudo_count, 1 + self.inflation * pull)


class RocAuc(CurveArea):
    name, title = "roc_auc", "ROC AUC"

    def area(self, curve: Curve) -> float:
        above = np.cumsum(curve.positives)
        return float((curve.negatives * ((above - curve.positives / 2) / above[-1])).sum() / curve.negatives.sum())

    def level_gradients(self, curve: Curve) -> tuple[np.ndarray, np.ndarray]:
        """DeLong's placements: the share of its pairs that a row puts in the right order, less the mean of that."""
        positives, negatives = curve.positives.sum(), curve.negatives.sum()
        below = 1 - (np.cumsum(curve.negatives) - curve.negatives / 2) / negatives
        above = (np.cumsum(curve.positives) - curve.positives / 2) / positives
        area = (curve.positives * below).sum() / positives
        return (below - area) / positives, (above - area) / negatives

    def pull(self, outcome: Outcome) -> float:
        return float(class_pulls(outcome, outcome.y).max()) if outcome.target.is_binary else super().pull(outcome)


class AveragePrecision(CurveArea):
    name = "average_precision"
    inflation = 8  # Derivatives understate what the first few rows can do to a precision.

    def area(self, curve: Curve) -> float:
        above = np.cumsum(curve.positives)
        return float((curve.positives * (above / (above + np.cumsum(curve.negatives)))).sum() / curve.positives.sum())

    def level_gradients(self, curve: Curve) -> tuple[np.ndarray, np.ndarray]:
        """A row changes the precision at its own level and at all lower ones, and a row of the class adds a term."""
        flagged, positives = np.cumsum(curve.positives + curve.negatives), curve.positives.sum()
        precision, pull = np.cumsum(curve.positives) / flagged, curve.positives / flagged
        diluted = np.cumsum((pull * precision)[::-1])[::-1]
        area = (curve.positives * precision).sum() / positives
        return (precision - area + np.cumsum(pull[::-1])[::-1] - diluted) / positives, -diluted / positives
